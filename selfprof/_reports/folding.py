"""Folds what a Python programmer does not know into what they do. Only reports do this."""

import re
from collections.abc import Iterable, Sequence
from enum import Enum, auto
from itertools import chain

from selfprof._model import label_keys, markers
from selfprof._model.profile import Frame, IndexedSample, Location, ProfileData
from selfprof._reports.origins import Origins, has_python, is_interpreter
from selfprof._reports.style import Detail, Style
from selfprof._support.memo import Memo, numbering
from selfprof._support.pacing import breathe, paced
from selfprof._symbols import builtins

COLLECTION = "[garbage collection]"
UNKNOWN_IMPORT = "[import]"  # finding or loading a module whose code has not begun to run
ABOUT_NATIVE = (markers.NATIVE_GAP, "[anonymous code]")

_EVAL_LOOP = "_PyEval_EvalFrameDefault"
_OUR_HOOKS = "/selfprof/_native/"  # they stand between a caller and its allocator
_IMPORT_FILES = ("<frozen importlib._bootstrap", "<frozen zipimport")
_COLLECTOR = re.compile(r"_?PyGC_Collect|_Py_RunGC|gc_collect|gc\.collect\Z")
_UNNAMED = re.compile(r"(?:.*\+)?0x[0-9a-f]+\Z")
_C_RUNTIME = re.compile(r"(?:^|/)(?:lib(?:c|m|dl|rt|pthread)[.-]|ld-|linux-vdso|\[vdso)[^/]*\Z")
_EXTENSION = re.compile(r".*/(\w+)\.(?:cpython-[^/]+|abi3)\.so\Z")
_WAITS = frozenset((label_keys.STATE, it) for it in ("blocked", "gil"))


class _Role(Enum):
    USER = auto()
    PYTHON = auto()
    IMPORT = auto()
    BUILTIN = auto()
    COLLECTOR = auto()
    INSIDE = auto()  # the interpreter's own, or without a name
    C_RUNTIME = auto()
    STRIPPED = auto()  # named, in a library of which other frames are not
    NATIVE = auto()
    OTHER = auto()  # the kernel and markers


def detail_of(style: Style, *profiles: ProfileData) -> Detail:
    """Whoever recorded with `interpreter_frames` wants to see them."""
    if style.detail:
        return style.detail
    names = (it.frames[-1].name for data in profiles for it in data.locations)
    return "all" if _EVAL_LOOP in names else "folded"


def fold(data: ProfileData, origins: Origins, detail: Detail = "folded") -> ProfileData:
    """The same samples in the same order. Locations are only added, so many stacks stay."""
    if detail == "all" or not has_python(data):  # another language has other insides
        return data
    folder = _Folder(data.locations, origins, python_only=detail == "python")
    running, waiting = Memo(folder.running), Memo(folder.waiting)
    samples = []
    for sample in paced(data.samples):
        stack, labels, values, time_ns = sample
        if not folder.plain.issuperset(stack):
            stack = (running if _WAITS.isdisjoint(labels) else waiting)[stack]
            sample = IndexedSample(stack, labels, values, time_ns)
        samples.append(sample)
    added = [Location((it,)) for it in folder.frames]
    return data._replace(locations=data.locations + added, samples=samples)


