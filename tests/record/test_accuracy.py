"""Profiles against CPU clocks."""

import os
from itertools import pairwise

import pytest
from support import chance_error, names, run_program, seconds_in

import selfprof

PHASES = """
import hashlib
hz, clock = int(sys.argv[1]), sys.argv[2]
block = bytes(1 << 22)

def python(seconds):
    burn(seconds)

def without_gil(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        hashlib.sha256(block).digest()

def system_calls(seconds):
    end, buffer = time.thread_time() + seconds, bytearray(1 << 16)
    with open("/dev/urandom", "rb", buffering=0) as source:
        while time.thread_time() < end:
            source.readinto(buffer)

selfprof.start(), selfprof.stop()  # imports what it needs, from where another user may not look
user = os.geteuid()
os.seteuid(user or 65534)
selfprof.start(hz=hz, clock=clock)
began, truth = time.process_time(), {}
for phase in (python, without_gil, system_calls):
    before = time.thread_time()
    phase(0.6)
    truth[phase.__name__] = time.thread_time() - before
os.seteuid(user)
total, stats = time.process_time() - began, selfprof.stats()
selfprof.stop().write("out.pb.gz")
print(json.dumps({"truth": truth, "total": total, "stats": stats}))
"""


@pytest.mark.parametrize(
    ("hz", "clock", "used"),
    [(100, "auto", "timer"), (1000, "perf", "perf"), (1000, "timer", "timer")],
)
def test_each_kind_of_work_gets_its_cpu_time_without_privileges(tmp_path, hz, clock, used):
    found = run_program(tmp_path, PHASES, hz, clock)
    profile = selfprof.load(tmp_path / "out.pb.gz")
    assert found["stats"]["clock"] == used
    for phase, truth in found["truth"].items():
        # The kernel's tick limits how finely system time is seen, and it may be as slow as 100 Hz.
        rate = hz if used == "perf" and phase != "system_calls" else 100
        assert (
            abs(seconds_in(profile, f"__main__.{phase}") - truth) <= chance_error(truth, rate) / 2
        )
    assert profile.cpu_ns / 1e9 == pytest.approx(found["total"], rel=0.02)
    assert seconds_in(profile, "[unsampled]") <= chance_error(found["total"], 100) / 4
    if used == "perf":
        count = sum(it.count for it in profile.samples() if "__main__.python" in names(it))
        expected = found["truth"]["python"] * hz
        assert abs(count - expected) <= 4 * expected**0.5


def test_a_thread_without_the_gil_keeps_its_own_callers(tmp_path):
    source = """
    import hashlib
    def hashing():
        block, end = bytes(1 << 24), time.thread_time() + 0.5
        while time.thread_time() < end:
            hashlib.sha256(block).digest()
        truth["hasher"] = time.thread_time()
    def looping():
        burn(0.5)
        truth["looper"] = time.thread_time()
    truth = {}
    with selfprof.profile("out.pb.gz", hz=1000):
        threads = [threading.Thread(target=hashing, name="hasher"),
                   threading.Thread(target=looping, name="looper")]
        [it.start() for it in threads], [it.join() for it in threads]
    print(json.dumps(truth))
    """
    truth = run_program(tmp_path, source)
    profile = selfprof.load(tmp_path / "out.pb.gz")
    for thread, own, other in (("hasher", "hashing", "looping"), ("looper", "looping", "hashing")):
        part = profile.filter(labels={"thread": thread})
        assert seconds_in(part, f"__main__.{other}") == 0
        error = seconds_in(part, f"__main__.{own}") - truth[thread]
        assert abs(error) <= chance_error(truth[thread], 1000)


@pytest.mark.parametrize("hz", [100, 1000])
def test_time_with_the_signal_blocked_is_unsampled_and_not_blamed_on_the_unblocking(tmp_path, hz):
    source = """
    import signal
    def unblock():
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    with selfprof.profile("out.pb.gz", hz=int(sys.argv[1])):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPROF])
        burn(0.4)
        unblock()
    """
    run_program(tmp_path, source, hz)
    profile = selfprof.load(tmp_path / "out.pb.gz")
    assert seconds_in(profile, "__main__.unblock") <= 0.02
    assert seconds_in(profile, "[unsampled]") >= 0.4 - 0.02


def test_a_thread_that_is_scheduled_out_of_step_with_the_tick_gets_its_time(tmp_path):
    """Reading its CPU clock lets the scheduler end its turn before the tick comes.

    Each sample then stands for the CPU time since the one before, up to nine periods. How long the
    thread goes without a sample is a matter of chance, so the program notes when each one came.
    """
    source = """
    import subprocess
    def burn(seconds):
        times, samples = [time.thread_time()], selfprof.stats()["samples"]
        while time.thread_time() < times[0] + seconds:
            sum(range(20_000))
            if (taken := selfprof.stats()["samples"]) > samples:
                samples = taken
                times.append(time.thread_time())
        return times
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    with subprocess.Popen(["sh", "-c", "while :; do :; done"]) as rival:
        try:
            with selfprof.profile("out.pb.gz"):
                times = burn(1)
        finally:
            rival.kill()
    print(json.dumps(times))
    """
    times = run_program(tmp_path, source)
    profile = selfprof.load(tmp_path / "out.pb.gz")
    covered = sum(min(later - earlier, 0.09) for earlier, later in pairwise(times))
    slack = 0.03  # two ticks of at most 10 ms, and the period in which burn() began
    assert seconds_in(profile, "__main__.burn") == pytest.approx(covered, abs=slack)
    assert len(times) > 5


def test_every_sample_names_its_process(tmp_path):
    pid = run_program(tmp_path, "selfprof.start('out.pb.gz'); burn(0.1); print(os.getpid())")
    assert pid != os.getpid()
    assert {it.labels["pid"] for it in selfprof.load(tmp_path / "out.pb.gz").samples()} == {pid}


def test_stats_says_how_much_was_missed_or_scaled_away(tmp_path):
    source = """
    import signal
    def books():
        profile, stats = selfprof.stop(), selfprof.stats()
        missed = profile.filter(focus="unsampled").cpu_ns
        return [stats["samples"], stats["unsampled_ns"], stats["scaled_down_ns"], missed]
    selfprof.start(hz=2)
    while not selfprof.stats()["samples"]:  # the first comes at random, and weighs half a second
        burn(0.005)
    early = books()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGPROF])
    selfprof.start()
    burn(0.3)
    print(json.dumps([early, books()]))
    """
    early, blocked = run_program(tmp_path, source)
    assert blocked[0] == blocked[2] == 0 and min(blocked[1], blocked[3]) >= 0.3e9
    assert early[0] == 1 and bool(early[1]) != bool(early[2])
    assert early[2] > 0 or early[1] < 0.05e9
