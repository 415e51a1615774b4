"""Wall time against the monotonic clock."""

import os
from collections import Counter

import pytest
from support import go_pprof, names, run, run_program, tool

import selfprof

TIMED = """
truth = {}
def timed(function, *arguments):
    began = time.monotonic()
    function(*arguments)
    truth[function.__name__] = time.monotonic() - began
def in_threads(*functions):
    threads = [threading.Thread(target=timed, args=[it], name=it.__name__) for it in functions]
    [it.start() for it in threads], [it.join() for it in threads]
"""


def profile_of(directory, source, *arguments):
    source = TIMED + source.replace("\n    ", "\n") + "\nprint(json.dumps(truth))"
    return run_program(directory, source, *arguments), selfprof.load(directory / "out.pb.gz")


def seconds_by(label, profile, function):
    found = Counter()
    for sample in profile.samples():
        if f"__main__.{function}" in names(sample):
            found[sample.labels.get(label)] += sample.wall_ns / 1e9
    return found


WAITS = """
    import socket, sqlite3
    def sleeping():
        time.sleep(1)
    def reading():
        near, far = socket.socketpair()
        threading.Timer(1, far.send, [b"!"]).start()
        near.recv(1)
    def locking():
        lock = threading.Lock()
        lock.acquire(), lock.acquire(timeout=1)
    def querying():
        try:
            sqlite3.connect("db", timeout=1).execute("begin exclusive")
        except sqlite3.OperationalError:
            pass
    owner = sqlite3.connect("db")
    owner.execute("begin exclusive")
    with selfprof.profile("out.pb.gz", mode="wall"):
        in_threads(sleeping, reading, locking, querying)
"""


def test_each_kind_of_wait_is_blocked_time_under_its_own_stack(tmp_path):
    truth, profile = profile_of(tmp_path, WAITS)
    for function, seconds in truth.items():
        states = seconds_by("state", profile, function)
        assert states.total() == pytest.approx(seconds, rel=0.05), function
        assert states["blocked"] > 0.9 * seconds, function
    for function, native in (("sleeping", "nanosleep"), ("reading", "recv"), ("querying", "sleep")):
        samples = profile.filter(labels={"thread": function, "state": "blocked"}).samples()
        assert native in max(samples, key=lambda it: it.wall_ns).frames[0].name
    listing = go_pprof("-tags", "-sample_index=wall", tmp_path / "out.pb.gz")
    assert "blocked" in listing.stdout + listing.stderr


def test_cpu_values_are_as_exact_as_in_cpu_mode(tmp_path):
    source = """
    def working():
        for _ in range(10):
            burn(0.08), time.sleep(0.04)
        truth["cpu"] = time.thread_time()
    with selfprof.profile("out.pb.gz", mode="wall"):
        in_threads(working)
    """
    truth, profile = profile_of(tmp_path, source)
    states = seconds_by("state", profile, "working")
    assert profile.filter(focus="working").cpu_ns / 1e9 == pytest.approx(truth["cpu"], rel=0.05)
    assert states["running"] == pytest.approx(truth["cpu"], rel=0.05)
    assert states.total() == pytest.approx(truth["working"], rel=0.05)


def test_time_spent_behind_another_process_is_runnable(tmp_path):
    source = """
    import subprocess
    def crowded():
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
        with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as rival:
            burn(0.8), rival.kill()
    with selfprof.profile("out.pb.gz", mode="wall"):
        in_threads(crowded)
    """
    truth, profile = profile_of(tmp_path, source)
    states = seconds_by("state", profile, "crowded")
    assert states["runnable"] == pytest.approx(truth["crowded"] - 0.8, abs=0.05 * truth["crowded"])


