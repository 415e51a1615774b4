"""Containers, limits and other users."""

import errno
import os
import sys

import pytest
from support import chance_error, run, seconds_in, unavailable

import selfprof


def assert_computed(path, truth):
    seen = seconds_in(selfprof.load(path), "compute")
    assert abs(seen - truth) <= chance_error(truth, 100) / 2


@pytest.mark.parametrize("error", [errno.EPERM, errno.EACCES, errno.ENOSYS, 0])
def test_timers_stand_in_when_perf_is_refused_or_fatal(program, tmp_path, error):
    source = """
    forbid("perf_event_open", int(sys.argv[1]))
    for _ in range(2):
        with selfprof.profile("out.pb.gz", hz=1000):
            truth, clock = host.compute(0.3), selfprof.stats()["clock"]
    print(json.dumps([truth, clock, logged]))
    """
    truth, clock, (message,) = program(source, error)
    assert clock == "timer"
    assert "perf events are not available" in message
    assert_computed(tmp_path / "out.pb.gz", truth)


@pytest.mark.parametrize("error", [errno.EPERM, 0])
def test_stacks_are_whole_when_kernel_copies_are_refused_or_fatal(program, tmp_path, error):
    source = """
    forbid("process_vm_readv", int(sys.argv[1]))
    forbid("perf_event_open", 0)
    def caller():
        return host.compute(0.3)
    with selfprof.profile("out.pb.gz", mode="wall"):
        truth = caller()
        time.sleep(0.2)
    print(json.dumps([truth, logged]))
    """
    truth, logged = program(source, error)
    assert logged == []
    assert_computed(tmp_path / "out.pb.gz", truth)
    profile = selfprof.load(tmp_path / "out.pb.gz")
    assert seconds_in(profile, "__main__.caller") >= seconds_in(profile, "compute")
    assert seconds_in(profile, "[native gap]") == 0


def test_a_trial_that_could_not_be_made_is_made_again(program):
    source = """
    import resource
    from selfprof._record.plan import perf_refusal
    if os.geteuid() == 0:  # root has no limit on processes
        os.setuid(65534)
    usual, limits = perf_refusal("cpu", kernel=False), resource.getrlimit(resource.RLIMIT_NPROC)
    forbid("timer_create", 1)
    resource.setrlimit(resource.RLIMIT_NPROC, (1, limits[1]))
    at_limit = perf_refusal("cpu", kernel=False)
    resource.setrlimit(resource.RLIMIT_NPROC, limits)
    print(json.dumps([usual, at_limit, perf_refusal("cpu", kernel=False)]))
    """
    usual, at_limit, afterwards = program(source)
    assert "permission denied" in at_limit and afterwards == usual


def test_without_timers_all_time_is_unsampled_and_the_cause_is_named(program, tmp_path):
    source = """
    forbid("timer_create", 1)
    with selfprof.profile("out.pb.gz"):
        burn(0.2)
    print(json.dumps(logged))
    """
    (message,) = program(source)
    assert "refused them a timer" in message
    assert seconds_in(selfprof.load(tmp_path / "out.pb.gz"), "[unsampled]") >= 0.2


def test_perf_leaves_descriptors_to_the_application(program, tmp_path):
    source = """
    import resource
    resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
    everyone, times, files = threading.Barrier(500), [], []
    def work():
        if everyone.wait() == 0:
            files.extend(open(os.devnull) for _ in range(200))
        everyone.wait()
        times.append(host.compute(0.002))
    with selfprof.profile("out.pb.gz", hz=1000):
        in_threads(500, work)
        print(json.dumps([len(files), sum(times), selfprof.stats()["threads"]]))
    """
    opened, truth, threads = program(source)
    assert opened == 200
    assert threads["without_perf"] > 400
    assert threads["unarmed"] == 0
    seen = seconds_in(selfprof.load(tmp_path / "out.pb.gz"), "compute")
    assert abs(seen - truth) <= chance_error(truth, 100)


def test_stop_returns_the_profile_with_no_descriptor_left(program):
    source = """
    import resource
    selfprof.start("out.pb.gz", hz=1000)
    burn(0.3)
    resource.setrlimit(resource.RLIMIT_NOFILE, (32, 32))
    files = []
    try:
        while True:
            files.append(open(os.devnull))
    except OSError:
        burn(0.2)
    profile = selfprof.stop()
    files.clear()
    mine = [it for it in profile.samples() if "__main__.burn" in [f.name for f in it.frames]]
    print(sum(it.cpu_ns for it in mine) / 1e9)
    """
    assert program(source) == pytest.approx(0.5, abs=0.05)


def test_timers_are_returned_and_a_low_quota_is_reported(program, tmp_path):
    source = """
    import resource
    with selfprof.profile("out.pb.gz"):
        for _ in range(50):
            in_threads(10, lambda: None)
        while (after_churn := timers()) > 1:
            time.sleep(0.05)
        resource.setrlimit(resource.RLIMIT_SIGPENDING, (0, 0))
        in_threads(2, lambda: host.compute(0.1))
        unarmed = selfprof.stats()["threads"]["unarmed"]
    print(json.dumps([after_churn, timers(), unarmed]))
    """
    assert program(source) == [1, 0, 2]
    profile = selfprof.load(tmp_path / "out.pb.gz")
    assert "refused them a timer" in profile.notices[0]
    assert seconds_in(profile, "compute") == 0
    assert seconds_in(profile, "[unsampled]") >= 0.15


@pytest.mark.parametrize("hz", [100, 1000])
def test_profiling_outlasts_a_change_to_a_user_who_cannot_read_the_installation(tmp_path, hz):
    if os.geteuid() != 0:
        pytest.skip("only root can become another user")
    closed = tmp_path / "closed"
    closed.mkdir(mode=0o700)
    run("cp", "-r", os.path.dirname(selfprof.__file__), closed)
    source = f"""if True:
    import os, selfprof, tempfile, threading, time
    def burn():
        while time.thread_time() < 0.3:
            sum(range(10_000))
    with tempfile.NamedTemporaryFile(suffix=".pb.gz", delete=False) as output:
        os.chown(output.name, 65534, 65534)
    selfprof.start(output.name, hz={hz})
    os.setgid(65534), os.setuid(65534)
    thread = threading.Thread(target=burn)
    thread.start(), thread.join()
    print(output.name, selfprof.stop())
    """
    result = run(sys.executable, "-c", source, env={"PYTHONPATH": str(closed)}, cwd="/")
    path = result.stdout.split()[0]
    profile = selfprof.load(path)
    os.unlink(path)
    assert result.stderr == ""
    assert "__main__.burn" in result.stdout
    assert seconds_in(profile, "__main__.burn") == pytest.approx(0.3, abs=0.04)


def test_library_scans_and_another_allocator_do_not_deadlock(program):
    found = run("/sbin/ldconfig", "-p").stdout
    if "libtcmalloc_minimal.so.4" not in found:
        unavailable("tcmalloc is not installed")
    source = """
    import _ctypes
    def load():
        for _ in range(300):
            library = ctypes.CDLL("libsqlite3.so.0")
            [bytearray(1 << size) for size in range(20)]
            _ctypes.dlclose(library._handle)
    with selfprof.profile(hz=5000):
        in_threads(3, load)
        print(selfprof.stats()["samples"])
    """
    assert program(source, env={"LD_PRELOAD": "libtcmalloc_minimal.so.4"}) > 100
