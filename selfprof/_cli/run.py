"""`selfprof run`: runs a script or module as Python would, with the profiler on."""

import argparse
import builtins
import os
import runpy
import sys
from collections.abc import Callable
from importlib.machinery import SourceFileLoader
from types import FrameType, ModuleType
from typing import Any

from selfprof._cli.flags import add_option_flags, given_options
from selfprof._model.profile import ProfileData
from selfprof._profiler import launch
from selfprof._reports import text
from selfprof._support.errors import Error
from selfprof._support.options import environment_name, resolve

_ON_BY_DEFAULT = ("dwarf", "children")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "selfprof run [options] (script.py | -m module) [arguments]"
    parser.epilog = "--dwarf and --children are on by default. The report goes to standard error."
    add_option_flags(parser)
    parser.add_argument("-q", "--quiet", action="store_true", help="show no report at the end")
    parser.add_argument("-m", dest="module", nargs=argparse.REMAINDER, help="run a module")
    parser.add_argument("script", nargs=argparse.REMAINDER, help="a script and its arguments")


def main(arguments: argparse.Namespace) -> int:
    defaults = {it: True for it in _ON_BY_DEFAULT if not os.environ.get(environment_name(it))}
    options = resolve({**defaults, **given_options(arguments)})
    is_module = arguments.module is not None
    # argparse hands what follows a "--" to the positional argument.
    words = [*(arguments.module or ()), *arguments.script]
    if words[:1] == ["--"]:
        del words[0]
    if not words:
        raise Error("nothing to run: give a script, or -m and a module")
    program = _module(words) if is_module else _script(words)
    _take_title(["-m"] * is_module + words)

    frame: FrameType | None = sys._getframe()
    hidden = [program.__code__, _run.__code__]
    hidden += [runpy._run_module_as_main.__code__, runpy._run_code.__code__]  # type: ignore[attr-defined]
    while frame:
        hidden.append(frame.f_code)
        frame = frame.f_back
    launch.begin(options, os.path.basename(words[0]), hidden, None if arguments.quiet else _show)
    return _run(program)


def _new_main(first_path: str) -> dict[str, Any]:
    module = ModuleType("__main__")
    vars(module)["__builtins__"] = builtins
    sys.modules["__main__"] = module
    if not sys.flags.safe_path:
        sys.path[0] = first_path
    return vars(module)


def _module(words: list[str]) -> Callable[[], None]:
    def program() -> None:
        _new_main(os.getcwd())
        sys.argv = ["-m", *words[1:]]
        runpy._run_module_as_main(words[0])  # type: ignore[attr-defined]

    return program


def _script(words: list[str]) -> Callable[[], None]:
    path = os.path.abspath(words[0])

    def archive() -> None:
        _new_main(path)
        sys.path[:0] = [path] * (sys.path[:1] != [path])
        sys.argv = words
        runpy._run_module_as_main("__main__", False)  # type: ignore[attr-defined]

    def script() -> None:
        names = _new_main(os.path.dirname(os.path.realpath(path)))
        names.update(__file__=path, __loader__=SourceFileLoader("__main__", path), __cached__=None)
        sys.argv = words
        exec(compile(source, path, "exec", dont_inherit=True), names)

    if os.path.isdir(path):
        return archive
    try:
        with open(path, "rb") as file:
            source = file.read()
    except OSError as error:
        raise Error(f"cannot open {words[0]}: {error.strerror}") from None
    return archive if b"PK\x05\x06" in source[-65_557:] else script


def _take_title(words: list[str]) -> None:
    """So that `ps` and `pgrep -f` show the program as if Python had started it."""
    sys.orig_argv = [sys.executable, *words]
    unset = "SPT_NOENV" not in os.environ  # without it, /proc/self/environ is blanked
    os.environ.setdefault("SPT_NOENV", "1")
    try:
        from setproctitle import setproctitle

        title = " ".join([os.path.basename(sys.executable), *words])
        setproctitle(title.encode("utf-8", "backslashreplace").decode())
    except (ImportError, ValueError):
        pass
    finally:
        if unset:
            del os.environ["SPT_NOENV"]


def _run(program: Callable[[], None]) -> int:
    try:
        program()
    except SystemExit:
        raise
    except BaseException as error:
        traceback = error.__traceback__
        while traceback and traceback.tb_frame.f_globals is globals():
            traceback = traceback.tb_next
        sys.excepthook(type(error), error.with_traceback(traceback), traceback)
        if not isinstance(error, KeyboardInterrupt):
            return 1
        sys.excepthook = lambda *_: None
        raise  # Python then ends by SIGINT, which tells the shell to stop too
    return 0


def _show(data: ProfileData, written: str | None) -> None:
    stream = sys.__stderr__
    if stream is not None and not stream.closed:
        if sys.stdout is not None and not sys.stdout.closed:
            sys.stdout.flush()  # the program's last words come first
        text.show(data, stream)
        if written:
            print(f"selfprof: wrote {written}", file=stream)
