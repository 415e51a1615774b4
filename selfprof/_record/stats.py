"""What `selfprof.stats()` reports."""

from typing import Any

from selfprof._native._core import lib
from selfprof._record.plan import Plan

_UNWIND_STOPS = ("root", "depth", "no_module", "no_info", "bad_info", "bad_read", "no_progress")


class Statistics:
    """Since the sampler last started."""

    def __init__(self) -> None:
        self.plan: Plan | None = None
        self.notices: tuple[str, ...] = ()
        self._failures = 0
        self._last_failure: str | None = None

    def count_failure(self, message: str) -> None:
        self._failures += 1
        self._last_failure = message

    def summary(self, *, running: bool) -> dict[str, Any]:
        plan = self.plan
        if plan is None:
            return {"running": False}
        counters = lib.sp_counters()
        cpu_ns = counters.total_weight if plan.wish.event == "cpu" else 0
        accounted = counters.sampled_weight + counters.own_weight + counters.lost_weight
        return {
            "running": running,
            "clock": "perf" if plan.perf_signal else "timer",
            "mode": "wall" if plan.wish.wall else "cpu",
            "event": plan.wish.event,
            "hz": plan.wish.hz,
            "hz_reached": round(counters.samples * 1e9 / cpu_ns, 1) if cpu_ns else 0.0,
            "samples": counters.samples,
            "cpu_ns": cpu_ns,
            "lost_ns": counters.lost_weight if cpu_ns else 0,
            "unsampled_ns": max(cpu_ns - accounted, 0),
            "scaled_down_ns": max(accounted - cpu_ns, 0) if cpu_ns else 0,
            "handler_ns": counters.handler_ns,
            "lost": {
                "ring_full": counters.lost_ring_full,
                "backlog_full": counters.lost_backlog_full,
                "no_work_area": counters.lost_no_scratch,
                "small_stack": counters.lost_small_stack,
            },
            "backed_off": counters.backed_off,
            "unwind_stops": dict(zip(_UNWIND_STOPS, counters.unwind_stops, strict=True)),
            "partial_python_stacks": counters.partial_python_stacks,
            "truncated_python_stacks": counters.truncated_stacks,
            "threads": {
                "armed": counters.threads_armed,
                "unarmed": counters.threads_unarmed,
                "without_perf": counters.threads_without_perf,
            },
            **({"memory": _memory(counters)} if plan.wish.memory else {}),
            "failures": self._failures,
            "last_failure": self._last_failure,
            "notices": list(self.notices),
        }


def _memory(counters: Any) -> dict[str, int]:
    return {
        "samples": counters.heap_samples,
        "lost_bytes": counters.heap_lost_bytes,
        "untracked_bytes": counters.heap_untracked_bytes,
        "unhooked_libraries": counters.heap_unhooked_libraries,
    }
