"""`selfprof diff`: compare two profiles."""

import argparse
import sys

from selfprof._cli import download, inputs, outputs
from selfprof._cli.progress import Progress
from selfprof._formats.files import write_atomically
from selfprof._reports import diff, html, svg
from selfprof._reports.comparison import compare
from selfprof._reports.terminal import UNLIMITED, Page, Span
from selfprof._support.errors import OptionError

_SUFFIXES = (".html", ".svg", ".txt")
_REGRESSION_STATUS = 1
_MAX_LISTED = 10


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("old", metavar="OLD", help="a profile, a directory of them or a URL")
    parser.add_argument("new", metavar="NEW", help="the one to compare with it")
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
    inputs.add_style_flags(parser)
    inputs.add_filter_flags(parser)
    inputs.add_spool_flags(parser)


def main(arguments: argparse.Namespace) -> int:
    paths = (arguments.old, arguments.new)
    suffix = outputs.output_suffix(arguments.output, _SUFFIXES, paths)
    names = download.without_secrets(arguments.old), download.without_secrets(arguments.new)
    with Progress("reading") as progress:
        old, new = (
            inputs.with_parked_if_wanted(inputs.read([path], arguments, progress), arguments)
            for path in paths
        )
        progress.say("comparing")
        comparison = compare(
            old, new, normalize=arguments.normalize, names=names, style=inputs.style_of(arguments)
        )
        regressions = []
        if arguments.threshold is not None:
            for side in comparison.old, comparison.new:
                if not side.stacks:  # or a broken benchmark would pass for ever
                    raise OptionError(f"{side.name} has no samples to hold against the threshold")
            regressions = diff.regressions(comparison, arguments.threshold)

        def fill(page: Page) -> Page:
            diff.add_report(page, comparison, arguments.limit)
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
