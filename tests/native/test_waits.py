"""Wall time against the monotonic clock."""

import os
from collections import Counter

import pytest
from support import TESTS, go_pprof, names, run, run_program, shared_library, tool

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
    queued = seconds_by("state", profile, "waiting")["runnable"]  # it wakes every 5 ms to ask again
    assert blame.most_common(1)[0][0] == "__main__.hogging"
    assert blame["__main__.hogging"] + queued == pytest.approx(truth["waiting"] - 0.2, rel=0.1)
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


def waits_by_thread(profile):
    """Less the CPU samples, each of which stands for a period that may have begun earlier."""
    found = Counter()
    for sample in profile.samples():
        if sample.labels.get("thread", "").startswith("idle"):
            found[sample.labels["thread"]] += sample.wall_ns - sample.cpu_ns
    return found


def test_a_waiting_thread_has_the_wall_time_of_any_window_and_no_more(tmp_path):
    source = """
    for number in range(80):
        threading.Thread(target=time.sleep, args=[600], name=f"idle{number}", daemon=True).start()
    selfprof.start("parts/", mode="wall", interval=1)
    with selfprof.profile("out.spool", mode="wall"), selfprof.profile("out.pb.gz", mode="wall"):
        time.sleep(2.3)
    selfprof.stop()
    """
    whole = profile_of(tmp_path, source)[1]
    slices = [
        selfprof.load(tmp_path / "out.spool", since=since, until=until, dwarf=False)
        for since, until in ((0.3, 0.5), (0.7, 1.9), (None, 1), (-1, None))
    ]
    intervals = list(map(selfprof.load, tmp_path.glob("parts/*.pb.gz")))
    assert len(intervals) >= 2
    for profile in (whole, *slices, *intervals):
        assert max(waits_by_thread(profile).values(), default=0) <= profile.duration_ns
    for profile in slices[:2]:
        waits = waits_by_thread(profile)
        assert len(waits) == 80 and min(waits.values()) > 0.99 * profile.duration_ns
    assert min(waits_by_thread(whole).values()) > 2.29e9
    # Each interval lacks the moment that it takes to end the one before.
    assert min(waits_by_thread(selfprof.merge(intervals)).values()) > 1.8e9


@pytest.mark.parametrize(("count", "seconds"), [(1000, 1), (200, 0.001)])
def test_threads_that_end_keep_all_their_time(tmp_path, count, seconds):
    source = """
    def napping():
        began, cpu = time.monotonic(), time.thread_time()
        time.sleep(float(sys.argv[2]))
        naps.append(time.monotonic() - began - (time.thread_time() - cpu))
    naps = []
    with selfprof.profile("out.pb.gz", mode="wall"):
        threads = [threading.Thread(target=napping, name="nap") for _ in range(int(sys.argv[1]))]
        [it.start() for it in threads], [it.join() for it in threads]
    truth["naps"] = sum(naps)
    """
    truth, profile = profile_of(tmp_path, source, count, seconds)
    assert profile.filter(labels={"thread": "nap"}).wall_ns / 1e9 > 0.99 * truth["naps"]
    if seconds == 1 and not any("[unsampled]" in it for it in profile.notices):
        assert seconds_by("state", profile, "napping").total() > 0.9 * truth["naps"]


def test_reading_every_thread_at_a_flush_does_not_blind_the_looks_after_it(tmp_path):
    source = """
    def descend(depth, function):
        return descend(depth - 1, function) if depth else function()
    def first():
        time.sleep(0.6)
    def second():
        time.sleep(0.6)
    for _ in range(300):
        threading.Thread(target=descend, args=[300, threading.Event().wait], daemon=True).start()
    with selfprof.profile("other.pb.gz", mode="wall"):
        with selfprof.profile("out.pb.gz", mode="wall"):
            timed(first), timed(second)
    """
    truth, profile = profile_of(tmp_path, source)
    for function, seconds in truth.items():
        assert seconds_by("state", profile, function).total() > 0.25 * seconds, function


