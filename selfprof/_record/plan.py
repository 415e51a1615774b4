"""One configuration of the core that serves all clients."""

import errno
from collections.abc import Sequence
from signal import SIGURG, Signals
from typing import Any, NamedTuple

from selfprof._native._core import ffi, lib
from selfprof._support.errors import Error, UnsupportedError
from selfprof._support.options import EVENTS, Options
from selfprof._support.system import os
from selfprof._support.warnings import warn_once

# Of a busy core, roughly, so that `hz` keeps its meaning.
_EVENTS_A_SECOND = {
    "cpu": 10**9,
    "page-faults": 10**4,
    "cycles": 3 * 10**9,
    "instructions": 3 * 10**9,
    "cache-misses": 10**7,
    "branch-misses": 10**7,
}
EINTR_WARNING = (
    "on this kernel a sample can make a system call fail with EINTR: Python tries again, "
    "but some native libraries do not"
)
USER_TIME_ONLY = (
    "time in the kernel shows as [unsampled], since sampling it on this kernel could make system "
    "calls fail with EINTR; clock='timer' samples it all the same"
)
_MIN_PERIOD = 10  # a fault that a signal interrupts is counted again


class Wish(NamedTuple):
    """The most that any client asks for."""

    hz: int
    event: str
    signal: str
    perf: bool
    any_timer: bool  # even one that interrupts system calls
    kernel: bool
    native: bool
    wall: bool
    interpreter_frames: bool
    memory: bool = False
    pools: bool = False


class Plan(NamedTuple):
    wish: Wish
    period: int
    signal: int
    perf_signal: int = 0
    kernel: bool = False
    user_time_only: bool = False
    notices: tuple[str, ...] = ()

    def config(self) -> Any:
        fields = {
            "period": self.period,
            "event": EVENTS.index(self.wish.event),
            "signal": self.signal,
            "perf_signal": self.perf_signal,
            "kernel": self.kernel,
            "user_time_only": self.user_time_only,
            "native": self.wish.native,
            "wall": self.wish.wall,
            "pools": self.wish.pools,
            "interpreter_frames": self.wish.interpreter_frames,
        }
        return ffi.new("struct sp_config *", fields)


def tick_hz() -> int:
    """How often the kernel checks CPU timers."""
    return round(1e9 / int(lib.sp_kernel().tick_ns))


def wish_of(everyone: Sequence[Options]) -> Wish:
    first = everyone[0]
    if other := next((it for it in everyone if it.event != first.event), None):
        raise Error(f"cannot sample {other.event} while {first.event} is being sampled")
    kernel = any(it.kernel for it in everyone)
    perf = any(it.clock == "perf" or (it.clock == "auto" and it.hz > tick_hz()) for it in everyone)
    return Wish(
        hz=max(it.hz for it in everyone),
        event=first.event,
        signal=first.signal,
        perf=perf or kernel or first.event != "cpu",
        any_timer=any(it.clock == "timer" for it in everyone),
        kernel=kernel,
        native=any(it.native for it in everyone),
        wall=any(it.mode == "wall" for it in everyone),
        interpreter_frames=any(it.interpreter_frames for it in everyone),
        memory=any(it.memory for it in everyone),
        pools=any(it.pools for it in everyone),
    )


def make_plan(wish: Wish, *, displaced: bool) -> Plan:
    """Claim the signal and see what the system allows. Raises if that is not enough."""
    plan = _choose_clocks(wish, displaced)
    kernel = lib.sp_kernel()
    if plan.kernel or wish.event != "cpu" or not kernel.interrupts_calls:
        return plan
    if kernel.is_gvisor or wish.any_timer:
        return _noting(plan, "eintr", EINTR_WARNING)
    return _noting(plan._replace(user_time_only=True), "eintr", USER_TIME_ONLY)


def _choose_clocks(wish: Wish, displaced: bool) -> Plan:
    signal = int(Signals[wish.signal])
    if lib.sp_kernel().is_gvisor and wish.signal == "SIGPROF":  # there, a timer's outlives exec
        signal = _harmless_signal(signal)
    is_ours = lib.sp_claim_signal(signal)
    if not is_ours and not (displaced and lib.sp_claim_signal(SIGURG)):
        raise Error(
            f"{wish.signal} already has a handler, perhaps another profiler's: stop that one, "
            "or choose another signal, as with signal='SIGURG'"
        )
    plan = Plan(wish, max(_EVENTS_A_SECOND[wish.event] // wish.hz, _MIN_PERIOD), signal)
    if not is_ours:
        notice = f"{wish.signal} was taken over, so sampling went on with SIGURG"
        plan = plan._replace(signal=(signal := SIGURG), notices=(notice,))
    if wish.kernel:
        refusal = perf_refusal(wish.event, kernel=True)
        if not refusal:
            return plan._replace(perf_signal=_harmless_signal(signal), kernel=True)
        plan = _noting(plan, "kernel", f"there are no kernel frames: {refusal}")
    if not wish.perf:
        return plan
    refusal = perf_refusal(wish.event, kernel=False)
    if not refusal:
        in_software = wish.event in ("cpu", "page-faults")
        return plan._replace(perf_signal=signal if in_software else _harmless_signal(signal))
    if wish.event != "cpu":
        raise UnsupportedError(f"cannot sample {wish.event}: {refusal}")
    if wish.kernel:
        return plan
    limit = f"timers sample at up to {tick_hz()} Hz instead"
    return _noting(plan, "perf", f"perf events are not available, so {limit}: {refusal}")


def _harmless_signal(usual: int) -> int:
    """An event that fires inside execve signals the new program, and SIGURG does not kill it."""
    return int(SIGURG) if lib.sp_claim_signal(SIGURG) else usual


def _noting(plan: Plan, topic: str, notice: str) -> Plan:
    warn_once(topic, notice)
    return plan._replace(notices=(*plan.notices, notice))


def perf_refusal(event: str, *, kernel: bool) -> str | None:
    """Why the kernel will not sample this event, if it will not."""
    config = ffi.new("struct sp_config *", {"event": EVENTS.index(event), "kernel": kernel})
    if lib.sp_kernel().is_gvisor:
        return "gVisor has no perf events"
    code = lib.sp_try_perf(config)
    if code == 0:
        return None
    if code in (errno.ENOENT, errno.EOPNOTSUPP, errno.ENODEV) and event != "cpu":
        return "this machine has no such counter (virtual machines often have none)"
    if code in (errno.EACCES, errno.EPERM):
        needs = "CAP_PERFMON or perf_event_paranoid <= 1" if kernel else "perf_event_paranoid <= 2"
        return f"permission denied (it needs {needs}, and a seccomp filter that allows it)"
    if code == errno.EINVAL:
        return "the kernel refused the event (it needs Linux 5.13)"
    return f"perf_event_open failed ({os.strerror(code)})"
