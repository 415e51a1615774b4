"""The data for scripts/memory.js. It covers the whole profile, whatever the page's filters."""

from typing import Any

from selfprof._model.profile import Frame, ProfileData
from selfprof._reports import heap, resident
from selfprof._reports.origins import Origins
from selfprof._reports.words import printable

_MAX_LINES = 200


def of_memory(data: ProfileData, origins: Origins) -> dict[str, Any] | None:
    if not resident.has_heap(data):
        return None

    def named(frame: Frame) -> dict[str, str]:
        place = f"{frame.filename.rpartition('/')[2]}:{frame.line}" if frame.line else ""
        return {"name": printable(frame.name), "place": printable(place), "origin": origins(frame)}

    lines, accounts = heap.heap_lines(data, origins), resident.accounts(data)
    growth = {it.frame: it.per_minute for it in heap.growing_lines(data, origins, lines)}
    lines.sort(key=lambda it: it.frame not in growth)
    return {
        "curve": resident.curve(data),
        "account": resident.account_rows(*accounts) if accounts else [],
        "lines": [
            {
                **named(it.frame),
                "sizes": it.sizes,
                "error": it.live_error,
                "types": it.types,
                "perMinute": growth.get(it.frame, 0),
            }
            for it in lines[:_MAX_LINES]
        ],
    }
