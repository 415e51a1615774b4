"""Forks and execs at awkward moments."""

import pytest
from support import run_python, seconds_in

import selfprof


def test_children_forked_during_exports_can_import_and_write_profiles(program, tmp_path):
    source = """
    selfprof.start("out/", hz=2000, interval=0.1)
    statuses = {}
    for number in range(25):
        burn(0.001 * number)
        if (child := os.fork()) == 0:
            signal.alarm(60)
            import _decimal, sqlite3
            host.compute(0.01)
            selfprof.stop()
            os._exit(len(logged))
        statuses[child] = os.waitpid(child, 0)[1]
    print(json.dumps(statuses))
    """
    statuses = program(source)
    assert set(statuses.values()) == {0}
    profile = selfprof.merge(map(selfprof.load, (tmp_path / "out").iterdir()))
    for pid in statuses:
        assert seconds_in(profile.filter(labels={"pid": int(pid)}), "compute") > 0


@pytest.mark.parametrize("library", ["PyDLL", "CDLL"], ids=["with the GIL", "without the GIL"])
def test_a_child_forked_from_c_neither_hangs_nor_goes_unprofiled(program, tmp_path, library):
    source = """
    fork = getattr(ctypes, sys.argv[1])(None).fork
    selfprof.start("out/", hz=2000, interval=0.1)
    statuses = {}
    for number in range(25):
        burn(0.001 * number)
        if (child := fork()) == 0:
            signal.alarm(60)
            burn(0.001), host.compute(0.01)
            selfprof.stop()
            os._exit(len(logged))
        statuses[child] = os.waitpid(child, 0)[1]
    print(json.dumps(statuses))
    """
    statuses = program(source, library)
    assert set(statuses.values()) == {0}
    profile = selfprof.merge(map(selfprof.load, (tmp_path / "out").iterdir()))
    for pid in statuses:
        assert seconds_in(profile.filter(labels={"pid": int(pid)}), "compute") > 0


def test_a_fork_of_a_large_heap_completes_at_the_highest_rate_and_keeps_the_mask(program):
    source = """
    import mmap
    heap = mmap.mmap(-1, 1 << 30, mmap.MAP_PRIVATE)
    heap.madvise(mmap.MADV_NOHUGEPAGE)
    heap[::4096] = bytes(len(heap) // 4096)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    def mask_is_kept():
        return signal.pthread_sigmask(signal.SIG_BLOCK, []) == {signal.SIGUSR1}
    with selfprof.profile(hz=10_000, kernel=os.geteuid() == 0):
        statuses = [os.waitpid(os.fork() or os._exit(not mask_is_kept()), 0)[1] for _ in range(5)]
        print(json.dumps([statuses, mask_is_kept()]))
    """
    assert program(source) == [[0] * 5, True]


@pytest.mark.parametrize("options", ["hz=250", "hz=10_000", "hz=10_000, kernel=True"])
def test_a_program_that_we_exec_gets_no_signal(program, options):
    """Each child also has a child of its own, which could keep its perf event alive."""
    source = f"""
    selfprof.start("out/", {options})
    statuses = set()
    for number in range(60):
        if (child := os.fork()) == 0:
            if number % 2 and ctypes.CDLL(None).fork() == 0:
                ctypes.CDLL(None).usleep(50_000), os._exit(0)
            host.compute(0.0001 * number)
            os.execv("/bin/sh", ["sh", "-c", "i=0; while [ $i -lt 3000 ]; do i=$((i+1)); done"])
        statuses.add(os.waitpid(child, 0)[1])
    print(json.dumps(list(statuses)))
    """
    assert program(source) == [0]


def test_subprocesses_are_left_alone(program, tmp_path):
    source = """
    import subprocess
    selfprof.start("out.pb.gz", hz=10_000)
    command = "grep -E 'SigBlk|Threads' /proc/self/status; ls /proc/self/fd"
    seen = set()
    for number in range(30):
        prepare = (lambda: burn(0.002)) if number % 2 else None
        seen.add(subprocess.check_output(command, shell=True, preexec_fn=prepare, close_fds=False))
    print(json.dumps([it.decode().split() for it in seen]))
    """
    assert program(source) == [["Threads:", "1", "SigBlk:", "0" * 16, "0", "1", "2", "3"]]
    assert [it.name for it in tmp_path.glob("*.gz")] == ["out.pb.gz"]


@pytest.mark.parametrize("output", ["out.spool", "out.pb.gz"])
def test_a_daemon_that_closes_every_descriptor_keeps_its_own_files(program, tmp_path, output):
    source = """
    selfprof.start(sys.argv[1], hz=2000)
    burn(0.1)
    os.closerange(3, 1024)
    files = [open(f"own-{it}", "w") for it in range(8)]
    burn(0.3)
    selfprof.stop()
    for file in files:
        with file:
            file.write("mine")
    """
    program(source, output)
    assert [it.read_text() for it in tmp_path.glob("own-*")] == ["mine"] * 8
    assert seconds_in(selfprof.load(tmp_path / output), "__main__.burn") > 0.35


def test_a_worker_that_is_killed_leaves_what_it_had_saved_and_says_so(program, tmp_path):
    source = """
    import multiprocessing
    selfprof.start("out-{pid}.pb.gz")
    worker = multiprocessing.get_context("fork").Process(target=burn, args=[60])
    worker.start()
    while not os.path.exists(f"out-{worker.pid}.pb.gz"):
        time.sleep(0.05)
    worker.terminate(), worker.join()
    print(json.dumps([worker.pid, worker.exitcode]))
    """
    pid, status = program(source)
    assert status == -15
    profile = selfprof.load(tmp_path / f"out-{pid}.pb.gz")
    assert seconds_in(profile, "__main__.burn") > 0
    assert "what it did afterwards is missing" in profile.notices[0]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_start_at_the_top_of_a_module_gives_each_worker_its_own_file(program, tmp_path, method):
    source = """
    from concurrent.futures import ProcessPoolExecutor
    from multiprocessing import get_context
    selfprof.start("out.pb.gz")
    def task():
        host.compute(0.2)
        return os.getpid()
    if __name__ == "__main__":
        with ProcessPoolExecutor(1, get_context(sys.argv[1])) as pool:
            print(pool.submit(task).result())
    """
    pid = program(source, method)
    assert seconds_in(selfprof.load(tmp_path / f"out.{pid}.pb.gz"), "compute") > 0.15
    assert seconds_in(selfprof.load(tmp_path / "out.pb.gz"), "compute") == 0


def test_a_host_that_finalizes_without_exit_functions_ends_cleanly(tmp_path):
    source = """
    import atexit, selfprof, threading
    selfprof.start(hz=10_000, mode="wall")
    atexit._clear()
    garbage = [[it] for it in range(300_000)]  # so that finalizing takes a while
    threading.Thread(target=lambda: [0 for _ in iter(int, 1) if 0], daemon=True).start()
    """
    for _ in range(3):
        assert run_python(tmp_path, source).stderr == ""


@pytest.mark.parametrize("output", ["out/", "out.spool", "https://127.0.0.1:9"])
def test_gevent_and_eventlet_can_still_patch_after_start(tmp_path, output):
    source = f"""
    import os, sys, selfprof
    selfprof.start({output!r})
    print(*sys.modules, flush=True)
    os._exit(0)
    """
    assert not {"ssl", "socket", "select", "queue"} & set(
        run_python(tmp_path, source).stdout.split()
    )
