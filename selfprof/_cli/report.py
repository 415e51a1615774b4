"""`selfprof report`: show, filter, merge or convert profiles."""

import argparse
import sys

from selfprof._analysis.encoding import encoder_for
from selfprof._cli import inputs, outputs
from selfprof._cli.progress import Progress
from selfprof._formats.files import write_atomically
from selfprof._formats.suffixes import FINISHED
from selfprof._reports import html, svg, text
from selfprof._reports.terminal import UNLIMITED, Page
from selfprof._reports.words import printable

_WITH_TIMES = (".html", ".speedscope.json", ".firefox.json")
_VIEWS = (None, ".txt", ".svg", ".html")  # the others hold data, with parked threads and all


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "files",
        metavar="FILE",
        nargs="+",
        help="a pprof file, a spool, folded stacks, a directory of them or the URL of a "
        "/debug/pprof route; several are added up",
    )
    outputs.add_output_flags(parser, FINISHED)
    inputs.add_limit_flag(parser)
    parser.add_argument(
        "--group-by",
        metavar="KEY",
        action="append",
        default=[],
        help="split by a label, such as thread, endpoint or state (may be repeated)",
    )
    inputs.add_style_flags(parser)
    inputs.add_filter_flags(parser)
    inputs.add_spool_flags(parser)


def main(arguments: argparse.Namespace) -> int:
    suffix = outputs.output_suffix(arguments.output, FINISHED, arguments.files)
    page = Page(UNLIMITED, color=False) if suffix else Page.suiting(sys.stdout)
    style, source = inputs.style_of(arguments), arguments.source
    with Progress("reading") as progress:
        data = inputs.read(arguments.files, arguments, progress, timed=suffix in _WITH_TIMES)
        progress.say("making the report")
        data = inputs.grouped(data, arguments.group_by)
        if suffix in _VIEWS:
            data = inputs.with_parked_if_wanted(data, arguments)
        if suffix in (None, ".txt"):
            limit = inputs.given_limit(arguments)
            text.add_report(page, data, limit, arguments.group_by, style=style, source=source)
        if suffix == ".txt":
            write_atomically(arguments.output, f"{page}\n".encode())
        elif suffix == ".html":
            write_atomically(arguments.output, html.encode(data, style=style, source=source))
        elif suffix == ".svg":
            write_atomically(arguments.output, svg.encode(data, style))
        elif suffix:
            write_atomically(arguments.output, encoder_for(suffix)(data))
    if suffix is None:
        page.write(sys.stdout)
    elif suffix not in _VIEWS:  # most of these formats have no place for notices
        for notice in data.notices:
            print(f"selfprof: note: {printable(notice)}", file=sys.stderr)
    return 0
