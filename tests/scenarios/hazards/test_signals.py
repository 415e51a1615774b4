"""The host's signals and system calls stay as they were."""

import signal

import pytest
from support import chance_error, run_python, seconds_in

import selfprof


@pytest.mark.parametrize(("hz", "mode"), [(250, "cpu"), (5000, "cpu"), (5000, "wall")])
def test_waits_that_are_never_retried_are_never_interrupted(program, hz, mode):
    source = """
    with selfprof.profile(hz=int(sys.argv[1]), mode=sys.argv[2]):
        busy = threading.Thread(target=host.compute, args=[0.5])
        busy.start()
        interrupted = host.count_interrupted_waits(2500)
        busy.join()
        print(json.dumps([interrupted, selfprof.stats()["samples"]]))
    """
    interrupted, samples = program(source, hz, mode)
    assert interrupted == 0
    assert samples > 50


def test_starting_and_stopping_thousands_of_times_from_any_thread_leaks_nothing(program):
    source = """
    done = threading.Event()
    def masking():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPROF])
        while not done.is_set():
            host.compute(0.001), time.sleep(0.002)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])  # a late signal
    def cycle():
        for number in range(rounds):
            if number % 2:
                with selfprof.profile(hz=10_000 if number % 4 == 1 else 250):
                    [bytes(100) for _ in range(100)]
                continue
            for step in (selfprof.start, selfprof.snapshot, selfprof.stop):
                try:
                    step()
                except selfprof.Error as error:  # another thread was quicker
                    assert "started" in str(error)
    def held():
        return [timers(), len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))]
    failures = []
    threading.excepthook = lambda it: failures.append(repr(it.exc_value))
    before = held()
    masker = threading.Thread(target=masking)
    masker.start()
    rounds = 50
    in_threads(3, cycle)
    memory, rounds = resident_mb(), 700
    in_threads(3, cycle)
    done.set(), masker.join(), time.sleep(0.1)
    print(json.dumps([failures + logged, before, held(), resident_mb() - memory]))
    """
    failures, before, after, growth = program(source)
    assert failures == []
    assert after == before
    assert growth < 8  # the ring's pages and the allocator's arenas: 4 KB a cycle would be more


def test_overlapping_subscribers_each_get_all_of_their_own_window(program):
    source = """
    selfprof.start(hz=50)
    burn(0.2)
    with selfprof.profile(hz=1000, mode="wall") as outer:
        with selfprof.profile(native=False) as inner:
            burn(0.2)
        whole = selfprof.stop()
        burn(0.3)
    def seconds(profile):
        mine = [it for it in profile.samples() if "__main__.burn" in [f.name for f in it.frames]]
        return sum(it.cpu_ns for it in mine) / 1e9
    print(json.dumps([*map(seconds, (whole, outer.profile, inner.profile)), whole.wall_ns]))
    """
    assert program(source) == pytest.approx([0.4, 0.5, 0.2, 0], abs=0.05)


def test_pythons_signal_handling_is_untouched(program):
    source = """
    import asyncio, socket
    starter = threading.Thread(target=lambda: selfprof.start("out.pb.gz", hz=1000))
    starter.start(), starter.join()
    reader, writer = socket.socketpair()
    writer.setblocking(False)
    signal.set_wakeup_fd(writer.fileno())
    burn(0.2)
    writer.send(b"!")
    woken = reader.recv(1000).decode()
    async def main():
        seen = asyncio.Queue()
        for number in (signal.SIGALRM, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, seen.put_nowait, number.name)
        signal.setitimer(signal.ITIMER_REAL, 0.01)
        burn(0.1)
        os.kill(os.getpid(), signal.SIGTERM)
        return [await seen.get(), await seen.get()]
    print(json.dumps([woken, asyncio.run(main())]))
    """
    assert program(source) == ["!", ["SIGALRM", "SIGTERM"]]


def test_our_threads_never_take_the_hosts_signals(program):
    source = """
    with selfprof.profile():
        time.sleep(0.1)
        awaited = [signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP]
        signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
        for number in awaited * 20:  # any thread that let one through would end the process
            os.kill(os.getpid(), number)
            assert signal.sigwait(awaited) == number
        print(len(os.listdir("/proc/self/task")))
    """
    assert program(source) == 3


def test_an_occupied_signal_is_refused_and_another_can_be_chosen(program, tmp_path):
    source = """
    theirs = []
    signal.signal(signal.SIGPROF, lambda *_: theirs.append(1))
    try:
        selfprof.start()
    except selfprof.Error as error:
        with selfprof.profile("out.pb.gz", signal="SIGVTALRM"):
            burn(0.3)
            signal.raise_signal(signal.SIGPROF)
        print(json.dumps([str(error), theirs]))
    """
    message, theirs = program(source)
    assert "SIGPROF already has a handler" in message
    assert theirs == [1]
    assert seconds_in(selfprof.load(tmp_path / "out.pb.gz"), "__main__.burn") > 0.25


