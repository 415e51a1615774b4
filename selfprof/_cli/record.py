"""`selfprof record`: stays outside a command, and makes one profile of all its processes."""

import argparse
import os
import sys
from contextlib import suppress

from selfprof._cli.flags import add_option_flags, given_options
from selfprof._cli.progress import Progress
from selfprof._formats.suffixes import FINISHED, PPROF
from selfprof._model.profile import ProfileData
from selfprof._record.support import require_extension
from selfprof._reports import text
from selfprof._reports.words import printable
from selfprof._support.errors import Error, OptionError
from selfprof._support.options import DEFINITIONS

_ERROR_STATUS = 2
_CONTINUOUS_ONLY = ("interval", "max_bytes", "children", "service_name", "tenant")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = (
        "selfprof record [options] [--] command [arguments]\n"
        "       selfprof record [options] --pid PID [--seconds N]"
    )
    parser.epilog = "--dwarf and --pools are on by default. The report goes to standard error."
    parser.add_argument(
        "-o", "--output", dest="option_output", metavar="FILE", help=f"write {', '.join(FINISHED)}"
    )
    add_option_flags(parser, [it for it in DEFINITIONS if it not in ("output", *_CONTINUOUS_ONLY)])
    parser.add_argument("-q", "--quiet", action="store_true", help="show no report at the end")
    parser.add_argument("--pid", type=int, help="sample a running CPython 3.14 or later")
    parser.add_argument(
        "--seconds", type=float, metavar="N", help="for how long (default: until Ctrl-C)"
    )


def main(arguments: argparse.Namespace) -> int:
    _check(arguments)
    require_extension()
    from selfprof._launch import attach, recording, supervisor  # they need Linux and the C core

    status, mask = 0, supervisor.hold_signals()
    with recording.Recorder(given_options(arguments), f"selfprof-{os.getpid()}{PPROF}") as recorder:
        if arguments.pid is None:
            command = _command(arguments.program)
            outcome = supervisor.Supervisor(mask).run(command, recorder.environment())
            status = outcome.status
            with Progress("reading") as progress:
                data = recorder.profile_of_tree(outcome, command, progress.say)
        else:
            with Progress("attaching") as progress:
                attach.sample(arguments.pid, arguments.seconds, recorder.orders, progress.say)
                data = recorder.profile_of_attached(progress.say)
    is_expected = arguments.quiet and recorder.options.output
    try:
        recorder.write(data)
        last_words = "" if is_expected else f"wrote {recorder.output}"
    except Error as error:
        last_words, status = str(error), status or _ERROR_STATUS
    _show(data, last_words, quiet=arguments.quiet)
    if status < 0:
        supervisor.die_by(-status)
    return status


def _show(data: ProfileData, last_words: str, *, quiet: bool) -> None:
    if sys.stderr is None:
        return
    with suppress(OSError):  # a closed pipe or terminal must not change the status
        if not quiet:
            text.show(data, sys.stderr)
        if last_words:
            print(f"selfprof: {printable(last_words)}", file=sys.stderr)
        sys.stderr.flush()


def _check(arguments: argparse.Namespace) -> None:
    if arguments.pid is None and not arguments.program:
        raise Error("nothing to record: give a command, or --pid")
    if arguments.pid is not None and arguments.program:
        raise OptionError("give a command or --pid, not both")
    if arguments.seconds is not None and arguments.pid is None:
        raise OptionError("--seconds goes with --pid; for a command, use `timeout N COMMAND`")
    if arguments.seconds is not None and not 0 < arguments.seconds < 1e9:
        raise OptionError(f"--seconds must be a positive number, not {arguments.seconds}")


def _command(words: list[str]) -> list[str]:
    """What only Python could run is given to ours."""
    is_script = words[0].endswith(".py") and os.path.isfile(words[0])
    is_runnable = "/" in words[0] and os.access(words[0], os.X_OK)
    for_python = words[0].startswith(("-m", "-c")) or (is_script and not is_runnable)
    return [sys.executable, *words] if for_python else words
