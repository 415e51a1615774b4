"""The report for a terminal or a .txt file: a header, the top functions and a call tree."""

import sys
from collections import Counter
from collections.abc import Sequence
from typing import TextIO

from selfprof._model.profile import WALL, Frame, ProfileData
from selfprof._reports import gil, terminal
from selfprof._reports.outline import outline
from selfprof._reports.summary import parked_note, shares, summarize
from selfprof._reports.terminal import Page, Row, Span, at_most
from selfprof._reports.view import View, costs, origin_of, shown_samples, view_of
from selfprof._reports.words import amount, counted, listed, percent
from selfprof._support.memo import Memo
from selfprof._support.pacing import breathe

TOP_FUNCTIONS = 15
_TREE_LINES = 40
_OWN_LINES = 6
_MIN_LINE_SHARE = 0.01
_GIL_ROWS = 8
_MIN_GIL_SHARE = 0.001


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
    page: Page, data: ProfileData, limit: int = TOP_FUNCTIONS, label_keys: Sequence[str] = ()
) -> None:
    """Tables have `limit` rows, or all if that is 0. Each of `label_keys` gets one of its own."""
    view = view_of(data)
    add_header(page, data)
    for key in label_keys:
        _add_label(page, data, key, view, limit)
    add_functions(page, view, limit)
    _add_own_lines(page, data, view)
    _add_tree(page, view)
    _add_gil(page, data, view.total)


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


def _add_own_lines(page: Page, data: ProfileData, view: View) -> None:
    """The table of functions can be all library and native code. These lines asked for it."""

    def innermost_own(index: int) -> Frame | None:
        return next((it for it in data.locations[index].frames if origin_of(it) == "user"), None)

    own_frame = Memo(innermost_own).__getitem__
    sums: Counter[Frame] = Counter()
    for sample in shown_samples(data):
        breathe()
        if frame := next(filter(None, map(own_frame, sample.stack)), None):
            sums[frame] += sample.values[-1]
    rows = [
        Row(
            (amount(value, view.value_type.unit), percent(value, view.total)),
            Span(frame.name, "user"),
            f"{frame.filename.rpartition('/')[2]}:{frame.line}",
        )
        for frame, value in sums.most_common(_OWN_LINES)
        if frame.line and value > _MIN_LINE_SHARE * view.total
    ]
    if rows:
        page.table(("Cost", "%", "Your lines, with the library and native code they call"), rows)


def _add_tree(page: Page, view: View) -> None:
    rows = []
    for line in outline(view, _TREE_LINES):
        figures = (amount(line.total, view.value_type.unit), percent(line.total, view.total))
        if line.function is None:
            name = Span(f"… {line.frames:,} frames", "dim")
            note = listed(line.packages, 4)
        else:
            name = Span(line.function.name, line.function.origin)
            note = f"{line.frames:,} deep" if line.frames > 1 else ""
        rows.append(Row(figures, name, note, line.indent))
    if rows:
        page.table(("Total", "%", "Call tree"), rows)


def _add_gil(page: Page, data: ProfileData, wall_ns: int) -> None:
    waiters, holders = gil.blame(data)
    waited_ns = sum(waiter.waited_ns for waiter in waiters)
    if not waiters or waited_ns < _MIN_GIL_SHARE * wall_ns:
        return
    rows = [
        Row((amount(it.waited_ns, WALL.unit), percent(it.waited_ns, it.wall_ns)), Span(it.thread))
        for it in waiters
    ]
    page.table(
        ("Waited", "Of its time", "Thread that waited for the GIL"),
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
        ("Caused", "Of all waits", "Code that held the GIL"), at_most(rows, _GIL_ROWS, "function")
    )
