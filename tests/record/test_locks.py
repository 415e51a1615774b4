"""Wall mode names the holder of a lock that records one, from each interpreter's structures."""

import platform

from support import run_program

SOURCE = """
import ctypes, logging
libc, mutex = ctypes.CDLL(None), (ctypes.c_long * 16)()
rlock, plain, handler = threading.RLock(), threading.Lock(), logging.StreamHandler()
condition = threading.Condition(rlock)
taken, never = threading.Semaphore(0), threading.Lock()
never.acquire()

def holding():
    taken.release()
    never.acquire()
def with_rlock():
    with rlock: holding()
def acquiring_rlock():
    rlock.acquire(timeout=600)
def with_plain():
    with plain: holding()
def with_handler():
    handler.handle(logging.makeLogRecord({"msg": "%s", "args": (Slow(),)}))
def importing():
    import slow
def with_mutex():
    libc.pthread_mutex_lock(mutex), holding()
def notified():
    with condition:
        taken.release(), condition.wait()
class Slow:
    __str__ = lambda self: holding()

def start(function, name):
    threading.Thread(target=function, name=name, daemon=True).start()
open("slow.py", "w").write("import __main__; __main__.holding()")
start(notified, "notified"), taken.acquire()
for function in (with_rlock, with_plain, with_handler, importing, with_mutex):
    start(function, f"has {function.__name__}"), taken.acquire()
    start(function, function.__name__)
start(acquiring_rlock, "acquiring_rlock")

for _ in range(100):  # until all have come to their waits
    with selfprof.profile(mode="wall") as run:
        time.sleep(0.05)
    found = {
        it.labels["thread"]: [it.labels.get("lock_holder"), it.labels["lock_holder_thread"]]
        for it in run.profile.samples()
        if "lock_holder_thread" in it.labels and it.labels["lock_holder_thread"].startswith("has")
    }
    if len(found) >= int(sys.argv[1]) and all(it[0] == "__main__.holding" for it in found.values()):
        break
print(json.dumps(found), flush=True)
os._exit(0)  # logging would wait for its lock
"""


def test_locks_that_record_their_holder_name_it_and_others_do_not(tmp_path):
    holders = {it: f"has {it}" for it in ("with_rlock", "with_handler", "importing")}
    holders["acquiring_rlock"] = "has with_rlock"
    if platform.libc_ver()[0] == "glibc":
        holders["with_mutex"] = "has with_mutex"
    found = run_program(tmp_path, SOURCE, len(holders))
    assert found == {waiter: ["__main__.holding", it] for waiter, it in holders.items()}
