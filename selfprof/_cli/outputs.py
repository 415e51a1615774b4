"""The `-o` of `report` and `diff`."""

import argparse
import os
from collections.abc import Iterable, Sequence

from selfprof._formats.suffixes import suffix_of
from selfprof._support.errors import OptionError


def add_output_flags(parser: argparse.ArgumentParser, suffixes: Sequence[str]) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", help=f"write {', '.join(suffixes)}")
    parser.add_argument(
        "--no-source",
        dest="source",
        action="store_false",
        help="keep source code out of the report",
    )


def output_suffix(output: str | None, suffixes: Sequence[str], inputs: Iterable[str]) -> str | None:
    """Checked before any reading, which can take long."""
    if output is None:
        return None
    if not output.lower().endswith(tuple(suffixes)):
        raise OptionError(f"cannot write {output}: the name must end in {', '.join(suffixes)}")
    if not os.path.isdir(os.path.dirname(output) or "."):
        raise OptionError(f"cannot write {output}: there is no such directory")
    if os.path.isfile(output) and any(
        os.path.exists(path) and os.path.samefile(path, output) for path in inputs
    ):
        raise OptionError(f"cannot write {output}: it is also an input")
    return suffix_of(output)
