"""`selfprof diff`: compare two profiles."""

import argparse
import sys

from selfprof._cli import download, inputs, outputs
from selfprof._cli.progress import Progress
from selfprof._formats.files import write_atomically
from selfprof._reports import diff, html, svg
from selfprof._reports.comparison import Comparison, compare
from selfprof._reports.grouped_comparison import with_groups
from selfprof._reports.terminal import UNLIMITED, Page, Span
from selfprof._support.errors import OptionError

_SUFFIXES = (".html", ".svg", ".txt")
_REGRESSION_STATUS = 1
_MAX_LISTED = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="a profile, a directory of them or a URL")
    new = parser.add_argument(
        "new", metavar="NEW", help="the one to compare with it; OLD again if labels tell them apart"
    )
    new.required = False  # with nargs="?", no flag could stand between the two
    outputs.add_output_flags(parser, _SUFFIXES)
    inputs.add_limit_flag(parser)
    parser.add_argument(
        "--threshold",
        metavar="PERCENT",
        type=lambda word: inputs.number(word.removesuffix("%"), 0, 1_000_000),
        help="exit with status 1 if the total or any function grew beyond noise, "
        "and by more than this share of the old total",
    )
    parser.add_argument(
        "--normalize",
        action="store_true",
        help="scale OLD to the total of NEW, for profiles of unequal amounts of work",
    )
    parser.add_argument(
        "--group-by",
        metavar="KEY",
        help="compare each value of a label; for endpoint or task, by the cost of one request",
    )
    for side in "old", "new":
        parser.add_argument(
            f"--{side}-label",
            metavar="KEY=VALUE",
            action="append",
            default=[],
            type=inputs.label,
            help=f"like --label, for the {side} side alone",
        )
    inputs.add_style_flags(parser)
    inputs.add_filter_flags(parser)
    inputs.add_spool_flags(parser)


def main(arguments: argparse.Namespace) -> int:
    if arguments.new is None and not (arguments.old_label and arguments.new_label):
        raise OptionError("diff takes two profiles, or one with --old-label and --new-label")
    paths = (arguments.old, arguments.old if arguments.new is None else arguments.new)
    suffix = outputs.output_suffix(arguments.output, _SUFFIXES, paths)
    with Progress("reading") as progress:
        comparison = _compare(paths, arguments, progress)
        regressions = []
        if arguments.threshold is not None:
            for side in comparison.old, comparison.new:
                if not side.stacks:  # or a broken benchmark would pass for ever
                    raise OptionError(f"{side.name} has no samples to hold against the threshold")
            regressions = diff.regressions(comparison, arguments.threshold)

        def fill(page: Page) -> Page:
            diff.add_report(page, comparison, arguments.limit, source=arguments.source)
            if arguments.threshold is not None:
                _add_verdict(page, regressions, arguments.threshold)
            return page

        if suffix == ".txt":
            write_atomically(arguments.output, f"{fill(Page(UNLIMITED, color=False))}\n".encode())
        elif suffix == ".svg":
            write_atomically(arguments.output, svg.encode_comparison(comparison))
        elif suffix == ".html":
            content = html.encode_comparison(comparison, source=arguments.source)
            write_atomically(arguments.output, content)
        page = fill(Page.suiting(sys.stdout))
    page.write(sys.stdout)
    return _REGRESSION_STATUS if regressions else 0


def _compare(
    paths: tuple[str, str], arguments: argparse.Namespace, progress: Progress
) -> Comparison:
    key, names, sides, whole = arguments.group_by, [], [], None
    for path, labels in zip(paths, (arguments.old_label, arguments.new_label), strict=True):
        if whole is None or arguments.new is not None:
            whole = inputs.read_whole([path], arguments, progress)
        data = inputs.grouped(inputs.filtered(whole, arguments, labels), [key] if key else [])
        if labels and len(data.samples) < len(whole.samples):
            # Nothing tells for how much of the whole's duration these labels were in use.
            data = data._replace(duration_ns=0, elapsed_ns=0)
        sides.append(inputs.with_parked_if_wanted(data, arguments))
        names.append(" ".join([download.without_secrets(path), *map("=".join, labels)]))
    progress.say("comparing")
    normalize, style = arguments.normalize, inputs.style_of(arguments)
    found = compare(*sides, normalize=normalize, names=(names[0], names[1]), style=style)
    return with_groups(found, key, by_request=not normalize) if key else found


def _add_verdict(page: Page, regressions: list[str], threshold: float) -> None:
    page.line()
    if not regressions:
        page.paragraph(f"Nothing grew beyond noise and the threshold of {threshold:g}%.", "better")
        return
    page.line(Span(f"Over the threshold of {threshold:g}%:", "worse"))
    for regression in regressions[:_MAX_LISTED]:
        page.flow([Span(f"  {regression}")])
    if more := regressions[_MAX_LISTED:]:
        page.line(Span(f"  … {len(more):,} more", "dim"))
