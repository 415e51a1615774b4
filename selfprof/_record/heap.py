"""Memory sampling. It goes on through changes of the plan, for as long as any client wants it."""

from selfprof._native._core import ffi, lib
from selfprof._support.warnings import warn_once

FULL_DUTY_SECONDS = 30  # of CPU time; after that, memory is sampled less closely and costs less

_counters = lib.sp_counters()


class HeapSampler:
    def __init__(self) -> None:
        self._wanted: bool | None = None  # a forked child may have its parent's hooks
        self._refusal = ""

    def want(self, wanted: bool) -> None:
        if wanted == self._wanted:
            return
        self._wanted, self._refusal = wanted, ""
        if not wanted:
            lib.sp_heap_stop()
        elif (problem := lib.sp_heap_start(int(FULL_DUTY_SECONDS * 1e9))) != ffi.NULL:
            self._refusal = ffi.string(problem).decode()

    def notices(self) -> list[str]:
        if not self._wanted:
            return []
        troubles = {
            f"memory is not sampled: {self._refusal}": self._refusal,
            "Python's small objects are missing from memory: another tool has replaced "
            "Python's allocator": _counters.heap_python_unhooked,
            "some libraries could not be hooked: their allocations are missing from memory, and "
            "what they free may pass for a leak": _counters.heap_unhooked_libraries,
            "some samples of memory were lost: stats() says how many bytes they stood for": (
                _counters.heap_lost_bytes + _counters.heap_untracked_bytes
            ),
        }
        found = [notice for notice, cause in troubles.items() if cause]
        for notice in found:
            warn_once(notice, notice)
        return found
