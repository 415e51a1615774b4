"""The report for a terminal or a .txt file: a header, the top functions and a call tree."""

import sys
from typing import TextIO

from selfprof._formats.reporting import gil, terminal
from selfprof._formats.reporting.outline import outline
from selfprof._formats.reporting.summary import shares, summarize
from selfprof._formats.reporting.terminal import Page, Row, Span
from selfprof._formats.reporting.view import View, costs, view_of
from selfprof._formats.reporting.words import amount, counted, percent
from selfprof._model.profile import WALL, ProfileData

TOP_FUNCTIONS = 15
_TREE_LINES = 40
_GIL_ROWS = 8
_MIN_GIL_SHARE = 0.001


def render(
    data: ProfileData, *, width: int | None = None, color: bool = False, limit: int = TOP_FUNCTIONS
) -> str:
    """The report, without a final newline. With no `width` it is made to suit standard output.

    The table has `limit` functions, or all of them if that is 0.
    """
    page = Page(terminal.width_of(sys.stdout) if width is None else width, color)
    view = view_of(data)
    add_header(page, data)
    add_functions(page, view, limit)
    _add_tree(page, view)
    _add_gil(page, data, view.total)
    return terminal.encodable(str(page), sys.stdout) if width is None else str(page)


def show(data: ProfileData, stream: TextIO, *, limit: int = TOP_FUNCTIONS) -> None:
    """Write the report in the width, colours and encoding that suit `stream`."""
    width, color = terminal.width_of(stream), terminal.wants_color(stream)
    report = render(data, width=width, color=color, limit=limit)
    stream.write(terminal.encodable(report, stream) + "\n")


def encode(data: ProfileData, *, limit: int = TOP_FUNCTIONS) -> bytes:
    return (render(data, width=terminal.UNLIMITED, limit=limit) + "\n").encode()


def add_header(page: Page, data: ProfileData) -> None:
    summary = summarize(data)
    page.flow([Span(summary.title, "bold"), *map(Span, summary.facts)])
    for heading, split in ("CPU", summary.cpu_split), ("Wall", summary.wall_split):
        if parts := shares(split):
            page.flow([Span(f"{heading}: {parts[0]}"), *map(Span, parts[1:])])
    if summary.parked_ns:
        page.paragraph(
            f"Left out: {amount(summary.parked_ns, WALL.unit)} of parked threads, which wait for"
            " work. `selfprof report --parked` shows them.",
            "dim",
        )
    for notice in summary.notices:
        page.paragraph(f"Note: {notice}", "warning")


def add_functions(page: Page, view: View, limit: int) -> None:
    found = costs(view.stacks)
    if not found:
        page.line()
        page.line(Span("No samples."))
        return
    if limit:  # a short table has no room for mere callers: the tree shows them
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


def _add_tree(page: Page, view: View) -> None:
    rows = []
    for line in outline(view, _TREE_LINES):
        figures = (amount(line.total, view.value_type.unit), percent(line.total, view.total))
        if line.function is None:
            name = Span(f"… {line.frames:,} frames", "dim")
            note = ", ".join(line.packages[:4]) + (", …" if line.packages[4:] else "")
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
    page.table(("Waited", "Of its time", "Thread that waited for the GIL"), _few(rows, "thread"))
    rows = [
        Row(
            (amount(it.waited_ns, WALL.unit), percent(it.waited_ns, waited_ns)),
            Span(it.function, "user"),
            f"in {', '.join(it.threads[:3])}" + (", …" if it.threads[3:] else ""),
        )
        for it in holders
    ]
    page.table(("Caused", "Of all waits", "Code that held the GIL"), _few(rows, "function"))


def _few(rows: list[Row], noun: str) -> list[Row]:
    if len(rows) <= _GIL_ROWS:
        return rows
    more = counted(len(rows) - _GIL_ROWS, f"more {noun}")
    return [*rows[:_GIL_ROWS], Row(("", ""), Span(f"… {more}", "dim"))]
