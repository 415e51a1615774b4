"""Finds out what this machine allows, by trying it."""

import os
import re
import sys
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

from selfprof._model.profile import ProfileData
from selfprof._record.support import require_extension
from selfprof._support.errors import Error
from selfprof._support.options import Options

_TRIAL_SECONDS = 0.3


class Finding(NamedTuple):
    topic: str
    works: bool
    detail: str
    remedy: str = ""


def findings() -> Iterator[Finding]:
    """The first says whether sampling works at all."""
    try:
        require_extension()
        data, stats = _trial()
    except Error as error:
        yield Finding("sampling", False, str(error))
        return
    from selfprof._native._core import lib
    from selfprof._record.plan import EINTR_WARNING, USER_TIME_ONLY, perf_refusal, tick_hz

    kernel = lib.sp_kernel()
    # Under gVisor no setting brings perf events, and before Linux 5.13 none is enough.
    release = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    way_out = "use Linux 5.13 or later" if release < (5, 13) else ""
    way_out = "run outside gVisor" if kernel.is_gvisor else way_out

    samples, whole = stats["samples"], stats["unwind_stops"]["root"]
    yield Finding(
        "sampling",
        samples > 0,
        f"{samples} samples in {_TRIAL_SECONDS} s of CPU",
        "this sandbox does not deliver CPU timer signals",
    )
    yield Finding("tick rate", True, f"{tick_hz()} Hz: timers sample at up to this rate")
    yield Finding(
        "system calls",
        not kernel.interrupts_calls,
        (EINTR_WARNING if kernel.is_gvisor else USER_TIME_ONLY)
        if kernel.interrupts_calls
        else "sampling does not interrupt them",
        way_out if kernel.is_gvisor else "use Linux 5.10 or later on x86-64, or 5.16 on aarch64",
    )
    yield Finding(
        "native stacks",
        whole >= 0.9 * samples,
        f"{whole} of {samples} reached the thread's root",
        "some library lacks unwind tables, as musl does; Python frames are kept all the same",
    )
    yield _symbols(data)
    refusal = perf_refusal("cpu", kernel=False)
    yield Finding(
        "perf events",
        not refusal,
        refusal or "rates up to 10000 Hz, and event=page-faults",
        way_out or "sysctl kernel.perf_event_paranoid=2; in Docker, add --cap-add PERFMON",
    )
    refusal = perf_refusal("cpu", kernel=True) or _kernel_names_refusal()
    yield Finding(
        "kernel frames",
        not refusal,
        refusal or "with kernel=True",
        way_out or "run as root, or: sysctl kernel.perf_event_paranoid=1 kernel.kptr_restrict=0",
    )
    refusal = perf_refusal("cycles", kernel=False)
    yield Finding(
        "hardware counters",
        not refusal,
        refusal or "event=cycles, instructions, cache-misses or branch-misses",
        way_out or "use a physical machine, or a virtual one that has a PMU, and allow perf events",
    )
    sees_waits = os.access("/proc/thread-self/syscall", os.R_OK)
    yield Finding(
        "wall mode",
        sees_waits,
        "states, GIL blame and native frames" if sees_waits else "Python stacks and times only",
        way_out
        if kernel.is_gvisor
        else "mount /proc, and start the program as its final user rather than changing user",
    )


def _trial() -> tuple[ProfileData, dict[str, Any]]:
    from selfprof._profiler import lifecycle
    from selfprof._record import sampler

    key = object()
    lifecycle.begin(key, Options(interpreter_frames=True))
    end = time.thread_time() + _TRIAL_SECONDS
    while time.thread_time() < end:
        sorted(map(repr, range(2000)))
    result = lifecycle.end(key)
    assert result is not None
    return result._data, sampler.current().stats()


def _symbols(data: ProfileData) -> Finding:
    names = [it.frames[-1].name for it in data.locations if it.frames[-1].kind == "native"]
    named = sum("+0x" not in name for name in names)
    package = "python{}.{}-dbg".format(*sys.version_info[:2])
    return Finding(
        "native symbols",
        named >= 0.8 * len(names),
        f"{named} of {len(names)} addresses in Python and the C library have names",
        f"install debug symbols (Debian: {package} and libc6-dbg), or record a .spool and "
        "report it with DEBUGINFOD_URLS set",
    )


def _kernel_names_refusal() -> str | None:
    try:
        with open("/proc/kallsyms", "rb") as file:
            if any(int(line.split()[0], 16) for line in file.readlines(100_000)):
                return None
    except OSError:
        pass
    return "they can be sampled but not named, since /proc/kallsyms hides its addresses"
