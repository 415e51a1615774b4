"""The report for a terminal or a .txt file: the user's lines, the functions and a call tree."""

import sys
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from typing import TextIO

from selfprof._model import label_keys
from selfprof._model.profile import WALL, Frame, ProfileData
from selfprof._reports import gil, heap, pauses, requests, resident, terminal
from selfprof._reports.call_trees import call_trees
from selfprof._reports.folding import detail_of, fold
from selfprof._reports.lines import OwnLine, likely_application, own_lines
from selfprof._reports.origins import Origins
from selfprof._reports.outline import Line
from selfprof._reports.processes import processes
from selfprof._reports.source import Excerpt, excerpts
from selfprof._reports.style import DEFAULT, MINE_VARIABLE, Style
from selfprof._reports.summary import parked_note, shares, summarize
from selfprof._reports.terminal import Page, Row, Span, at_most
from selfprof._reports.view import View, costs, shown_samples, unfolded_view
from selfprof._reports.words import amount, columns, counted, listed, percent, printable

TOP_FUNCTIONS = 15
TOP_LINES = 10
_MIN_LINE_SHARE = 0.005
_MIN_HEAP_SHARE = 0.02
_MIN_CALLEE_SHARE = 0.1
_MAX_PLACE_CELLS = 32
_PAUSE_ROWS = 5
_GIL_ROWS = 8


def render(data: ProfileData, *, width: int | None = None, color: bool = False) -> str:
    """The report, without a final newline. With no `width` it is made to suit standard output."""
    page = Page(terminal.width_of(sys.stdout) if width is None else width, color)
    add_report(page, data)
    return terminal.encodable(str(page), sys.stdout) if width is None else str(page)


def show(data: ProfileData, stream: TextIO) -> None:
    """Write the report in the width, colours and encoding that suit `stream`."""
    page = Page.suiting(stream)
    add_report(page, data)
    page.write(stream)


def encode(data: ProfileData) -> bytes:
    return (render(data, width=terminal.UNLIMITED) + "\n").encode()


def add_report(
    page: Page,
    data: ProfileData,
    limit: int | None = None,
    keys: Sequence[str] = (),
    *,
    style: Style = DEFAULT,
    source: bool = True,
) -> None:
    """Tables have `limit` rows, or all if that is 0. Each label in `keys` gets one of its own."""
    origins, detail = Origins(style, data), detail_of(style, data)
    folded = fold(data, origins)
    detailed = folded if detail == "folded" else fold(data, origins, detail)
    view = unfolded_view(detailed, origins)
    rows = TOP_FUNCTIONS if limit is None else limit
    add_header(page, data)
    for notice in origins.notices:
        page.paragraph(f"Note: {notice}", "warning")
    counted_keys = requests.counted_keys(data)
    for key in dict.fromkeys((*keys, *counted_keys)):
        if key in counted_keys:
            requests.add_table(page, data, key, rows)
        else:
            _add_label(page, data, key, view, rows)
    start_ns, has_heap = data.start_ns if source else None, resident.has_heap(data)
    if lines := own_lines(folded, origins):
        if not (has_heap and view.value_type in heap.COLUMNS):  # the next table has those
            _add_own_lines(page, lines, view, limit, start_ns)
    elif package := likely_application(data):
        page.line()
        page.paragraph(
            "No sample is in code of yours. If your application is an installed package, name it:"
            f" `selfprof report --mine {package}`, or {MINE_VARIABLE}={package}.",
            "dim",
        )
    for kind in pauses.kinds_of(data):
        _add_pauses(page, folded, origins, kind, limit, start_ns)
    if has_heap:
        _add_memory(page, data, origins, limit, start_ns)
    if label_keys.PID not in keys:
        _add_processes(page, data, view, rows)
    add_functions(page, view, rows)
    for heading, lines_of_tree in call_trees(detailed, origins, view):
        _add_tree(page, heading, lines_of_tree, view)
    for contended in (gil.GIL, gil.LOCKS):
        _add_blame(page, data, contended)


def add_header(page: Page, data: ProfileData) -> None:
    summary = summarize(data)
    page.flow([Span(summary.title, "bold"), *map(Span, summary.facts)])
    for heading, split in ("CPU", summary.cpu_split), ("Wall", summary.wall_split):
        if parts := shares(split):
            page.flow([Span(f"{heading}: {parts[0]}"), *map(Span, parts[1:])])
    if summary.parked_ns:
        page.paragraph(parked_note(summary.parked_ns), "dim")
    for notice in summary.notices:
        page.paragraph(f"Note: {notice}", "warning")


def _add_label(page: Page, data: ProfileData, key: str, view: View, limit: int) -> None:
    sums: Counter[str] = Counter()
    for sample in shown_samples(data):
        sums[str(dict(sample.labels).get(key, f"[no {key}]"))] += sample.values[-1]
    rows = [
        Row((amount(value, view.value_type.unit), percent(value, view.total)), Span(name))
        for name, value in sums.most_common()
        if value
    ]
    page.table(("Total", "%", key), at_most(rows, limit, "value"))


