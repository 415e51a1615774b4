"""Our Python thread is a guest: it runs none of the host's code, and the host's tools miss it."""

import sys
import textwrap

import pytest
from support import run_program

SERVER = """
import socket, subprocess
ANSWERING = '''
import http.server, socketserver, sys, time
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"])), time.sleep(float(sys.argv[1]))
        self.send_response_only(200), self.end_headers()
server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler)
server.daemon_threads, server.handle_error = True, lambda *_: None
print(server.server_address[1], flush=True)
import threading; threading.Thread(target=server.serve_forever, daemon=True).start()
sys.stdin.read()
'''
def url(delay=0):
    global server
    command = [sys.executable, "-c", ANSWERING, str(delay)]
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    return f"http://127.0.0.1:{int(server.stdout.readline())}"
"""

FINALIZERS = """
import asyncio, gc, weakref
from collections import Counter
where, main = Counter(), threading.get_ident()
def note(*_):
    where["host" if threading.get_ident() == main else "ours"] += 1
class Cycle:
    def __init__(self):
        self.me, self.watcher = self, weakref.finalize(self, note)
    __del__ = note
class Local:
    __del__ = note
async def brief():
    local = Local()
    await asyncio.sleep(0.002)
async def work():
    end = time.monotonic() + 2
    while time.monotonic() < end:
        for number in range(30):
            Cycle(), asyncio.ensure_future(brief())
        with selfprof.labels(when=time.monotonic_ns()):  # so that an export makes many objects
            burn(0.002)
        await asyncio.sleep(0.003)
        if sys.argv[2] == "collects":
            gc.collect(0)
    await asyncio.sleep(0.02)
sys.setswitchinterval(1e-4)
if "t" in sys.abiflags:  # whichever thread makes 512 objects in one step is then sure to collect
    gc.set_threshold(1, 0, 0)
selfprof.start(url() if sys.argv[1] == "url" else "out/", interval=0.1, hz=2000, mode="wall")
asyncio.run(work())
failures, by_itself = selfprof.stats()["failures"], where["host"]
selfprof.stop()
for _ in range(500):  # the sender ends a moment after its last push
    if len(os.listdir("/proc/self/task")) > 1:
        time.sleep(0.01)
# Without a GIL we make no debt, and the count falls below zero by itself.
is_repaid = gc.get_count()[0] >= 0 or "t" in sys.abiflags
print(json.dumps([where["ours"], by_itself, failures, gc.callbacks == [], is_repaid]))
"""


@pytest.mark.parametrize(("output", "host"), [("directory", "collects"), ("url", "does not")])
def test_no_finalizer_of_the_host_runs_on_our_threads(tmp_path, output, host):
    ours, hosts, *rest = run_program(tmp_path, SERVER + FINALIZERS, output, host)
    assert (ours, rest) == (0, [0, True, True]) and hosts > 1000


def test_the_hosts_collections_go_on_while_we_wait_for_a_server(tmp_path):
    source = """
    import gc
    selfprof.start(url(delay=60), interval=0.1)
    while len(os.listdir("/proc/self/task")) < 4:  # the sender has begun
        burn(0.05)
    before, made = sum(it["collections"] for it in gc.get_stats()), []
    for _ in range(100):
        made += [[] for _ in range(2000)]
        time.sleep(0.005)
    print(sum(it["collections"] for it in gc.get_stats()) - before, flush=True)
    os._exit(0)
    """
    least = 1 if "t" in sys.abiflags else 20
    assert run_program(tmp_path, SERVER + textwrap.dedent(source)) >= least


def test_profilers_and_tracers_see_nothing_of_our_thread(tmp_path):
    source = """
    import cProfile, pstats
    selfprof.start("out/", interval=0.1, mode="wall")
    files = set()
    def trace(frame, *_):
        files.add(frame.f_code.co_filename)
    getattr(threading, "settrace_all_threads", threading.settrace)(trace)
    with cProfile.Profile() as profile:
        while len(os.listdir("out")) < 4:
            burn(0.02)
    files.update(file for file, _, _ in pstats.Stats(profile).stats)
    print(json.dumps([it for it in files if it.startswith(selfprof.__path__[0])]))
    """
    assert run_program(tmp_path, source) == []


def test_between_exports_no_stranger_is_among_the_current_frames(tmp_path):
    source = """
    selfprof.start("out/", interval=0.5)
    while not os.listdir("out"):
        burn(0.01)
    while set(sys._current_frames()) != {threading.get_ident()}:  # it is finishing its export
        time.sleep(0.01)
    print(len(threading.enumerate()))
    """
    assert run_program(tmp_path, source, timeout=30) == 1


INTERRUPTED = """
import random, signal
signal.signal(signal.SIGALRM, signal.default_int_handler)
chance, hits = random.Random(1), 0
def interrupt(call):
    global hits
    try:
        signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-6, longest))
        call()
        signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        hits += 1
def stop():
    try:
        selfprof.stop()
    except selfprof.Error:
        pass
selfprof.start("out.pb.gz"), selfprof.stop()
for trial in range(60):
    longest = 2e-4 * 2 ** (trial % 6)
    os.unlink("out.pb.gz")
    interrupt(lambda: selfprof.start("other.pb.gz")), stop()
    selfprof.start("out.pb.gz")
    burn(0.002), interrupt(selfprof.snapshot), interrupt(selfprof.stats), interrupt(selfprof.stop)
    stop()
    assert selfprof.load("out.pb.gz").cpu_ns >= 0.002e9 and not selfprof.stats()["running"]
    assert len(os.listdir("/proc/self/task")) == 1
print(hits)
"""


def test_ctrl_c_at_any_moment_loses_no_profile_and_leaves_nothing_running(tmp_path):
    assert run_program(tmp_path, INTERRUPTED) > 20


def test_a_stop_that_was_interrupted_is_finished_at_exit(tmp_path):
    source = """
    def symbolizer(*_):
        if not asked:
            asked.append(True)
            raise KeyboardInterrupt
    asked = []
    selfprof.start("out.folded", symbolizer=symbolizer)
    burn(0.3)
    try:
        selfprof.stop()
    except KeyboardInterrupt:
        print(json.dumps(selfprof.stats()["running"]))
    """
    assert run_program(tmp_path, source) is False
    assert "__main__.burn" in (tmp_path / "out.folded").read_text()


def test_a_signal_handler_may_start_and_stop_at_any_moment(tmp_path):
    source = """
    import random, signal
    chance, toggles = random.Random(1), 0
    def toggle(*_):
        global toggles
        (selfprof.snapshot(), selfprof.stop()) if toggles % 2 else selfprof.start()
        toggles += 1
        if toggles < 200:
            signal.setitimer(signal.ITIMER_REAL, chance.uniform(1e-4, 3e-3))
    selfprof.start(), selfprof.stop()
    signal.signal(signal.SIGALRM, toggle), signal.setitimer(signal.ITIMER_REAL, 0.001)
    while toggles < 200:
        with selfprof.profile():
            selfprof.stats()
    print(json.dumps([selfprof.stats()[it] for it in ("running", "failures")]))
    """
    assert run_program(tmp_path, source) == [False, 0]
