"""selfprof.dump(), on every interpreter."""

import sys

import pytest
from support import run_program, unavailable

THREADS = """
import asyncio, hashlib

lock = threading.Lock()
lock.acquire()

def wait_for_lock(secret="the value of a variable"):
    with selfprof.labels(customer="a\\x1b[2Jb"):
        lock.acquire()

def compute():
    hashlib.pbkdf2_hmac("sha256", b"", b"", 2**31 - 1)

async def forever():
    await asyncio.Event().wait()

def groups_in(text, name):
    return [it for it in text.split("\\n\\n") if f"    __main__.{name}  " in it]

def dump_until(condition):
    while not condition(text := selfprof.dump()):
        time.sleep(0.01)
    return text

def begin(function, name):
    threading.Thread(target=function, name=name, daemon=True).start()
"""


@pytest.mark.parametrize("started", [False, True])
def test_it_shows_every_thread_and_task_and_changes_nothing(tmp_path, started):
    source = """
async def main():
    tasks = [asyncio.create_task(forever(), name=f"idle-{it}") for it in range(2)]
    await asyncio.sleep(0)
    return dump_until(lambda it: "3 threads, blocked" in it and "pbkdf2_hmac" in it)

def state():
    with open("/proc/self/timers") as timers:
        return [sorted(os.listdir("/proc/self/task")), timers.read(), selfprof.stats()["running"]]

for number in range(3):
    begin(wait_for_lock, f"waiter-{number}")
begin(compute, "busy")
if sys.argv[1] == "True":
    selfprof.start()
before = state()
text = asyncio.run(main())
while state() != before:  # a thread that has ended is listed a little longer
    time.sleep(0.01)
if sys.argv[1] == "True":
    selfprof.stop()
names = ("wait_for_lock", "compute", "forever", "main")
print(json.dumps([text, *(groups_in(text, it) for it in names)]), flush=True)
os._exit(0)
"""
    text, (waiters,), (busy,), (idle,), (own,) = run_program(tmp_path, THREADS + source, started)
    assert text.splitlines()[0].endswith(" threads, 3 tasks")
    assert ("The GIL is " in text) == ("t" not in sys.abiflags)
    assert waiters.startswith("3 threads, blocked\n")
    assert all(f"  waiter-{it} (thread " in waiters for it in range(3))
    assert waiters.count("customer=a\\x1b[2Jb") == 3
    assert "lock.acquire" in waiters.partition("__main__.wait_for_lock")[0]
    assert "pbkdf2_hmac" in busy.partition("__main__.compute")[0]
    assert idle.startswith("2 tasks, suspended\n  idle-0 (on thread ")
    heading, _, frame, *_ = own.splitlines()
    assert (heading, frame.split()[0]) == ("1 thread, taking this dump", "__main__.dump_until")
    assert "the value of a variable" not in text


def test_a_sample_of_the_asking_thread_does_not_take_its_place(tmp_path):
    source = """
selfprof.start(hz=10_000)
print(sum("1 thread, taking this dump" in selfprof.dump() for _ in range(200)))
"""
    assert run_program(tmp_path, source) == 200


@pytest.mark.parametrize("mode", ["", "wall"])
def test_a_thread_that_gives_no_sample_shows_its_python_frames(tmp_path, mode):
    source = """
import contextvars, signal

def deaf():
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    contextvars.Context().run(compute)  # as a task would

signal.signal(signal.SIGPROF, lambda *_: None)  # as another profiler would
if sys.argv[1]:
    selfprof.start(mode=sys.argv[1], signal="SIGURG")
begin(deaf, "deaf")
text = dump_until(lambda it: "1 thread, running" in "".join(groups_in(it, "compute")))
print(json.dumps(groups_in(text, "compute")), flush=True)
os._exit(0)
"""
    (group,) = run_program(tmp_path, THREADS + source, mode, timeout=20)
    assert "__main__.deaf" in group
    assert "(native frames could not be read)" in group


def test_the_thread_that_answers_takes_over_no_perf_events(tmp_path):
    """It has descriptors of its own, whose numbers mean other files to the program."""
    source = """
import ctypes, glob, urllib.request
from contextlib import suppress
from selfprof.contrib.server import serve

def perf_events(task):
    found = 0
    for it in glob.glob(f"{task}/fd/*"):
        with suppress(FileNotFoundError):
            found += "perf_event" in os.readlink(it)
    return found

def is_answerer(task):
    with suppress(OSError), open(f"{task}/comm") as name:
        return name.read() == "selfprof-dump\\n"

libc = ctypes.CDLL(None)
with serve(0, token="t", clock="perf") as server:
    url = f"http://127.0.0.1:{server.port}/debug/pprof/threads"
    for _ in range(5):
        libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pause, None)
        urllib.request.urlopen(urllib.request.Request(url, headers={"Authorization": "Bearer t"}))
    (answerer,) = filter(is_answerer, glob.glob("/proc/self/task/*"))
    shares_table = os.path.exists(f"{answerer}/fd/{os.dup2(2, 500)}")
    during = [perf_events("/proc/self"), 0 if shares_table else perf_events(answerer)]
print(json.dumps([*during, perf_events("/proc/self")]))
"""
    env = {"TMPDIR": str(tmp_path)}
    of_program, of_answerer, left = run_program(tmp_path, source, env=env)
    if not of_program:
        unavailable("perf events are refused")
    assert (of_answerer, left) == (0, 0)


@pytest.mark.parametrize("loaded", ["before", "after"])
def test_a_child_forked_from_c_keeps_the_python_frames_of_its_first_thread(tmp_path, loaded):
    """uWSGI forks like this, and so the thread's state has the id of the parent's thread."""
    source = """
import ctypes
if sys.argv[1] == "before":
    selfprof.dump()
if child := ctypes.PyDLL(None).fork():
    os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
def ask():
    text = dump_until(lambda it: "1 thread, blocked" in it)
    print(json.dumps(groups_in(text, "wait_for_lock")), flush=True)
    os._exit(0)
begin(ask, "asker")
wait_for_lock()
"""
    assert len(run_program(tmp_path, THREADS + source, loaded)) == 1


def test_a_forked_child_does_not_list_the_requests_of_other_threads(tmp_path):
    source = """
from selfprof.contrib.wsgi import ProfilerMiddleware
began = threading.Event()
app = ProfilerMiddleware(lambda environ, start: began.set() or wait_for_lock())
selfprof.start()
begin(lambda: app({"REQUEST_METHOD": "GET", "PATH_INFO": "/"}, None), "server")
began.wait()
in_parent = selfprof.dump()
if child := os.fork():
    os._exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
print(json.dumps([in_parent, selfprof.dump()]), flush=True)
os._exit(0)
"""
    in_parent, in_child = run_program(tmp_path, THREADS + source)
    assert "[route not known]" in in_parent and "[route not known]" not in in_child