def add_functions(page: Page, view: View, limit: int, *, by_total: bool = False) -> None:
    found = costs(view.stacks)
    if not found:
        page.line()
        page.line(Span("No samples."))
        return
    if by_total:
        found.sort(key=lambda cost: -abs(cost.total))
    elif limit:  # a short table has no room for mere callers: the tree shows them
        found = [cost for cost in found if cost.own] or found
    unit, rows = view.value_type.unit, []
    for cost in found[: limit or None]:
        function = view.functions[cost.function]
        figures = (
            amount(cost.own, unit),
            percent(cost.own, view.total),
            amount(cost.total, unit),
            percent(cost.total, view.total),
        )
        rows.append(Row(figures, Span(function.name, function.origin), function.place))
    if rest := found[len(rows) :]:
        own = sum(cost.own for cost in rest)
        figures = (amount(own, unit), percent(own, view.total), "", "")
        rows.append(Row(figures, Span(f"… {counted(len(rest), 'more function')}", "dim")))
    page.table(("Self", "%", "Total", "%", "Function"), rows)


def _add_own_lines(
    page: Page, lines: list[OwnLine], view: View, limit: int | None, start_ns: int | None
) -> None:
    """`start_ns` tells a file that has changed since. Without it, no source is read."""

    def figures(value: int) -> tuple[str, str]:
        return amount(value, view.value_type.unit), percent(value, view.total)

    if limit is None:
        worthy = sum(abs(it.cost) >= _MIN_LINE_SHARE * view.total for it in lines)
        limit = min(max(worthy, 1), TOP_LINES)
    shown = lines[: limit or None]
    wanted: dict[str, set[int]] = {}
    for line in shown:
        wanted.setdefault(line.frame.filename, set()).add(line.frame.line)
    sources = {} if start_ns is None else excerpts(wanted, start_ns)
    files = _short_paths(list(wanted))
    places = [printable(f"{files[it.frame.filename]}:{it.frame.line}") for it in shown]
    width = min(max(map(columns, places)), _MAX_PLACE_CELLS)
    rows = [
        _line_row(line, figures(line.cost), place + " " * (width - columns(place)), sources)
        for line, place in zip(shown, places, strict=True)
    ]
    if rest := lines[len(shown) :]:
        more = Span(f"… {counted(len(rest), 'more line')}", "dim")
        rows.append(Row(figures(sum(it.cost for it in rest)), more))
    if outside := view.total - sum(abs(it.cost) for it in lines):
        rows.append(Row(figures(outside), Span("not under any line of yours", "dim")))
    heading = "Your lines, with the library and native code they call"
    page.table(("Cost", "%", heading), rows, keep_notes=True)
    if changed := [files[path] for path, it in sources.items() if it.changed]:
        note = f"Newer than the profile, so lines may have moved: {listed(changed, 3)}"
        page.paragraph(note, "warning")


def _line_row(
    line: OwnLine, figures: Sequence[str], place: str, sources: dict[str, Excerpt]
) -> Row:
    frame, note = line.frame, line.frame.name
    if _MIN_CALLEE_SHARE <= line.callee_cost / line.cost <= 1:  # values can have both signs
        note += f" · {line.callee_cost / line.cost:.0%} in {line.callee}"
    source = sources.get(frame.filename)
    code = source.lines.get(frame.line, "").strip() if source else ""
    return Row(figures, Span(place, "user"), note, code=code)


def line_rows(frames: list[Frame], origins: Origins, start_ns: int | None) -> Callable[..., Row]:
    """Makes the row of any of these frames, with its place and source."""
    wanted: dict[str, set[int]] = {}
    for frame in frames:
        if frame.kind == "python" and frame.filename:  # a folded import has no file
            wanted.setdefault(frame.filename, set()).add(frame.line)
    sources = {} if start_ns is None else excerpts(wanted, start_ns)
    files = _short_paths(list(wanted))
    places = {
        it: printable(f"{files[it.filename]}:{it.line}")
        for it in frames
        if it.filename in files and it.kind == "python"
    }
    width = min(max(map(columns, places.values()), default=0), _MAX_PLACE_CELLS)

    def row(figures: Sequence[str], frame: Frame, note: str = "") -> Row:
        if frame not in places:
            return Row(figures, Span(frame.name, origins(frame)), note)
        source, place = sources.get(frame.filename), places[frame]
        code = source.lines.get(frame.line, "").strip() if source else ""
        name = Span(place + " " * (width - columns(place)), origins(frame))
        return Row(figures, name, " · ".join(filter(None, (frame.name, note))), code=code)

    return row


