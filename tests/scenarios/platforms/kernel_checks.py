"""What must hold on every kernel. It needs only selfprof, and the library of interrupted.c.

Usage: kernel_checks.py LIBRARY [CHECK ...]
"""

import ctypes
import os
import subprocess
import sys
import time
import traceback

import selfprof
from selfprof._web import servers


def seconds(profile, function, value="cpu_ns"):
    return getattr(profile.filter(focus=f"__main__.{function}"), value) / 1e9


def spin(duration):
    end = time.thread_time() + duration
    while time.thread_time() < end:
        for _ in range(100_000):
            pass


def shares():
    truth = {}
    with selfprof.profile(hz=1000) as block:
        for part, duration in ("long", 1.5), ("short", 0.5):
            began = time.thread_time()
            with selfprof.labels(part=part):
                spin(duration)
            truth[part] = time.thread_time() - began
    stats = selfprof.stats()
    for part, expected in truth.items():
        found = seconds(block.profile.filter(labels={"part": part}), "spin")
        assert abs(found - expected) < (4 * (expected * 100) ** 0.5 + 2) / 200, (found, expected)
    assert stats["hz_reached"] > 600 or "timers sample at up to" in " ".join(stats["notices"]), (
        stats
    )
    return f"{stats['hz_reached']} Hz by {stats['clock']}"


def short_wait():
    time.sleep(0.25)


def long_wait():
    time.sleep(0.75)


def waits():
    # An emulator translates code at its first use, which would use up the time for reading stacks.
    with selfprof.profile(mode="wall"):
        short_wait(), long_wait()
    with selfprof.profile(mode="wall") as block:
        for _ in range(4):
            short_wait(), long_wait()
    found = [seconds(block.profile, it, "wall_ns") for it in ("short_wait", "long_wait")]
    assert abs(found[0] - 1) < 0.4 and abs(found[1] - 3) < 0.4, found
    return f"{found[0]:.2f} and {found[1]:.2f} s, of 1 and 3"


def system_calls():
    """Either none is interrupted, or the profile says that they may be."""
    library, outcomes = ctypes.CDLL(sys.argv[1]), []
    for clock in ("auto", "timer"):
        with selfprof.profile(clock=clock) as block:
            failed = library.count_interrupted(3000)
        warned = any("a sample can make a system call fail" in it for it in block.profile.notices)
        assert warned or not failed, (clock, failed)
        outcomes.append(f"{clock}: {failed} of 3000 interrupted" + ", with a warning" * warned)
    return "; ".join(outcomes)


def execs():
    source = "import os, selfprof; selfprof.start(); sum(range(900_000)); "
    command = [sys.executable, "-c", source + "os.execv('/bin/true', ['true'])"]
    statuses = [subprocess.run(command, capture_output=True).returncode for _ in range(12)]
    assert not any(statuses), statuses
    return f"{len(statuses)} programs lived"


def workers():
    identity = servers.identity()
    if (child := os.fork()) == 0:
        os._exit(servers.identity() != identity)
    assert os.waitpid(child, 0)[1] == 0
    command = [sys.executable, "-c", f"import {servers.__name__} as it; print(it.identity())"]
    assert subprocess.check_output(command, text=True).strip() != identity
    return "a fork is of the same server, and another program is not"


CHECKS = {it.__name__: it for it in (shares, waits, system_calls, execs, workers)}
failures = []
for name in sys.argv[2:] or CHECKS:
    try:
        print(f"{name}: {CHECKS[name]()}", flush=True)
    except AssertionError:  # a boot takes minutes, so the other checks still run
        traceback.print_exc()
        failures.append(name)
if failures:
    sys.exit(f"these do not hold: {', '.join(failures)}")
print("all hold")