def test_an_idle_server_is_seldom_looked_at_until_a_request_begins(tmp_path):
    source = """
    import glob, socketserver
    from selfprof._record import spans
    def looks():
        for path in glob.glob("/proc/self/task/*/status"):
            status = open(path).read()
            if "selfprof-waits" in status:
                return int(status.split("\\nvoluntary_ctxt_switches:")[1].split()[0])
    class Server(socketserver.TCPServer):
        def service_actions(self):
            counts.append(looks())
            if len(counts) > 2 and counts[-1] - counts[-3] <= 4:
                raise StopIteration
    def handling():
        spans.Span()
        before = looks()
        time.sleep(0.3)
        counts.append(looks() - before)
    counts = []
    with selfprof.profile("out.pb.gz", mode="wall"), Server(("127.0.0.1", 0), None) as server:
        spans.Span()
        try:
            server.serve_forever(0.5)
        except StopIteration:
            timed(handling)
    truth["looks"] = counts[-1]
    """
    truth, profile = profile_of(tmp_path, source)
    assert truth["looks"] >= 2
    assert 0 < seconds_by("state", profile, "handling")["blocked"] < truth["handling"] + 0.1
    assert profile.filter(focus="serve_forever", labels={"parked": "yes"}).wall_ns > 0.5e9


def test_waits_that_are_work_are_not_parked(tmp_path):
    source = """
    import asyncio, queue, subprocess
    from multiprocessing.pool import ThreadPool
    def idle_loop():
        asyncio.run(asyncio.sleep(0.5))
    def labelled_loop():
        with selfprof.labels(job="nightly"):
            asyncio.run(asyncio.sleep(0.5))
    def blocked_loop():
        async def blocking():
            time.sleep(0.5)
        asyncio.run(blocking())
    def getting():
        try:
            queue.Queue().get(timeout=0.5)
        except queue.Empty:
            pass
    with ThreadPool(1) as pool, selfprof.profile("out.pb.gz", mode="wall"):
        child = pool.apply_async(subprocess.call, [["sleep", "0.5"]])
        in_threads(idle_loop, labelled_loop, blocked_loop), child.get(), getting()
    """
    profile = profile_of(tmp_path, source)[1].filter(labels={"state": "blocked"})
    for focus, parked in (
        ("idle_loop", "yes"),
        ("labelled_loop", None),
        ("blocking", None),
        ("getting", None),
        ("subprocess.call", None),
        ("asyncio.tasks.sleep", None),
    ):
        longest = max(profile.filter(focus=focus).samples(), key=lambda it: it.wall_ns)
        assert longest.labels.get("parked") == parked, focus


def test_blame_for_a_lock_follows_its_holder_from_function_to_function(tmp_path):
    source = """
    lock, taken = threading.RLock(), threading.Event()
    def first():
        time.sleep(0.5)
    def second():
        time.sleep(0.5)
    def holding():
        with lock:
            taken.set(), first(), second()
    def waiting():
        taken.wait(), lock.acquire()
    with selfprof.profile("out.pb.gz", mode="wall"):
        in_threads(waiting, holding)
    """
    profile = profile_of(tmp_path, source)[1]
    blame = seconds_by("lock_holder", profile, "waiting")
    assert {name for name, _ in blame.most_common(2)} == {"__main__.first", "__main__.second"}
    assert "__main__.second  in holding" in str(profile).partition("Code that held a lock")[2]


@pytest.mark.parametrize("output", ["out.pb.gz", "out.spool"])
def test_a_process_that_was_frozen_for_weeks_keeps_its_waits_in_little_memory(tmp_path, output):
    source = """
    import ctypes, resource
    def peak_megabytes():
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    selfprof.start(sys.argv[1], mode="wall")
    maps = [it.split() for it in open("/proc/self/maps") if "_native/_core" in it]
    (code,) = [it[0].split("-") for it in maps if "x" in it[1]]
    before = peak_megabytes()
    start, end = (ctypes.c_void_p(int(it, 16)) for it in code)
    ctypes.CDLL(None).freeze(start, end, ctypes.c_long(2 * 10**6))
    selfprof.stop()
    print(peak_megabytes() - before)
    """
    frozen = shared_library(tmp_path / "frozen.so", TESTS / "native/programs/frozen.c")
    assert run_program(tmp_path, source, output, env={"LD_PRELOAD": str(frozen)}) < 80
    assert selfprof.load(tmp_path / output).wall_ns / 1e9 == pytest.approx(2 * 10**6, abs=60)