@pytest.mark.parametrize("handler", ["signal.SIG_DFL", "lambda *_: os._exit(1)"])
def test_a_handler_that_python_sets_later_gets_no_samples_and_sampling_goes_on(
    program, tmp_path, handler
):
    source = f"""
    selfprof.start("out.pb.gz", hz=5000)
    signal.signal(signal.SIGPROF, {handler})
    child = os.fork()
    burn(0.3)
    if child:
        print(json.dumps([child, os.waitpid(child, 0)[1]]))
    """
    child, status = program(source)
    assert status == 0
    for name in ("out.pb.gz", f"out.{child}.pb.gz"):
        profile = selfprof.load(tmp_path / name)
        assert seconds_in(profile, "__main__.burn") == pytest.approx(0.3, abs=0.04)
        assert any("went on with SIGURG" in it for it in profile.notices) == ("exit" in handler)


TAKEOVERS = {
    "by C": "ctypes.CDLL(None).signal(signal.SIGPROF, ctypes.c_void_p(1))",
    "of both": "[signal.signal(it, os._exit) for it in (signal.SIGURG, signal.SIGPROF)]",
}


@pytest.mark.parametrize("takeover", TAKEOVERS)
def test_with_no_signal_left_sampling_stops_and_the_profile_says_so(program, tmp_path, takeover):
    source = """
    with selfprof.profile("out.pb.gz"):
        exec(sys.argv[1])
        while timers():
            time.sleep(0.01)
        burn(0.3)
    print(json.dumps(logged))
    """
    (message,) = program(source, TAKEOVERS[takeover])
    assert "SIGPROF was taken over" in message
    profile = selfprof.load(tmp_path / "out.pb.gz")
    assert "SIGPROF was taken over" in profile.notices[0]
    assert seconds_in(profile, "__main__.burn") == 0
    assert seconds_in(profile, "[unsampled]") >= 0.3 - 0.01  # one sample may come before


def test_signals_that_others_send_are_not_samples(program):
    source = """
    with selfprof.profile(hz=1):
        for _ in range(1000):
            os.kill(os.getpid(), signal.SIGPROF)
        print(selfprof.stats()["samples"])
    """
    assert program(source) <= 1


@pytest.mark.parametrize("order", ["enable(); start()", "start(); enable()"])
def test_a_real_crash_still_gets_faulthandlers_traceback(tmp_path, order):
    source = f"""
    import ctypes, resource
    from faulthandler import enable
    from selfprof import start
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    {order}
    for _ in range(2000):
        sorted(range(500), key=lambda it: -it)
    def crash():
        ctypes.string_at(8)
    crash()
    """
    result = run_python(tmp_path, source, env={"SELFPROF_HZ": "10000"}, check=False)
    assert result.returncode == -signal.SIGSEGV
    assert result.stderr.count("Fatal Python error") == 1
    assert " in crash" in result.stderr


def test_someone_elses_alternate_stack_is_used_and_left_in_place(program, tmp_path):
    source = """
    import faulthandler
    faulthandler.enable()
    host.alternate_stack.restype = ctypes.c_void_p
    before = host.alternate_stack()
    with selfprof.profile("out.pb.gz"):
        truth = host.compute(0.3)
    print(json.dumps([before, host.alternate_stack(), truth]))
    """
    before, after, truth = program(source)
    assert before is not None
    assert after == before
    seen = seconds_in(selfprof.load(tmp_path / "out.pb.gz"), "compute")
    assert abs(seen - truth) <= chance_error(truth, 100) / 2


def test_a_frozen_process_gets_no_cpu_time_for_it(program, tmp_path):
    source = """
    import subprocess
    with selfprof.profile("out.pb.gz"):
        began, pid = time.process_time(), os.getpid()
        freezer = subprocess.Popen(f"kill -STOP {pid}; sleep 1; kill -CONT {pid}", shell=True)
        while freezer.poll() is None:
            burn(0.1)
        print(json.dumps([time.process_time() - began, selfprof.stats()["samples"]]))
    """
    truth, samples = program(source)
    profile = selfprof.load(tmp_path / "out.pb.gz")
    assert profile.duration_ns >= 1e9
    assert seconds_in(profile, "__main__.burn") == pytest.approx(
        truth, abs=chance_error(truth, 100) / 2
    )
    assert samples <= truth * 100 + 2
