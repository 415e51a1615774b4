"""`selfprof top`: the last seconds of a spool, kept up to date."""

import argparse
import os
import sys
import threading
import time
from collections.abc import Iterator

from selfprof._cli import inputs
from selfprof._cli.flags import given_options
from selfprof._formats.spool import reader
from selfprof._model import operations
from selfprof._model.profile import ProfileData
from selfprof._reports import terminal, text
from selfprof._reports.terminal import Page, Span
from selfprof._reports.view import view_of
from selfprof._support.errors import FormatError
from selfprof._support.options import resolve
from selfprof._symbols.symbolizer import Symbolizer

_POLL_SECONDS = 0.2
_STALE_SECONDS = 5
_TABLE_OVERHEAD = 4  # the gap, the headings, the count of the rest and the cursor's line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("spool", metavar="SPOOL", help="the .spool that a program is writing")
    parser.add_argument(
        "--window",
        metavar="SECONDS",
        type=lambda word: inputs.number(word, 1, 3600),
        default=10,
        help="how far back to look (default: %(default)s)",
    )
    parser.add_argument(
        "--once", action="store_true", help="print one table and exit, as in a pipe"
    )
    inputs.add_style_flags(parser)
    inputs.add_filter_flags(parser)
    inputs.add_spool_flags(parser, time_range=False)


def main(arguments: argparse.Namespace) -> int:
    is_live = not arguments.once and os.name == "posix" and terminal.is_capable(sys.stdout)
    # A program that has just been started may not have made its spool yet.
    is_awaited = is_live and not os.path.exists(arguments.spool)
    if not is_awaited and not reader.is_spool(arguments.spool):
        os.stat(arguments.spool)  # has the better message, if there is no such file
        raise FormatError(
            f"{arguments.spool} is not a spool; `selfprof run -o NAME.spool` writes one"
        )
    recent = _Recent(arguments)
    if is_live:
        _watch(recent, arguments)
        return 0
    recent.read(follow=False)
    page = Page.suiting(sys.stdout)
    page.flow([Span(words, "warning") for words in recent.state()])
    data = _shown(recent.parts, arguments)
    text.add_header(page, data)
    text.add_functions(page, view_of(data, inputs.style_of(arguments)), text.TOP_FUNCTIONS)
    page.write(sys.stdout)
    return 0


class _Recent:
    """The recordings that end within the window. One thread reads while another draws."""

    def __init__(self, arguments: argparse.Namespace) -> None:
        self._path, self._seconds = arguments.spool, arguments.window
        self._symbolizer = Symbolizer(resolve(given_options(arguments)), offline=True)
        self.parts: tuple[ProfileData, ...] = ()  # replaced whole
        self.error: Exception | None = None

    def read(self, *, follow: bool) -> None:
        for recording in reader.read(self._path, follow=follow, since=-self._seconds):
            data = operations.aggregate(self._symbolizer.symbolize(recording))
            self.parts = (*self._still_wanted(data), data)

    def follow(self) -> None:
        while not os.path.exists(self._path):
            time.sleep(_POLL_SECONDS)
        try:
            self.read(follow=True)
        except Exception as error:  # the drawing thread raises it, once the terminal is restored
            self.error = error

    def _still_wanted(self, newest: ProfileData) -> Iterator[ProfileData]:
        oldest_ns = _end_ns(newest) - round(self._seconds * 1e9)
        for part in self.parts:
            # The types differ if the program started again in another mode.
            if _end_ns(part) > oldest_ns and part.value_types == newest.value_types:
                yield part

    def state(self) -> list[str]:
        end_ns = max(map(_end_ns, self.parts), default=0)
        if not end_ns:
            return [f"waiting for {'samples' if os.path.exists(self._path) else self._path}"]
        age = time.time() - end_ns / 1e9
        stale = f"nothing new for {age:,.0f} s: the program has ended, or cannot write"
        return [stale] if age > _STALE_SECONDS else []


def _end_ns(data: ProfileData) -> int:
    return data.start_ns + data.duration_ns


def _shown(parts: tuple[ProfileData, ...], arguments: argparse.Namespace) -> ProfileData:
    data = inputs.filtered(operations.merge(parts), arguments)
    return inputs.with_parked_if_wanted(data, arguments)


def _watch(recent: _Recent, arguments: argparse.Namespace) -> None:
    from selfprof._cli.screen import Screen  # needs termios

    threading.Thread(target=recent.follow, name="selfprof-top", daemon=True).start()
    by_total = paused = False
    parts: tuple[ProfileData, ...] = ()
    drawn = None
    with Screen() as screen:
        while recent.error is None:
            parts = parts if paused else recent.parts
            page = Page.suiting(sys.stdout)
            state = ["paused"] if paused else recent.state()
            wanted = (parts, by_total, state, page.width, screen.height, screen.visits)
            if wanted != drawn:
                drawn = wanted
                keys = ("q quit", f"s sort by {'self' if by_total else 'total'}", "space pause")
                page.flow([Span(it, "dim") for it in keys] + [Span(it, "warning") for it in state])
                if parts:
                    data = _shown(parts, arguments)
                    text.add_header(page, data)
                    rows = max(screen.height - len(page.lines) - _TABLE_OVERHEAD, 1)
                    view = view_of(data, inputs.style_of(arguments))
                    text.add_functions(page, view, rows, by_total=by_total)
                screen.draw(page.lines)
            key = screen.key(_POLL_SECONDS)
            if key in ("q", "Q"):
                return
            by_total ^= key == "s"
            paused ^= key == " "
        raise recent.error
