"""Fork, multiprocessing, exec and exit, which differ from one interpreter to the next."""

import signal
import sys

import pytest
from support import PRELUDE, chance_error, run, run_program, run_python, seconds_in

import selfprof


def test_a_forked_child_carries_on_with_an_empty_profile_and_a_name_of_its_own(tmp_path):
    source = """
    def before(): burn(0.2)
    def in_child(): burn(0.3)
    selfprof.start("out.pb.gz")
    with selfprof.profile("block.pb.gz"):
        before()
        child = os.fork()
        if child == 0:
            in_child()
    if child:
        print(json.dumps([child, os.waitpid(child, 0)[1]]))
    """
    pid, status = run_program(tmp_path, source)
    assert status == 0
    assert {it.name for it in tmp_path.glob("*.gz")} == {
        "out.pb.gz",
        "block.pb.gz",
        f"out.{pid}.pb.gz",
    }
    child = selfprof.load(tmp_path / f"out.{pid}.pb.gz")
    assert seconds_in(child, "__main__.before") == 0
    assert seconds_in(child, "__main__.in_child") == pytest.approx(0.3, abs=0.04)
    assert {it.labels["pid"] for it in child.samples()} == {pid}
    for name in ("out.pb.gz", "block.pb.gz"):
        assert seconds_in(selfprof.load(tmp_path / name), "__main__.in_child") == 0


def test_our_threads_cause_no_fork_warning_and_come_back_afterwards(tmp_path):
    source = """
    import warnings
    selfprof.start("out/", interval=0.1)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(10):
            burn(0.02)
            os.waitpid(os.fork() or os._exit(0), 0)
    before = len(os.listdir("out"))
    while len(os.listdir("out")) < before + 2:
        burn(0.05)
    print(json.dumps([str(it.message) for it in caught]))
    """
    assert run_program(tmp_path, source) == []


POOL = """
import multiprocessing
def task(_):
    before = time.thread_time()
    burn(0.25)
    return time.thread_time() - before
if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        print(sum(pool.map(task, range(2), 1)))
        if sys.argv[2] == "join":
            pool.close()
            pool.join()
"""


@pytest.mark.parametrize(
    ("method", "ending", "output"),
    [
        ("fork", "join", []),
        ("fork", "terminate", []),
        ("forkserver", "join", ["-o", "out.pb.gz"]),
        ("spawn", "terminate", ["-o", "out/"]),
    ],
)
def test_the_launcher_follows_pool_workers_however_they_end(tmp_path, method, ending, output):
    (tmp_path / "job.py").write_text(PRELUDE + POOL)
    launcher = [sys.executable, "-m", "selfprof", "run", "-q", "--no-dwarf", *output]
    truth = float(run(*launcher, "job.py", method, ending, cwd=tmp_path).stdout)
    profile = selfprof.merge(map(selfprof.load, tmp_path.rglob("*.pb.gz")))
    seen = seconds_in(profile, "__main__.task") + seconds_in(profile, "__mp_main__.task")
    assert abs(seen - truth) <= chance_error(truth, 100) / 2
    if ending == "join":
        assert not profile.notices


@pytest.mark.parametrize("mode", ["cpu", "wall"])
def test_exit_with_busy_daemon_threads_is_clean_and_keeps_the_profile(tmp_path, mode):
    source = """
    import zlib
    def spin():
        while True:
            zlib.compress(bytes(10_000)), sorted(range(100), key=lambda it: -it)
    selfprof.start("out.pb.gz", hz=5000, mode=sys.argv[1])
    sys.setswitchinterval(1e-4)
    for _ in range(3):
        threading.Thread(target=spin, daemon=True).start()
    burn(0.02)
    sys.exit(7)
    """
    result = run_python(tmp_path, PRELUDE + source.replace("\n    ", "\n"), mode, check=False)
    assert (result.returncode, result.stderr) == (7, "")
    assert seconds_in(selfprof.load(tmp_path / "out.pb.gz"), "__main__.burn") >= 0.005


def test_an_unhandled_interrupt_still_ends_the_process_by_its_signal(tmp_path):
    source = "import selfprof\nselfprof.start('out.pb.gz')\nraise KeyboardInterrupt"
    assert run_python(tmp_path, source, check=False).returncode == -signal.SIGINT
    assert (tmp_path / "out.pb.gz").exists()


def test_exit_straight_after_start_leaves_one_profile_and_says_nothing(tmp_path):
    assert run_python(tmp_path, "import selfprof; selfprof.start('out/')").stderr == ""
    (path,) = (tmp_path / "out").iterdir()
    assert selfprof.load(path).duration_ns > 0


def test_a_pool_workers_saves_do_not_put_off_its_next_export(tmp_path):
    source = """
    import multiprocessing
    from selfprof._profiler import lifecycle
    def task(_):
        burn(0.02)
        return lifecycle.find(lifecycle.STARTED).due() - time.monotonic()
    selfprof.start("out/", interval=60)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        print(max(pool.map(task, range(60), 1)))
    """
    assert run_program(tmp_path, source) <= 60
    assert len(list((tmp_path / "out").iterdir())) > 3


@pytest.mark.parametrize("order", ["patch, start", "start, patch"])
def test_profiles_keep_coming_under_gevent_while_a_greenlet_never_yields(tmp_path, order):
    source = """
    for step in sys.argv[1].split(", "):
        if step == "patch":
            from gevent import monkey, spawn
            monkey.patch_all()
        else:
            selfprof.start("out/", interval=0.1)
    def greedy():
        began = time.thread_time()
        while len(os.listdir("out")) < 3:
            burn(0.1)
        return time.thread_time() - began
    for _ in range(50):  # these are greenlets now, all on one kernel thread
        thread = threading.Thread(target=int)
        thread.start(), thread.join()
    truth = spawn(greedy).get()
    tasks = [open(f"/proc/self/task/{it}/comm").read() for it in os.listdir("/proc/self/task")]
    print(json.dumps([truth, tasks.count("selfprof\\n"), selfprof.stats()["threads"]["armed"]]))
    """
    truth, collectors, armed = run_program(tmp_path, source, order)
    assert (collectors, armed) == (1, 1)
    profile = selfprof.merge(map(selfprof.load, (tmp_path / "out").iterdir()))
    assert abs(seconds_in(profile, "__main__.greedy") - truth) <= chance_error(truth, 100) / 2


def test_the_main_thread_of_a_forked_worker_is_named_when_another_starts_sampling(tmp_path):
    """As in gunicorn's gthread worker, where a pool's thread serves the first request."""
    source = """
    if os.fork():
        sys.exit(os.wait()[1])
    starter = threading.Thread(target=lambda: selfprof.start(hz=1000))
    starter.start()
    starter.join()
    burn(0.1)
    samples = [it for it in selfprof.stop().samples() if it.frames[-1].name == "__main__.<module>"]
    print(json.dumps(sorted({it.labels["thread"] for it in samples})))
    """
    assert run_program(tmp_path, source) == ["MainThread"]
