"""The part of a block that lies between two times."""

from bisect import bisect_left
from itertools import pairwise

from selfprof._formats.spool.decoder import Block
from selfprof._formats.spool.layout import TIME_UNIT_NS
from selfprof._model.profile import CPU, WALL

MAX_SPAN_NS = 10**9  # a row with more wall time is the sum of several tasks' waits


def sliced(block: Block, low: int, high: int) -> Block:
    window = block.window
    start_ns = max(low, window.start_ns)
    duration_ns = max(0, min(high, window.start_ns + window.duration_ns) - start_ns)
    system_ns = window.system_ns * duration_ns // max(1, window.duration_ns)
    is_inside = duration_ns or low <= window.start_ns < high
    window = window._replace(memory=window.memory if is_inside else None)
    times = block.times_ns()
    first, end = bisect_left(times, low), bisect_left(times, high)
    kept = {row: block.values[row] for row in range(first, end)}
    if window.value_types[-1] == WALL and low < high:
        kept |= _clipped(block, times, low, high)
    last_tick = (high - 1) // TIME_UNIT_NS
    ticks = [min(times[row] // TIME_UNIT_NS, last_tick) for row in kept]
    return block._replace(
        window=window._replace(start_ns=start_ns, duration_ns=duration_ns, system_ns=system_ns),
        stacks=[block.stacks[row] for row in kept],
        labels=[block.labels[row] for row in kept],
        values=list(kept.values()),
        first_time=0,
        time_steps=[after - before for before, after in pairwise([0, *ticks])],
        heap=block.heap if is_inside else None,
    )


def _clipped(block: Block, times: list[int], low: int, high: int) -> dict[int, tuple[int, ...]]:
    """The values of the rows that cross either time.

    A row covers the span of its wall time, which ends at its time. That was rounded down to a
    tick, and the doubt counts against the row. Its counts stay where it ends.
    """
    is_time = [it in (CPU, WALL) for it in block.window.value_types]
    found = {}
    for row in range(bisect_left(times, low), bisect_left(times, high + MAX_SPAN_NS)):
        end, values = times[row], block.values[row]
        span = min(values[-1], MAX_SPAN_NS)
        inside = min(span, end - low, high - (end + TIME_UNIT_NS - span), high - low)
        if span > 0 and inside < span and (inside > 0 or end < high):
            found[row] = tuple(
                value * max(inside, 0) // span if shrinks else value * (end < high)
                for value, shrinks in zip(values, is_time, strict=True)
            )
    return found
