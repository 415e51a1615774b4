"""`selfprof run`: becomes the real interpreter, whose start-up hook turns the profiler on."""

import argparse
import os
import tempfile

from selfprof._cli.flags import add_option_flags, given_options
from selfprof._record.support import require_extension
from selfprof._support.errors import Error
from selfprof._support.options import resolve


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "selfprof run [options] (script | -m module | -c code | command) [arguments]"
    parser.epilog = (
        "The command must be Python, as `gunicorn` or `python -O app.py` are; for any other, use "
        "`selfprof record`. --children and --pools are on by default, and so is --dwarf, except in "
        "workers and for a directory or URL. The report goes to standard error."
    )
    add_option_flags(parser)
    parser.add_argument("-q", "--quiet", action="store_true", help="show no report at the end")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module")
    parser.add_argument("-c", dest="code", nargs=argparse.REMAINDER, help="run a string of code")


def main(arguments: argparse.Namespace) -> int:
    given = given_options(arguments)
    resolve(given)
    if arguments.program in ([], ["-m"], ["-c"]):
        raise Error("nothing to run: give a script, a command, or -m and a module")
    require_extension()
    from selfprof._launch import orders, program  # they need Linux

    command = program.python_command(arguments.program)
    environment = program.environment_for(
        orders.Orders(orders.RUN, given, _workers_directory(), arguments.quiet), restored=True
    )
    program.check_hook(command, environment)
    try:
        os.execve(command[0], command, environment)
    except OSError as error:
        raise Error(f"cannot run {command[0]}: {error.strerror}") from None


def _workers_directory() -> str:
    """Choose its name without making it, since most programs have no workers."""
    try:
        return os.path.join(tempfile.gettempdir(), f"selfprof-run-{os.urandom(8).hex()}")
    except OSError:  # a read-only container
        return ""
