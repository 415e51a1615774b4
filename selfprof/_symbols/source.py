"""Adds files, lines and inlined functions to the native frames that are shown, within a budget."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import Any

from selfprof._model.profile import IndexedSample, Location, Mapping
from selfprof._support.pacing import breathe
from selfprof._support.system import time
from selfprof._symbols.cache import Cache
from selfprof._symbols.compression import allow_zstd
from selfprof._symbols.cython_lines import CythonLines
from selfprof._symbols.dwarf.reader import DwarfReader, SourceFrame
from selfprof._symbols.dwarf.streams import Clock, OutOfTime
from selfprof._symbols.elf import ElfFile
from selfprof._symbols.hiding import is_cython_wrapper
from selfprof._symbols.library import Library
from selfprof._symbols.native import ModuleNames, NativeNamer

# CPU seconds for each profile. Whoever asks for a report will wait; a program's exit should not.
LIVE_SECONDS = 4.0
OFFLINE_SECONDS = 40.0
SHARE_OF_DURATION = 0.05  # on top of those
# The interpreter's C source is seldom what its user looks for, and its units are the largest.
# It gets this share from a spool, and nothing in the profiled process.
INTERPRETER_SHARE = 0.05

_MAX_CACHE_BYTES = 32 << 20
_MAX_FAILURES = 100


def _hottest_first(
    modules: Iterable[ModuleNames], locations: list[Location], samples: list[IndexedSample]
) -> Iterator[tuple[ModuleNames, list[int]]]:
    """Modules and the indexes of their locations, by the samples that end in or just below them."""
    heat: Counter[int] = Counter()
    for sample in samples:
        breathe()
        for index in sample.stack[:4]:
            heat[index] += sample.values[0]
    by_mapping: dict[int, list[int]] = {}
    for index, location in enumerate(locations):
        breathe()
        mapping: Mapping | None = location.mapping
        if mapping is not None:
            by_mapping.setdefault(id(mapping), []).append(index)
    work = []
    for names in modules:
        breathe()
        indexes = [
            it
            for it in by_mapping.get(id(names.mapping), ())
            if locations[it].address in names.shown
        ]
        indexes.sort(key=heat.__getitem__, reverse=True)
        work.append((names, indexes))
    work.sort(key=lambda it: (it[0].module.interpreter, -sum(map(heat.__getitem__, it[1]))))
    return iter(work)


class SourceLines:
    """Lasts from one Recording to the next, so that no unit is read twice."""

    def __init__(self, namer: NativeNamer, offline: bool, progress: Callable[[str], None]) -> None:
        allow_zstd()
        self._namer = namer
        self._offline = offline
        self._progress = progress
        self._cache: Cache[object, Any] = Cache(_MAX_CACHE_BYTES)

    def add(
        self,
        modules: Iterable[ModuleNames],
        locations: list[Location],
        samples: list[IndexedSample],
        duration_ns: int,
    ) -> list[str]:
        """Replace locations by fuller ones. Returns notices."""
        seconds = OFFLINE_SECONDS if self._offline else LIVE_SECONDS
        seconds += SHARE_OF_DURATION * duration_ns / 1e9
        deadline = time.thread_time() + seconds
        notices = []
        for names, indexes in _hottest_first(modules, locations, samples):
            if not (indexes and names.library and names.library.may_have_dwarf):
                continue
            is_minor = names.module.interpreter and not self._namer.options.interpreter_frames
            if is_minor and not self._offline:
                continue
            # No one library may use all the time.
            limit = min(
                seconds * (INTERPRETER_SHARE if is_minor else 0.6), deadline - time.thread_time()
            )
            try:
                problem = self._add_module(names, names.library, locations, indexes, limit)
            except Exception as error:
                problem = f"its DWARF cannot be read ({error})"
            if problem:
                notices.append(f"some frames of {names.basename} have no source lines: {problem}")
        return notices

    def _add_module(
        self,
        names: ModuleNames,
        library: Library,
        locations: list[Location],
        indexes: list[int],
        seconds: float,
    ) -> str:
        elf = library.files.with_section(".debug_info")
        if elf is None:
            library.may_have_dwarf = False
            return ""
        with elf, ExitStack() as files:
            self._progress(f"Reading the source lines of {names.basename}")
            supplement: ElfFile | None = library.files.supplement(elf)
            if supplement:
                files.enter_context(supplement)
            reader = DwarfReader(elf, supplement, self._cache, Clock(seconds), files)
            problem, failures, cython = "", 0, CythonLines(names.module.path)
            if supplement is None and elf.section(".gnu_debugaltlink"):
                problem = "the file that its .gnu_debugaltlink names is missing"
            for index in indexes:
                try:
                    found = reader.frames(locations[index].address - names.module.bias)
                    fuller = self._with_source(locations[index], found, names)
                    frames = (*map(cython.translate, fuller.frames),)
                    locations[index] = fuller._replace(frames=frames)
                except OutOfTime:
                    hint = "" if self._offline else "; a report from a .spool may take longer"
                    return f"reading its DWARF was stopped after {max(seconds, 0):.1f} s{hint}"
                except Exception as error:  # one damaged unit need not cost the others
                    problem = f"its DWARF cannot be read ({type(error).__name__}: {error})"
                    failures += 1
                    if failures >= _MAX_FAILURES:
                        break
            return problem

    def _with_source(
        self, location: Location, found: list[SourceFrame], names: ModuleNames
    ) -> Location:
        frames = []
        for depth, (symbol, filename, line, first_line) in enumerate(found, 1):
            # The function itself keeps its symbol, so that it has one name with DWARF and without.
            frame = location.frames[0]
            if depth < len(found) or (symbol and not frame.system_name):
                frame = self._namer.frame_for_symbol(symbol, names.mapping.path)
            if depth == len(found) or (symbol and not names.visibility.hides(frame.name)):
                frames.append(frame._replace(filename=filename, line=line, first_line=first_line))
        if len(frames) > 1 and frames[-1].name == frames[-2].name:
            frames = frames[:-1] if is_cython_wrapper(frames[-1].system_name) else frames
        return location._replace(frames=tuple(frames)) if frames else location
