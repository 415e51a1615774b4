"""Finds a module's own file and its debug files, and proves that they belong to it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple
from zlib import crc32

from selfprof._model.recording import Module
from selfprof._support.system import os, time
from selfprof._symbols.elf import ElfFile

SYSTEM_DEBUG_DIR = "/usr/lib/debug"


class Search(NamedTuple):
    debug_dirs: tuple[str, ...]
    download: Callable[[str, str], str | None] | None  # Debuginfod.fetch, in offline tools


def _open_if(source: str | bytes | None, belongs: Callable[[ElfFile], bool]) -> ElfFile | None:
    if source is None:
        return None
    try:
        elf = ElfFile(source)
    except Exception:  # missing, unreadable or not ELF: the search goes on
        return None
    try:
        if belongs(elf):
            return elf
    except Exception:  # damaged, so it proves nothing
        pass
    elf.close()
    return None


def _has_checksum(elf: ElfFile, expected: bytes) -> bool:
    checksum = 0
    for chunk in elf.chunks(0, elf.identity.size):
        checksum = crc32(chunk, checksum)
    return checksum == int.from_bytes(expected, "little")


class ModuleFiles:
    """Keeps no file open. What it returns is open, and the caller closes it."""

    def __init__(self, module: Module, search: Search, recorded_ns: int) -> None:
        self._module = module
        self._search = search
        self._recorded_ns = recorded_ns
        self._directories = (*search.debug_dirs, SYSTEM_DEBUG_DIR)

    def binary(self) -> ElfFile | None:
        """The file that was loaded, or a copy of it."""
        module = self._module
        sources = [module.image or module.path]
        if module.build_id:
            for directory in self._search.debug_dirs:
                sources.append(os.path.join(directory, os.path.basename(module.path)))
                sources.append(f"{directory}/{module.path}")
            if module.interpreter:
                sources.append("/proc/self/exe")  # still opens after an upgrade has replaced it
        return next(filter(None, (_open_if(it, self._is_binary) for it in sources)), None)

    def _is_binary(self, elf: ElfFile) -> bool:
        module = self._module
        if elf.build_id() != module.build_id:
            return False
        if module.build_id or module.image:
            return True
        # Inodes are reused, so a file written since the recording is another one. A time that
        # is still to come only shows that a clock was wrong.
        rewritten = 0 < self._recorded_ns < elf.identity.modified_ns <= time.time_ns()
        return module.inode in (0, elf.identity.inode) and not rewritten

    def with_section(self, name: str) -> ElfFile | None:
        """The nearest file that has this section: the binary, or else a debug file."""
        link = None
        if binary := self.binary():
            if binary.section(name):
                return binary
            with binary:
                link = binary.link(".gnu_debuglink")
        build_id = self._module.build_id

        def belongs(elf: ElfFile) -> bool:
            if not elf.section(name) or elf.build_id() != build_id:
                return False
            return bool(build_id) or (link is not None and _has_checksum(elf, link[1][-4:]))

        paths = self._debug_paths(link[0] if link else "")
        return next(filter(None, (_open_if(it, belongs) for it in paths)), None)

    def supplement(self, debug_file: ElfFile) -> ElfFile | None:
        """The file into which dwz moved what several debug files have in common."""
        link = debug_file.link(".gnu_debugaltlink")
        if link is None:
            return None
        path, build_id = link[0], link[1].hex()

        def paths() -> Iterator[str | None]:
            yield os.path.join(os.path.dirname(os.path.realpath(debug_file.path)), path)
            for directory in self._search.debug_dirs:
                yield f"{directory}/{path.removeprefix(SYSTEM_DEBUG_DIR)}"
            yield from self._by_build_id(build_id)
            yield self._download(build_id)

        found = (_open_if(it, lambda elf: elf.build_id() == build_id) for it in paths())
        return next(filter(None, found), None)

    def _debug_paths(self, linked_name: str) -> Iterator[str | None]:
        """The places that gdb knows, then plain names in `debug_dirs`, then debuginfod."""
        module = self._module
        yield from self._by_build_id(module.build_id)
        home, basename = os.path.split(module.path)
        name = os.path.basename(linked_name) or f"{basename}.debug"
        if linked_name:
            for place in dict.fromkeys((home, os.path.dirname(os.path.realpath(module.path)))):
                yield f"{place}/{name}"
                yield f"{place}/.debug/{name}"
                yield from (f"{directory}/{place}/{name}" for directory in self._directories)
        for directory in self._search.debug_dirs:
            yield f"{directory}/{name}"
            yield f"{directory}/{basename}"
        yield self._download(module.build_id)

    def _by_build_id(self, build_id: str) -> Iterator[str]:
        if build_id.isalnum():
            for directory in self._directories:
                yield f"{directory}/.build-id/{build_id[:2]}/{build_id[2:]}.debug"

    def _download(self, build_id: str) -> str | None:
        download = self._search.download
        return download(build_id, os.path.basename(self._module.path)) if download else None