class _Folder:
    """Inside it, a stack is a list of numbers of frames, root first.

    The stacks that it returns are of locations that follow the profile's own, one for each frame.
    """

    def __init__(self, locations: list[Location], origins: Origins, python_only: bool) -> None:
        self._origins, self._python_only = origins, python_only
        self._stripped = {
            it.frames[-1].library for it in paced(locations) if _UNNAMED.match(it.frames[-1].name)
        }
        self._numbers: Memo[Frame, int] = numbering()
        self.frames: list[Frame] = []
        self._roles: list[_Role] = []
        self._first_index = len(locations)
        self.plain = {  # a stack of only these locations needs no folding
            index
            for index in paced(range(len(locations)))
            if all(it.kind == "python" and not _is_import(it) for it in locations[index].frames)
        }
        self._of_location = Memo[int, list[int]](
            lambda index: [self._number(it) for it in reversed(locations[index].frames)]
        )

    def running(self, stack: tuple[int, ...]) -> tuple[int, ...]:
        return (*map(self._first_index.__add__, reversed(self._folded(stack))),)

    def waiting(self, stack: tuple[int, ...]) -> tuple[int, ...]:
        """A wait ends at its Python caller."""
        kept = self.running(stack)
        kinds = (self.frames[it - self._first_index].kind for it in kept)
        callers = (at for at, kind in enumerate(kinds) if kind == "python")
        return kept[next(callers, 0) :]

    def _number(self, frame: Frame) -> int:
        number = self._numbers[frame]
        if number == len(self.frames):
            self.frames.append(frame)
            self._roles.append(self._role(frame))
        return number

    def _role(self, frame: Frame) -> _Role:
        if frame.kind == "python":
            if _is_import(frame):
                return _Role.IMPORT
            return _Role.USER if self._origins(frame) == "user" else _Role.PYTHON
        if frame.kind != "native":
            return _Role.OTHER
        in_interpreter = is_interpreter(frame.library)
        if in_interpreter and _COLLECTOR.match(frame.name):
            return _Role.COLLECTOR
        if frame.system_name == builtins.SYSTEM_NAME:
            return _Role.BUILTIN
        if in_interpreter or _UNNAMED.match(frame.name) or _OUR_HOOKS in frame.library:
            return _Role.INSIDE
        if _C_RUNTIME.search(frame.library):
            return _Role.C_RUNTIME
        return _Role.STRIPPED if frame.library in self._stripped else _Role.NATIVE

    def _folded(self, stack: tuple[int, ...]) -> list[int]:
        breathe()
        numbers = [*chain.from_iterable(map(self._of_location.__getitem__, reversed(stack)))]
        kept = self._without_insides(self._with_import_rows(numbers))
        if self._python_only:
            kept = [it for it in kept if not _is_about_native(self.frames[it])]
            return kept or [self._number(Frame(markers.NO_PYTHON, "marker"))]
        return kept

    def _with_import_rows(self, numbers: list[int]) -> list[int]:
        """An import stands for all that it runs, up to any code of the user's."""
        kept, is_importing = [], False
        for at, number in enumerate(numbers):
            role = self._roles[number]
            if role is _Role.IMPORT and not is_importing:
                is_importing = True
                kept.append(self._number(_import_row(map(self.frames.__getitem__, numbers[at:]))))
            elif role is _Role.USER or not is_importing:
                is_importing = False
                kept.append(number)
        return kept

    def _without_insides(self, numbers: list[int]) -> list[int]:
        kept: list[int] = []
        last = None  # the role of the last frame that was kept, apart from markers
        is_caller_kept = False
        for at, number in enumerate(numbers):
            role, frame = self._roles[number], self.frames[number]
            if role is _Role.OTHER:
                kept.append(number)
                last = None if frame.name == markers.POOL else last
                continue
            if frame.kind == "native" and _folds(role, last, is_caller_kept):
                is_caller_kept = False
                if last is None and self._has_no_name_below(numbers[at + 1 :]):
                    kept.append(self._number(self._library_row(numbers[: at + 1])))
                    last = _Role.INSIDE
                continue
            is_collector = role is _Role.COLLECTOR
            kept.append(self._number(Frame(COLLECTION, "marker")) if is_collector else number)
            last, is_caller_kept = role, True
        return kept

    def _has_no_name_below(self, numbers: Sequence[int]) -> bool:
        return all(self._roles[it] is _Role.OTHER for it in numbers)

    def _library_row(self, numbers: Sequence[int]) -> Frame:
        """For a thread that has no name to fold into: the innermost library that says anything."""
        libraries = []
        for frame in map(self.frames.__getitem__, reversed(numbers)):
            if frame.name == markers.POOL:
                break
            libraries += [frame.library] * (frame.kind == "native")
        library = next((it for it in libraries if not _C_RUNTIME.search(it)), libraries[0])
        return Frame(f"[{library.rpartition('/')[2] or 'unnamed'}]", "native", library=library)


def _folds(role: _Role, last: _Role | None, is_caller_kept: bool) -> bool:
    if role is _Role.INSIDE or last is _Role.COLLECTOR:
        return True
    if role is _Role.C_RUNTIME:  # the interpreter's calls of malloc are its insides too
        return not (is_caller_kept and last in (_Role.NATIVE, _Role.STRIPPED))
    # Such a library names only its entry points, which say no more than the built-in does.
    return role is _Role.STRIPPED and last is _Role.BUILTIN


def is_runtime(frame: Frame) -> bool:
    """Whether it is a native frame of the interpreter or the C library."""
    library = frame.library
    return frame.kind == "native" and bool(is_interpreter(library) or _C_RUNTIME.search(library))


def _is_import(frame: Frame) -> bool:
    return frame.filename.startswith(_IMPORT_FILES)


def _import_row(frames: Iterable[Frame]) -> Frame:
    for frame in frames:
        if frame.kind == "python" and frame.name.endswith(".<module>"):
            return Frame(f"import {frame.name.removesuffix('.<module>')}", "python")
        if extension := _EXTENSION.match(frame.library):
            return Frame(f"import {extension[1]}", "python")
    return Frame(UNKNOWN_IMPORT, "marker")


def _is_about_native(frame: Frame) -> bool:
    return frame.kind in ("native", "kernel") or frame.name in ABOUT_NATIVE
