"""A dump as text. Threads or tasks that are in the same state and place share one stack."""

from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import groupby

from selfprof._model.dump import Activity, Dump
from selfprof._model.label_keys import OF_REQUESTS
from selfprof._model.profile import Frame, Location, ProfileData
from selfprof._reports.folding import is_runtime
from selfprof._reports.origins import Origins
from selfprof._reports.style import DEFAULT
from selfprof._reports.words import amount, counted, listed, printable
from selfprof._support.pacing import breathe

_MAX_NAMED = 20  # in a group of tasks or requests; the younger ones are counted
_FEWEST_FOLDED = 3  # frames in a run
_MAX_PACKAGES = 6


def render(dump: Dump) -> str:
    return "".join(printable(line) + "\n" for line in _lines(dump))


def _lines(dump: Dump) -> Iterator[str]:
    counts = Counter[str](it.kind for it in dump.activities)
    totals = ", ".join(counted(counts[it], it) for it in ("thread", "task") if counts[it])
    moment = datetime.fromtimestamp(dump.time_ns // 10**9, UTC)
    yield f"Process {dump.pid} ({dump.command}) at {moment:%Y-%m-%d %H:%M:%S} UTC: {totals}"
    if last := next((it for it in dump.activities if it.held_gil), None):
        yield f"The GIL is changing hands. It was held by {_name(last)}."
    elif dump.has_gil:
        holder = next((it for it in dump.activities if it.holds_gil), None)
        yield f"The GIL is held by {_name(holder) if holder else 'none of these threads'}."
    yield from (f"Note: {it}" for it in dump.notices)
    groups: dict[object, list[Activity]] = {}
    for it in sorted(dump.activities, key=_urgency):
        breathe()
        place = tuple(map(_frame, it.frames))
        key = it.kind, it.state, it.holds_gil, it.lacks_native_frames, place
        groups.setdefault(key, []).append(it)
    frames = {frame for group in groups.values() for frame in group[0].frames}
    origins = Origins(DEFAULT, ProfileData((), [Location((it,)) for it in frames], []))
    for group in groups.values():
        yield ""
        yield from _group(group, origins)


def _urgency(it: Activity) -> tuple[object, ...]:
    """The GIL's holder comes first, then the oldest request."""
    age = -1 if it.age_ns is None or it.request_has_ended else it.age_ns
    return not it.holds_gil, it.kind == "request", -age, it.kind != "thread", it.tid, it.name


def _group(group: list[Activity], origins: Origins) -> Iterator[str]:
    first = group[0]
    gil = ", holding the GIL" * first.holds_gil
    yield f"{counted(len(group), first.kind)}, {first.state}{gil}"
    named = len(group) if first.kind == "thread" else _MAX_NAMED
    for it in group[:named]:
        yield "  " + "  ".join(filter(None, (_name(it), _request(it), _labels(it))))
    for route, count in Counter(map(_route, group[named:])).most_common():
        yield f"  and {count:,} more  {route}".rstrip()
    if first.lacks_native_frames:
        yield "    (native frames could not be read)"
    if first.kind == "task" and first.state == "running":
        yield "    (its frames are on its thread's stack)"
    yield from (f"    {it}" for it in _stack(first, origins))


def _stack(activity: Activity, origins: Origins) -> Iterator[str]:
    """Fold what surrounds the user's code, but no library that it calls: a hang may be there."""
    frames = activity.frames
    own = next((at for at, it in enumerate(frames) if origins(it) == "user"), None)
    if own is None:
        yield from map(_frame, frames)
        return
    for is_inside, found in groupby(frames[:own], is_runtime):
        run = list(found)
        if is_inside and activity.state == "blocked" and len(run) >= _FEWEST_FOLDED:
            yield f"... {len(run) - 1} C frames, down to {_frame(run[0])}"
            del run[:-1]
        yield from map(_frame, run)
    for is_caller, found in groupby(
        frames[own:], lambda it: origins(it) == "library" or is_runtime(it)
    ):
        run = list(found)
        if is_caller and len(run) > _FEWEST_FOLDED:
            names = (it.name.partition(".")[0] if it.kind == "python" else "C" for it in run[1:])
            packages = listed(list(dict.fromkeys(names)), _MAX_PACKAGES)
            yield _frame(run[0])
            yield f"... {len(run) - 1:,} frames of {packages}"
        else:
            yield from map(_frame, run)


def _name(it: Activity) -> str:
    if not it.tid:
        return it.name
    return f"{it.name} ({'on ' * (it.kind == 'task')}thread {it.tid})"


def _route(it: Activity) -> str:
    if it.age_ns is None:
        return ""
    labels = dict(it.labels)
    return next((str(labels[key]) for key in OF_REQUESTS if key in labels), "[route not known]")


def _request(it: Activity) -> str:
    if it.age_ns is None:
        return ""
    age = amount(it.age_ns, "nanoseconds")
    if it.request_has_ended:
        return f"{_route(it)}, which began {age} ago and has ended"
    return f"{_route(it)} for {age}"


def _labels(it: Activity) -> str:
    route = _route(it)
    return " ".join(
        f"{key}={value}" for key, value in it.labels if key not in OF_REQUESTS or value != route
    )


def _frame(frame: Frame) -> str:
    if frame.filename:
        return f"{frame.name}  {frame.filename}" + f":{frame.line}" * bool(frame.line)
    library = frame.library.rpartition("/")[2]
    return f"{frame.name}  [{library}]" if library and library not in frame.name else frame.name