def test_two_threads_that_fight_for_the_gil_blame_each_other(tmp_path):
    source = """
    def first():
        while time.monotonic() < end:
            for _ in range(20_000): pass
        truth["first's cpu"] = time.thread_time()
    def second():
        while time.monotonic() < end:
            for _ in range(20_000): pass
        truth["second's cpu"] = time.thread_time()
    with selfprof.profile("out.pb.gz", mode="wall"):
        end = time.monotonic() + 3
        in_threads(first, second)
    """
    truth, profile = profile_of(tmp_path, source)
    for function, other in (("first", "second"), ("second", "first")):
        states, cpu = seconds_by("state", profile, function), truth[f"{function}'s cpu"]
        assert states["running"] == pytest.approx(cpu, rel=0.05)
        assert states["gil"] + states["runnable"] == pytest.approx(truth[function] - cpu, rel=0.05)
        blame = seconds_by("gil_holder", profile.filter(labels={"state": "gil"}), function)
        assert blame.most_common(1)[0][0] == f"__main__.{other}"
    report = str(profile)
    assert "__main__.first" in report[report.index("GIL") :]


def test_a_c_call_that_keeps_the_gil_for_seconds_is_named_as_the_cause(tmp_path):
    source = """
    import ctypes
    def waiting():
        time.sleep(0.2)
    def hogging():
        time.sleep(0.1)
        ctypes.PyDLL(None).usleep(2_100_000)
    with selfprof.profile("out.pb.gz", mode="wall"):
        in_threads(waiting, hogging)
    """
    truth, profile = profile_of(tmp_path, source)
    blame = seconds_by("gil_holder", profile.filter(labels={"state": "gil"}), "waiting")
    assert blame["__main__.hogging"] == pytest.approx(truth["waiting"] - 0.2, rel=0.05)
    assert seconds_by("gil_holder_thread", profile, "waiting").most_common(1)[0][0] == "hogging"
    hog = seconds_by("state", profile, "hogging")
    assert hog["blocked"] == pytest.approx(truth["hogging"], rel=0.05)


def test_blocked_time_carries_labels(tmp_path):
    source = """
    def serving():
        for tenant, seconds in (("acme", 0.8), ("globex", 1.2)):
            with selfprof.labels(tenant=tenant):
                time.sleep(seconds)
    with selfprof.profile("out.pb.gz", mode="wall"):
        serving()
    """
    tenants = seconds_by("tenant", profile_of(tmp_path, source)[1], "serving")
    assert [tenants["acme"], tenants["globex"]] == pytest.approx([0.8, 1.2], rel=0.05)


def test_parked_threads_are_counted_but_left_out_of_the_default_view(tmp_path):
    source = """
    from concurrent.futures import ThreadPoolExecutor
    def waiting():
        time.sleep(1)
    with ThreadPoolExecutor(200) as pool:
        everyone = threading.Barrier(200)
        list(pool.map(lambda _: everyone.wait(), range(200)))
        with selfprof.profile("out.pb.gz", mode="wall"):
            timed(waiting)
    """
    truth, profile = profile_of(tmp_path, source)
    parked = profile.filter(labels={"parked": "yes"})
    assert parked.wall_ns / profile.duration_ns == pytest.approx(200, rel=0.05)
    assert seconds_by("state", profile, "waiting").total() == pytest.approx(truth["waiting"], 0.05)
    report = run(tool("selfprof"), "report", "--parked", tmp_path / "out.pb.gz").stdout
    assert "thread._worker" in report and "thread._worker" not in str(profile)


def test_stacks_and_times_survive_a_change_of_user(tmp_path):
    if os.geteuid() != 0:
        pytest.skip("only root can become another user")
    source = """
    def sleeping():
        time.sleep(1)
    with selfprof.profile("out.pb.gz", mode="wall"):
        os.setresuid(65534, 65534, 0)
        assert not os.access("/proc/self/syscall", os.R_OK)
        in_threads(sleeping)
        os.setresuid(0, 0, 0)
    """
    truth, profile = profile_of(tmp_path, source)
    blocked = seconds_by("state", profile, "sleeping")["blocked"]
    assert blocked == pytest.approx(truth["sleeping"], rel=0.05)
