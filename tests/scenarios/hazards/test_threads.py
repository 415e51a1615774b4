"""Every thread gets its time, and what is missed shows."""

import pytest
from support import chance_error, seconds_in

import selfprof


@pytest.mark.parametrize("hz", [49, 250, 1000])
def test_equal_threads_get_equal_shares_at_any_rate(program, tmp_path, hz):
    source = """
    with selfprof.profile("out.pb.gz", hz=int(sys.argv[1]), clock="timer"):
        in_threads(8, lambda: host.compute(0.25))
    """
    program(source, hz)
    profile = selfprof.load(tmp_path / "out.pb.gz")
    for number in range(8):
        seen = seconds_in(profile.filter(labels={"thread": f"worker {number}"}), "compute")
        assert abs(seen - 0.25) <= chance_error(0.25, min(hz, 100)) / 2
    assert seconds_in(profile, "compute") == pytest.approx(2, rel=0.05)


@pytest.mark.parametrize(
    ("life", "count", "hz"), [(0.001, 4000, 250), (0.005, 1000, 100), (0.03, 60, 100)]
)
def test_short_lived_threads_get_their_time_within_a_tenth(program, tmp_path, life, count, hz):
    """The counts make a tenth at least three standard deviations."""
    source = f"""
    import contextlib
    times = []
    # Behind other processes they would start at a tick, and end before one.
    with contextlib.suppress(PermissionError):
        os.setpriority(os.PRIO_PROCESS, 0, -20)
    with selfprof.profile("out.pb.gz", hz={hz}):
        for _ in range({count}):
            in_threads(1, lambda: times.append(host.compute({life})))
    print(sum(times))
    """
    truth = program(source)
    seen = seconds_in(selfprof.load(tmp_path / "out.pb.gz"), "compute")
    assert seen == pytest.approx(truth, rel=0.1)


def test_threads_that_skip_the_threading_module_are_found(program, tmp_path):
    source = """
    import _thread
    done = threading.Event()
    with selfprof.profile("out.pb.gz"):
        _thread.start_new_thread(lambda: (time.sleep(0.5), host.compute(0.3), done.set()), ())
        done.wait()
    """
    program(source)
    seen = seconds_in(selfprof.load(tmp_path / "out.pb.gz"), "compute")
    assert seen == pytest.approx(0.3, abs=0.04)


def test_a_c_call_that_keeps_the_gil_at_the_highest_rate_is_accounted_for(program, tmp_path):
    source = """
    holding = ctypes.PyDLL(host._name).compute
    holding.argtypes, holding.restype = host.compute.argtypes, ctypes.c_double
    def deep(levels):
        return deep(levels - 1) if levels else holding(3)
    with selfprof.profile("out.pb.gz", hz=10_000):
        print(deep(200))
    """
    truth = program(source)
    profile = selfprof.load(tmp_path / "out.pb.gz")
    seen = seconds_in(profile, "__main__.deep") + seconds_in(profile, "[lost]")
    assert seen == pytest.approx(truth, rel=0.03)


def test_locals_of_sampled_threads_are_freed_at_once(program):
    source = """
    import gc, weakref
    gc.disable()
    class Large: pass
    def work():
        local = Large()
        burn(0.02), time.sleep(0.02), selfprof.snapshot()
        return weakref.ref(local)
    kept = []
    with selfprof.profile(hz=1000, mode="wall"):
        selfprof.start()
        in_threads(8, lambda: kept.append(work()() is not None))
        selfprof.stop()
    print(json.dumps(kept))
    """
    assert program(source) == [False] * 8
