"""Resident memory, and how much of it the heap's samples explain."""

from collections.abc import Iterable
from typing import NamedTuple

from selfprof._model.profile import MEMORY_TYPES, ProcessMemory, ProfileData
from selfprof._reports.words import amount, listed, percent

_NOTICED_BYTES, _NOTICED_SHARE = 32 << 20, 0.25
_CURVE_POINTS = 240
_HELD_NS = 2 * 10**9  # processes are not read at the same moments

_EXCESS = "counted above but not resident: untouched, freed or overestimated"
_ADVICE = {
    "pyarrow": "Set ARROW_DEFAULT_MEMORY_POOL=system to make pyarrow's memory show",
}


class Account(NamedTuple):
    """Bytes at one moment. Of several processes, the sum of theirs."""

    resident: int
    live: int  # an estimate
    earlier: int  # resident when sampling began
    in_files: int

    @property
    def unexplained(self) -> int:
        """Negative if more was allocated than is resident."""
        return self.resident - self.live - self.earlier - self.in_files


class Point(NamedTuple):
    seconds: float
    resident: int
    live: int
    peak_live: int  # since the point before


def size(value: float) -> str:
    return amount(value, "bytes")


def has_heap(data: ProfileData) -> bool:
    """Whether it has memory as selfprof samples it. Another program's has no peak."""
    return all(it in data.value_types for it in MEMORY_TYPES)


def peak_fact(data: ProfileData) -> list[str]:
    peaks = [it.peak_resident for it in data.memory if it.peak_resident > 0]
    if len(peaks) < 2:
        return [f"peak resident {size(it)}" for it in peaks]
    return [f"peak resident {size(max(peaks))} (the largest of {len(peaks):,} processes)"]


def accounts(data: ProfileData) -> tuple[Account, Account] | None:
    """Returns the account of resident memory at the end, and the one at the peak."""
    known = [it for it in data.memory if it.last.resident > 0]
    if not known or not has_heap(data):
        return None
    return _sum(map(_at_end, known)), _sum(map(_at_peak, known))


def _sum(found: Iterable[Account]) -> Account:
    return Account._make(map(sum, zip(*found, strict=True)))


def _at_end(process: ProcessMemory) -> Account:
    last = process.last
    return Account(last.resident, last.live, process.resident_at_start, last.in_files)


def _at_peak(process: ProcessMemory) -> Account:
    """The kernel's peak is of the process's whole life, so it counts only if it rose meanwhile."""
    highest = max(process.readings, key=lambda it: it.resident)
    has_risen = process.last.peak_resident > process.readings[0].peak_resident
    resident = process.peak_resident if has_risen else highest.resident
    return Account(resident, process.peak_live, process.resident_at_start, highest.in_files)


def account_rows(end: Account, peak: Account) -> list[tuple[str, str, str]]:
    rows = [
        (end.resident, peak.resident, "in all"),
        (end.live, peak.live, "live, as the samples estimate it"),
        (end.earlier, peak.earlier, "there when sampling began"),
        (end.in_files, peak.in_files, "mapped files and shared memory"),
    ]
    found = [(size(at_end), size(at_peak), words) for at_end, at_peak, words in rows]
    for is_excess, words in (False, "not explained"), (True, _EXCESS):
        at_end, at_peak = (
            size(it.unexplained) if (it.unexplained < 0) == is_excess else "" for it in (end, peak)
        )
        if at_end or at_peak:
            found.append((at_end, at_peak, words))
    return found


def unexplained_notices(data: ProfileData) -> list[str]:
    """What is not explained is measured. Its cause is a guess, and is worded as one."""
    found = accounts(data)
    if not found:
        return []
    for account, when in (found[1], "the peak"), (found[0], "the end"):
        if account.unexplained > max(_NOTICED_BYTES, _NOTICED_SHARE * account.resident):
            share = percent(account.unexplained, account.resident)
            fact = f"{size(account.unexplained)} ({share}) of resident memory at {when}"
            return [f"{fact} is not explained by the samples. {_likely_cause(data)}"]
    return []


def _likely_cause(data: ProfileData) -> str:
    names = sorted({name for process in data.memory for name in process.allocators})
    if not names:
        return (
            "It may be freed memory that an allocator keeps, fragmentation, threads' stacks,"
            " direct mmap, or a library's own allocator"
        )
    advice = [_ADVICE[it] for it in names if it in _ADVICE] or [
        "To find the lines, watch resident memory around calls of it"
    ]
    cause = f"The likely cause is the allocator that comes with {listed(names, 4)}"
    return ". ".join([f"{cause}, which cannot be sampled", *advice])


def curve(data: ProfileData) -> list[Point]:
    """Over time, with the processes added up. Seconds count from the profile's start."""
    times = sorted({it.time_ns for process in data.memory for it in process.readings})
    if len(times) < 2:
        return []
    times = times[::-1][:: -(-len(times) // _CURVE_POINTS)][::-1]
    sums = [[0, 0, 0] for _ in times]
    for process in data.memory:
        waiting, last = sorted(process.readings, reverse=True), None
        for time_ns, point in zip(times, sums, strict=True):
            peak = 0
            while waiting and waiting[-1].time_ns <= time_ns:
                last = waiting.pop()
                peak = max(peak, last.peak_live)
            if last and (waiting or peak or time_ns - last.time_ns < _HELD_NS):
                for column, value in enumerate((last.resident, last.live, max(peak, last.live))):
                    point[column] += value
    start_ns = min(data.start_ns or times[0], times[0])
    return [Point((it - start_ns) / 1e9, *point) for it, point in zip(times, sums, strict=True)]
