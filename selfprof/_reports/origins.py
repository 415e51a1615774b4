"""Whose code a frame is: the user's, a library's or the interpreter's."""

import re
from collections.abc import Sequence
from typing import Literal

from selfprof._model.profile import Frame, ProfileData
from selfprof._reports.style import Style
from selfprof._support.memo import Memo
from selfprof._support.pacing import paced
from selfprof._support.system import os

Origin = Literal["user", "library", "native", "kernel", "marker"]

# Installed packages and the standard library, in any environment: the profile may be another's.
_INSTALLED = re.compile(r"^<frozen |/(?:site|dist)-packages/|/lib(?:64)?/python3\.\d+t?/")
_PACKAGE = re.compile(r".*/(?:site|dist)-packages/([^/.]+)")
# Code without a file was made by a library, unless someone typed it at a prompt or in a cell.
_GENERATED = re.compile(r"<(?!stdin|console|input|i?python-input|cell|timed|magic)", re.IGNORECASE)
_SCRIPT = re.compile(r"/bin/(?:[^/.]|\.\d)+\Z")
_MAX_CONSOLE_SCRIPT_LINES = 12
_COMMAND_LINE = "<string>"  # `python -c`, and also whatever is passed to exec()
# One build links a module of the standard library into the interpreter, and another loads it.
_INTERPRETER = re.compile(r"(?:^|/)(?:lib)?python[\d.]*[a-z]{0,2}(?:\.so[\d.]*)?\Z|/lib-dynload/")


def is_installed(filename: str) -> bool:
    return _INSTALLED.search(filename) is not None


def installed_package(filename: str) -> str | None:
    found = _PACKAGE.match(filename)
    return found[1] if found else None


def is_interpreter(library: str) -> bool:
    return _INTERPRETER.search(library) is not None


def has_python(data: ProfileData) -> bool:
    return any(location.frames[0].kind == "python" for location in data.locations)


class Origins:
    """Tells the origin of the frames of some profiles."""

    def __init__(self, style: Style, *profiles: ProfileData) -> None:
        distinct = {
            frame
            for data in profiles
            for location in paced(data.locations)
            for frame in location.frames
            if frame.kind == "python"
        }
        frames = list(distinct)
        self._known = Memo(self._origin)
        self._declared = set[Frame]()
        self.notices: list[str] = []
        for name in style.declared():
            found = _declared_by(name, frames)
            self._declared |= found
            self.notices += [] if found else [f"{name} is declared yours, but no sample is in it"]
        self._launchers = _launchers(frames)

    def __call__(self, frame: Frame) -> Origin:
        return self._known[frame]

    def _origin(self, frame: Frame) -> Origin:
        if frame.kind != "python":
            return frame.kind
        is_own = _could_be_own(frame) and frame.filename not in self._launchers
        return "user" if is_own or frame in self._declared else "library"


def _declared_by(name: str, frames: Sequence[Frame]) -> set[Frame]:
    """`name` is a package or module, or the path of a file or directory."""
    if "/" in name or name == "." or name.endswith(".py"):
        path = os.path.abspath(name).rstrip("/") + "/"
        return {it for it in paced(frames) if f"{it.filename}/".startswith(path)}
    # The directory finds a package's templates, and its `__main__`.
    directory = f"-packages/{name.replace('.', '/')}/"
    return {
        it for it in paced(frames) if it.name.startswith(f"{name}.") or directory in it.filename
    }


def _could_be_own(frame: Frame) -> bool:
    if frame.filename == _COMMAND_LINE:
        return frame.name.startswith("__main__.")
    is_ours = frame.name.startswith("selfprof.")  # `pip install -e` leaves it in its clone
    is_import = frame.name.startswith("import ")  # made by folding
    return not (
        is_ours or is_import or _GENERATED.match(frame.filename) or is_installed(frame.filename)
    )


def _launchers(frames: Sequence[Frame]) -> set[str]:
    """The files that only start something else."""
    own = list(filter(_could_be_own, paced(frames)))
    files = {it.filename for it in own}
    scripts = set(filter(_SCRIPT.search, files)) - {
        it.filename
        for it in own
        if it.name != "__main__.<module>" or it.line > _MAX_CONSOLE_SCRIPT_LINES
    }
    launchers = scripts | {it for it in files if os.path.basename(it) == "manage.py"}
    # Workers are started with `python -c`, so that is the user's only if nothing else is.
    return launchers | {_COMMAND_LINE} if files - {_COMMAND_LINE} else launchers
