"""The `selfprof` command. Each subcommand is a module with `add_arguments` and `main`."""

import argparse
import os
import re
import signal
import sys
from importlib import import_module
from typing import Any, NoReturn

from selfprof._cli.flags import split_off_program
from selfprof._reports.words import printable
from selfprof._support.errors import Error

_COMMANDS = {
    "run": "become a Python program and profile it",
    "record": "profile any command and all its processes, or a running one",
    "report": "show, filter, merge or convert profiles",
    "diff": "compare two profiles",
    "top": "watch a running program through its spool",
    "dump": "show what every thread and task of a running server is doing now",
    "doctor": "say what this machine allows, and how to get the rest",
}
_LAUNCHERS = ("run", "record")
_ERROR_STATUS = 2
_BROKEN_PIPE_STATUS = 141  # as after SIGPIPE, which Windows does not define


def main(argv: list[str] | None = None) -> int:
    words = sys.argv[1:] if argv is None else argv
    parser = _Parser(prog="selfprof", description="A sampling profiler for Python and native code.")
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    program: list[str] = []
    for name, purpose in _COMMANDS.items():
        # An abbreviation that works today would break with tomorrow's flag.
        subparser = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        if words and words[0] == name:  # importing the others would slow `run` down
            import_module(f"{__name__}.{name}").add_arguments(subparser)
            if name in _LAUNCHERS:
                own, program = split_off_program(subparser, words[1:])
                words = [name, *own]
    arguments = parser.parse_args(words)
    arguments.program = program
    if not words or words[0] not in _COMMANDS:  # argparse may have passed over a "--"
        parser.print_help(sys.stderr)
        return _ERROR_STATUS
    command = import_module(f"{__name__}.{words[0]}")
    try:
        return _run_tool(command, arguments)
    except Error as error:
        return _fail(str(error))


def _run_tool(command: Any, arguments: argparse.Namespace) -> int:
    try:
        status = int(command.main(arguments))
        if sys.stdout is not None:
            sys.stdout.flush()
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:
        _discard_output()
        return _BROKEN_PIPE_STATUS
    except OSError as error:
        _discard_output()
        place = f"{error.filename}: " if error.filename else ""
        return _fail(f"{place}{error.strerror or error}")
    return status


def _discard_output() -> None:
    """Drop what stdout has buffered, or Python would try to flush it at exit and complain."""
    null = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null, 1)
    os.close(null)


def _fail(message: str) -> int:
    print(f"selfprof: {printable(message)}", file=sys.stderr)
    return _ERROR_STATUS


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """argparse quotes what it refuses, and a URL may hold a token."""
        super().error(re.sub(r"(?i)(https?://)[^\s'\"]*", r"\1...", message))


class _Version(argparse.Action):
    """Looks the version up only when it is asked for, since that is slow."""

    def __call__(self, parser: argparse.ArgumentParser, *_: Any, **__: Any) -> None:
        from importlib import metadata

        try:
            print("selfprof", metadata.version("selfprof"))
        except metadata.PackageNotFoundError:
            print("selfprof (not installed)")
        parser.exit()