def _add_pauses(
    page: Page,
    folded: ProfileData,
    origins: Origins,
    kind: pauses.Kind,
    limit: int | None,
    start_ns: int | None,
) -> None:
    found = pauses.add_up(folded, origins, kind)
    if not found.causes:
        return
    shown = found.causes[: _PAUSE_ROWS if limit is None else limit or None]
    row = line_rows([it.place.frame for it in shown], origins, start_ns)
    time = partial(amount, unit=WALL.unit)
    rows = [row((time(it.longest_ns), time(it.total_ns)), *it.place) for it in shown]
    if rest := found.causes[len(shown) :]:
        figures = time(max(it.longest_ns for it in rest)), time(sum(it.total_ns for it in rest))
        rows.append(Row(figures, Span(f"… {counted(len(rest), 'more line')}", "dim")))
    if found.causes[1:]:
        everything = Span("of all lines together", "dim")
        rows.append(Row((time(found.longest_ns), time(found.total_ns)), everything))
    heading = f"{kind.title}: {found.number:,}"
    page.table(("Longest", "Total", heading), rows, keep_notes=True)
    page.paragraph(pauses.caveat(folded, kind), "dim")


def _add_memory(
    page: Page, data: ProfileData, origins: Origins, limit: int | None, start_ns: int | None
) -> None:
    size, lines = resident.size, heap.heap_lines(data, origins)
    if limit is None:
        limit = min(sum(it.share >= _MIN_HEAP_SHARE for it in lines), TOP_LINES) or TOP_LINES
    shown = lines[: limit or None]
    growing = heap.growing_lines(data, origins, lines)[: len(shown)]
    row = line_rows([it.frame for it in shown] + [it.frame for it in growing], origins, start_ns)
    rows = []
    for line in shown:
        live, *others = map(size, line.sizes)
        error = size(line.live_error) if line.live_error else ""
        rows.append(row((live, error, *others), line.frame, line.types))
    if rest := lines[len(shown) :]:
        live, *others = (size(sum(it)) for it in zip(*(line.sizes for line in rest), strict=True))
        rows.append(Row((live, "", *others), Span(f"… {counted(len(rest), 'more line')}", "dim")))
    if rows:
        heading = "Memory, by the line that allocated it"
        page.table(("Live", "±", "Peak", "Allocated", heading), rows, keep_notes=True)
    if rows := [row((size(it.size), size(it.per_minute)), it.frame) for it in growing]:
        page.table(("Grew", "A minute", "Lines whose live memory keeps growing"), rows)
    if accounts := resident.accounts(data):
        rows = [Row(it[:2], Span(it[2])) for it in resident.account_rows(*accounts)]
        several = f", added over {len(data.memory):,} processes" if data.memory[1:] else ""
        page.table(("At end", "At peak", f"Resident memory{several}"), rows)


def _short_paths(paths: list[str]) -> dict[str, str]:
    """Of each path, the shortest end that tells it from the others."""
    short: dict[str, str] = {}
    parts = 0
    while rest := [it for it in paths if it not in short]:
        parts += 1
        ends = {it: "/".join(it.split("/")[-parts:]) for it in rest}
        counts = Counter(ends.values())
        short |= {path: end for path, end in ends.items() if counts[end] == 1}
    return short


def _add_processes(page: Page, data: ProfileData, view: View, limit: int) -> None:
    def row(value: int, pid: str, name: Span) -> Row:
        return Row((amount(value, view.value_type.unit), percent(value, view.total), pid), name)

    found = processes(data)
    rows = [row(it.value, printable(it.pid), Span(it.name)) for it in found[: limit or None]]
    if rest := found[len(rows) :]:
        more = Span(f"… {len(rest):,} more", "dim")
        rows.append(row(sum(it.value for it in rest), "", more))
    if rows:
        page.table(("Total", "%", "PID", "Process"), rows)


def _add_tree(page: Page, heading: str, lines: list[Line], view: View) -> None:
    rows = []
    for line in lines:
        figures = (amount(line.total, view.value_type.unit), percent(line.total, view.total))
        if line.function is None:
            name = Span(f"… {line.frames:,} frames", "dim")
            note = listed(line.packages, 4)
        else:
            name = Span(line.function.name, line.function.origin)
            note = f"{line.frames:,} deep" if line.frames > 1 else ""
        rows.append(Row(figures, name, note, line.indent))
    if rows:
        page.table(("Total", "%", heading), rows)


def _add_blame(page: Page, data: ProfileData, contended: gil.Contended) -> None:
    waiters, holders = gil.blame(data, contended)
    waited_ns = sum(waiter.waited_ns for waiter in waiters)
    if not waiters:
        return
    rows = [
        Row((amount(it.waited_ns, WALL.unit), percent(it.waited_ns, it.wall_ns)), Span(it.thread))
        for it in waiters
    ]
    page.table(
        ("Waited", "Of its time", f"Thread that waited for {contended.name}"),
        at_most(rows, _GIL_ROWS, "thread"),
    )
    rows = [
        Row(
            (amount(it.waited_ns, WALL.unit), percent(it.waited_ns, waited_ns)),
            Span(it.function, "user"),
            f"in {listed(it.threads, 3)}",
        )
        for it in holders
    ]
    page.table(
        ("Caused", "Of all waits", f"Code that held {contended.name}"),
        at_most(rows, _GIL_ROWS, "function"),
    )
