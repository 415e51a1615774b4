"""The Firefox Profiler's "processed" format, which has weights and source lines.

Its tables are objects of columns. The viewer upgrades old versions, so this one can stand.
"""

import json
from collections.abc import Iterable, Sequence
from itertools import accumulate, chain
from typing import Any

from selfprof._formats.tracks import Track, is_timed, tracks
from selfprof._model.profile import CPU, Frame, Kind, ProfileData
from selfprof._support.memo import Memo, numbering
from selfprof._support.pacing import breathe

_PROCESSED_VERSION = 60
_GECKO_VERSION = 33

# The viewer takes the first grey one for its default.
_CATEGORIES: dict[Kind, tuple[str, str]] = {
    "marker": ("Other", "grey"),
    "python": ("Python", "yellow"),
    "native": ("Native", "blue"),
    "kernel": ("Kernel", "orange"),
}
_LIBRARY_RESOURCE = 1
_UNTIMED = "this profile has no sample times, so the timeline shows stacks end to end"


def encode(data: ProfileData) -> bytes:
    tables, timed = _Tables(data), is_timed(data)
    in_time = data.period_type.unit == "nanoseconds" and data.period > 0
    interval_ms = data.period / 1e6 if in_time else 1
    threads = [
        _thread(data, track, number, tables, timed) for number, track in enumerate(tracks(data), 1)
    ]
    notices = data.notices if timed else (*data.notices, _UNTIMED)
    notes = [{"label": "Notice", "format": "string", "value": notice} for notice in notices]
    meta = {
        "version": _GECKO_VERSION,
        "preprocessedProfileVersion": _PROCESSED_VERSION,
        "product": data.command or "selfprof",
        "importedFrom": "selfprof",
        "interval": interval_ms,
        "startTime": data.start_ns / 1e6,
        "processType": 0,
        "stackwalk": 1,
        "symbolicated": True,
        "symbolicationNotSupported": True,
        "sourceCodeIsNotOnSearchfox": True,
        "usesOnlyOneStackType": False,
        "sampleUnits": {"time": "ms", "eventDelay": "ms", "threadCPUDelta": "µs"},
        "categories": [
            {"name": name, "color": color, "subcategories": ["Other"]}
            for name, color in _CATEGORIES.values()
        ],
        "markerSchema": [],
        "extra": [{"label": "selfprof", "entries": notes}] if notes else [],
    }
    # Without these the timeline would leave out a quiet beginning or end.
    last_ms = max(max(thread["samples"]["time"], default=0) for thread in threads)
    end_ms = max(last_ms + interval_ms, data.duration_ns / 1e6 if timed else 0)
    meta.update(profilingStartTime=0, profilingEndTime=end_ms)
    document = {"meta": meta, "threads": threads, "pages": [], **tables.finish()}
    return json.dumps(document, separators=(",", ":")).encode()


def _thread(
    data: ProfileData, track: Track, number: int, tables: "_Tables", timed: bool
) -> dict[str, Any]:
    unit = data.value_types[-1].unit
    weights: list[float] = [sample.values[-1] for sample in track.samples]
    if unit == "nanoseconds":
        weights = [weight / 1e6 for weight in weights]
    if timed:
        times = [(sample.time_ns - data.start_ns) / 1e6 for sample in track.samples]
    else:
        times = [round(time, 6) for time in accumulate(weights)]
    samples = {
        "length": len(times),
        "stack": [tables.stacks[sample.stack] for sample in track.samples],
        "time": times,
        "weight": weights,
        "weightType": {"nanoseconds": "tracing-ms", "bytes": "bytes"}.get(unit, "samples"),
    }
    if CPU in data.value_types:  # draws the activity graph, which is then empty while it sleeps
        column = data.value_types.index(CPU)
        samples["threadCPUDelta"] = [sample.values[column] // 1000 for sample in track.samples]
    return {
        "name": track.thread,
        "isMainThread": track.thread == "MainThread",
        "pid": track.pid or "0",
        "tid": number,
        "processName": data.command or "process",
        "processType": "default",
        "processStartupTime": 0,
        "processShutdownTime": None,
        "registerTime": 0,
        "unregisterTime": None,
        "pausedRanges": [],
        "samples": samples,
        "markers": _table("data name startTime endTime phase category", []),
    }


class _Tables:
    """What all threads share. A stack is its caller's stack and one more frame."""

    def __init__(self, data: ProfileData) -> None:
        self._data = data
        self.stacks = Memo(self._stack)
        self._locations = Memo(self._location)
        self._nodes: Memo[tuple[int | None, int], int] = numbering()
        self._frames: Memo[tuple[int, int, int | None], int] = numbering()
        self._functions: Memo[tuple[str, bool, str, str, int], int] = numbering()

    def _stack(self, stack: tuple[int, ...]) -> int | None:
        breathe()
        node, nodes = None, self._nodes
        for frame in chain.from_iterable(map(self._locations.__getitem__, reversed(stack))):
            node = nodes[node, frame]
        return node

    def _location(self, index: int) -> list[int]:
        return [self._frame(frame) for frame in reversed(self._data.locations[index].frames)]

    def _frame(self, it: Frame) -> int:
        # Python counts as "JavaScript", so the viewer's switch for that hides native frames.
        key = (it.name, it.kind == "python", it.library, it.filename, it.first_line)
        return self._frames[self._functions[key], list(_CATEGORIES).index(it.kind), it.line or None]

    def finish(self) -> dict[str, Any]:
        strings: Memo[str, int] = numbering()
        libraries: Memo[str, int] = numbering()
        sources: Memo[str, int] = numbering()
        functions = [
            (
                strings[name],
                is_python,
                libraries[library] if library else -1,
                sources[filename] if filename else None,
                first_line or None,
            )
            for name, is_python, library, filename, first_line in self._functions
        ]
        names = [path.rpartition("/")[2] for path in libraries]
        shared = {
            "stackTable": _table("prefix frame", self._nodes),
            "frameTable": _table(
                "func category line",
                self._frames,
                address=-1,
                inlineDepth=0,
                subcategory=0,
                nativeSymbol=None,
                innerWindowID=0,
                column=None,
            ),
            "funcTable": _table(
                "name isJS resource source lineNumber",
                functions,
                relevantForJS=False,
                columnNumber=None,
            ),
            "resourceTable": _table(
                "lib name",
                enumerate(map(strings.__getitem__, names)),
                host=None,
                type=_LIBRARY_RESOURCE,
            ),
            "sources": _table("filename", [(strings[it],) for it in sources], uuid=None),
            "nativeSymbols": _table("libIndex address name functionSize", []),
        }
        libs = [
            {"name": name, "debugName": name, "path": path, "debugPath": path, "breakpadId": ""}
            for name, path in zip(names, libraries, strict=True)
        ]
        return {"libs": libs, "shared": {**shared, "stringArray": list(strings)}}


def _table(names: str, rows: Iterable[Sequence[object]], **constants: object) -> dict[str, Any]:
    rows = list(rows)
    return {
        "length": len(rows),
        **{name: [row[column] for row in rows] for column, name in enumerate(names.split())},
        **{name: [value] * len(rows) for name, value in constants.items()},
    }
