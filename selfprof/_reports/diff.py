"""What changed between two profiles, as text."""

from selfprof._reports.causes import line_changes, mere_callers
from selfprof._reports.comparison import Change, Comparison, Group, relative
from selfprof._reports.origins import Origins
from selfprof._reports.summary import comparison_notices, summarize
from selfprof._reports.terminal import Page, Row, Span, at_most
from selfprof._reports.text import line_rows
from selfprof._reports.view import Function
from selfprof._reports.words import amount

_WITHIN_NOISE = "~"


def add_report(page: Page, comparison: Comparison, limit: int, *, source: bool = True) -> None:
    """Tables have `limit` rows, or all if that is 0."""
    for name, side in ("Old", comparison.old), ("New", comparison.new):
        summary = summarize(side.data)
        first, *rest = filter(None, (side.name, summary.title, *summary.facts))
        page.flow([Span(f"{name}: {first}", "bold"), *map(Span, rest)])
    overall = comparison.overall()
    page.paragraph(
        f"Total {comparison.value_type.name}: {comparison.describe(overall)}", _style(overall)
    )
    for notice in comparison_notices(comparison):
        page.paragraph(f"Note: {notice}", "warning")
    if comparison.groups:
        headings, rows = group_table(comparison)
        page.table(headings, at_most(rows, limit, "value"))
    _add_lines(page, comparison, limit, source)
    roots = f"[{comparison.key}=", f"[no {comparison.key}]"  # the table above has those
    changes = [it for it in comparison.by_function() if not it.function.name.startswith(roots)]
    unit = comparison.value_type.unit
    own = [(it.function, it.own) for it in changes if it.own.old or it.own.new]
    # Nearly every caller changes a little, so this table has room only for real changes.
    callers = mere_callers(comparison, changes)
    total = [
        (it.function, it.total)
        for it in changes
        if it.total.is_real and it.total != it.own and it.function.name not in callers
    ]
    for kind, found in ("self", own), ("total", total):
        found.sort(key=lambda it: (not it[1].is_real, -abs(it[1].growth), it[0].name))
        if rows := [_row(function, change, unit) for function, change in found]:
            headings = [f"Old {kind}", f"New {kind}", "Change", "%", "", "Function"]
            page.table(headings, at_most(rows, limit, "function"))
    shown = [it for _, it in own[: limit or None]] + [it.change for it in comparison.groups]
    if not all(it.is_real for it in shown):
        page.line()
        page.paragraph(f"{_WITHIN_NOISE} marks a change that is within sampling noise.", "dim")


def _add_lines(page: Page, comparison: Comparison, limit: int, source: bool) -> None:
    """Only the lines that changed beyond noise are shown."""
    found = [it for it in line_changes(comparison) if it.change.is_real]
    if not found:
        return
    old, new = comparison.old.data, comparison.new.data
    origins, unit = Origins(comparison.style, old, new), comparison.value_type.unit
    make = line_rows([it.frame for it in found], origins, new.start_ns if source else None)
    rows = [
        make(_figures(change, unit)[:-1], frame, callee and f"mostly in {callee}")._replace(
            figure_style=_style(change)
        )
        for frame, callee, change in found
    ]
    headings = ["Old cost", "New cost", "Change", "%", "Your lines, with the code they call"]
    page.table(headings, at_most(rows, limit, "line"), keep_notes=True)


def group_table(comparison: Comparison) -> tuple[list[str], list[Row]]:
    """The headings and the rows."""
    headings = ["Old total", "New total", "Change", "%", ""]
    if comparison.groups[0].counts:
        headings = ["Old each", "New each", "Change", "%", "", "Old count", "New count"]
    rows = [_group_row(it, comparison.value_type.unit) for it in comparison.groups]
    return [*headings, comparison.key], rows


def _group_row(group: Group, unit: str) -> Row:
    name, change, counts = group
    figures = _figures(change, unit)
    if counts:
        sides = zip(figures, change[:2], counts, strict=False)
        old, new = (text if each else "no sample" * (count > 0) for text, each, count in sides)
        if all(counts):  # without a sample on one side it has no ratio, but is neither new nor gone
            rest = figures[2], figures[3] if change.old and change.new else "", figures[4]
        else:
            rest = "", "gone" if counts[0] else "new", ""
        figures = (old, new, *rest, *(f"{it:,}" for it in counts))
    return Row(figures, Span(name, "" if change.is_real else "dim"), figure_style=_style(change))


def _row(function: Function, change: Change, unit: str) -> Row:
    name = Span(function.name, function.origin if change.is_real else "dim")
    return Row(_figures(change, unit), name, function.place, figure_style=_style(change))


def _figures(change: Change, unit: str) -> tuple[str, ...]:
    return (
        amount(change.old, unit),
        amount(change.new, unit),
        "+" * (change.growth > 0) + amount(change.growth, unit),
        relative(change),
        "" if change.is_real else _WITHIN_NOISE,
    )


def _style(change: Change) -> str:
    if not change.is_real:
        return "dim"
    return "worse" if change.growth > 0 else "better"


def regressions(comparison: Comparison, threshold_percent: float) -> list[str]:
    """In words, whatever grew by more than noise and by more than that share of the old total.

    A new function's total time does not count, or renaming a caller would be a regression.
    """
    overall = comparison.overall()
    allowed = threshold_percent / 100 * abs(overall.old)

    def too_much(change: Change) -> bool:
        return change.is_real and change.growth > allowed

    changes = comparison.by_function()
    callers = mere_callers(comparison, changes)
    found, passed_on = [], list[tuple[str, Change]]()
    for function, own, total in changes:
        if too_much(own):
            found.append((f"{function.name}, self", own))
        elif total.old and too_much(total):
            chosen = passed_on if function.name in callers else found
            chosen.append((f"{function.name}, total", total))
    found = found or passed_on  # many small changes may add up only in a caller
    # The cause grew as much as its callers, and from less.
    found.sort(key=lambda it: (it[1].old / it[1].new if it[1].new else 0, it[0]))
    if too_much(overall):
        found.insert(0, ("all together", overall))
    return [f"{name}: {comparison.describe(change)}" for name, change in found]
