"""Our signal and our descriptors stay ours, and a failure to go on is reported."""

import os

import pytest
from support import chance_error, seconds_in

import selfprof


@pytest.mark.parametrize("hz", [100, 1000])
@pytest.mark.parametrize("blocks", ["before start", "after start", "in an earlier thread"])
def test_a_supervisor_that_waits_for_every_signal_gets_none_of_ours(program, tmp_path, blocks, hz):
    source = """
    everything, got, started = signal.valid_signals(), [], threading.Event()
    blocks, truth = sys.argv[1], []
    def block(): signal.pthread_sigmask(signal.SIG_BLOCK, everything)
    def supervise():
        block(), started.wait()
        for _ in range(10):
            burn(0.02), got.append(signal.sigtimedwait(everything, 0))
        signal.pthread_sigmask(signal.SIG_SETMASK, [])
        truth.append(host.compute(0.3))
    thread = threading.Thread(target=supervise)
    if blocks == "before start": block()
    if blocks == "in an earlier thread": thread.start(), time.sleep(0.2)
    with selfprof.profile("out.pb.gz", hz=int(sys.argv[2])):
        started.set()
        thread.join() if thread.ident else supervise()
    print(json.dumps([[it.si_signo for it in got if it], truth[0]]))
    """
    got, truth = program(source, blocks, hz)
    profile = selfprof.load(tmp_path / "out.pb.gz")
    assert got == []
    assert seconds_in(profile, "[unsampled]") >= 0.15
    assert abs(seconds_in(profile, "compute") - truth) <= chance_error(truth, 100) / 2


@pytest.mark.parametrize("hz", [100, 1000])
def test_no_signal_is_left_pending_for_the_program_after_an_exec(program, hz):
    source = """
    selfprof.start(hz=int(sys.argv[1]))
    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    burn(0.1)
    os.execv(sys.executable, [sys.executable, "-c", "import signal; print([*signal.sigpending()])"])
    """
    assert program(source, hz) == []


@pytest.mark.parametrize("mode", ["cpu", "wall"])
def test_in_the_steady_state_we_open_nothing_among_the_hosts_descriptors(program, mode):
    source = """
    selfprof.start("out.spool", mode=sys.argv[1], hz=1000, clock="timer")
    burn(0.1), time.sleep(0.3)
    os.close(free := os.open("/dev/null", os.O_RDONLY))
    numbers, end = set(), time.monotonic() + 2.5
    while time.monotonic() < end:
        time.sleep(0.0002)
        for _ in range(20):
            numbers.add(number := os.dup(0)), os.close(number)
    print(json.dumps([numbers == {free}, selfprof.stop().wall_ns > 2e9]))
    """
    assert program(source, mode) == [True, mode == "wall"]


def test_threads_that_cannot_start_again_after_a_fork_are_reported_and_tried_again(program):
    if os.geteuid() != 0:
        pytest.skip("only root can become a user who has no other processes")
    source = """
    import resource, tempfile
    os.chmod(folder := tempfile.mkdtemp(), 0o777)
    selfprof.start(folder, interval=0.1)
    os.setuid(60_000 + os.getpid() % 5000)
    limits = resource.getrlimit(resource.RLIMIT_NPROC)
    os.register_at_fork(before=lambda: resource.setrlimit(resource.RLIMIT_NPROC, (1, limits[1])))
    try:
        os.fork()
    except BlockingIOError:
        burn(0.01)
    said = list(logged)
    resource.setrlimit(resource.RLIMIT_NPROC, limits)
    failures, before = selfprof.stats()["failures"], len(os.listdir(folder))
    while len(os.listdir(folder)) < before + 2:
        burn(0.05)
    selfprof.stop()
    for name in os.listdir(folder):
        os.unlink(f"{folder}/{name}")
    print(json.dumps([said, failures, folder]))
    """
    (message,), failures, folder = program(source, timeout=60)
    os.rmdir(folder)
    assert "could not be started again" in message and failures == 1


def test_exports_go_on_after_any_exception_on_our_thread(program):
    source = """
    from selfprof._record import sampler
    work = sampler.Sampler.work
    def fail_once(self):
        sampler.Sampler.work = work
        raise SystemExit
    sampler.Sampler.work = fail_once
    with selfprof.profile("out/", interval=0.1):
        while len(os.listdir("out")) < 2:
            burn(0.05)
        print(json.dumps([selfprof.stats()["failures"], logged]))
    """
    failures, (message,) = program(source, timeout=60)
    assert failures == 1 and "SystemExit" in message
