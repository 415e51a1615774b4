"""Names native frames, and drops those that are hidden."""

from collections.abc import Callable, Iterator

from selfprof._model.profile import Frame, Location, Mapping
from selfprof._model.recording import BuiltinFrame, Module, NativeFrame, Window
from selfprof._support.options import Options
from selfprof._support.system import os
from selfprof._support.text import valid_text
from selfprof._symbols.builtins import SYSTEM_NAME, builtin_name, only_passes_on
from selfprof._symbols.cache import Cache
from selfprof._symbols.files import ModuleFiles, Search
from selfprof._symbols.hiding import Visibility
from selfprof._symbols.library import Library
from selfprof._symbols.names import MAX_NAME_BYTES, readable_name
from selfprof._symbols.table import Symbol

_MAX_TABLE_BYTES = 64 << 20
_MAX_NAME_CACHE_BYTES = 4 << 20
_MAX_CUSTOM_FRAMES = 128

# Every profile of this process needs the same tables.
_own_libraries: Cache[object, Library] = Cache(_MAX_TABLE_BYTES)


def _checked(answer: object, library: str) -> tuple[Frame, ...]:
    """What options.symbolizer returned, as frames that every format can hold."""
    if not answer:
        return ()
    if isinstance(answer, str):
        answer = Frame(answer, "native")
    frames = [answer] if isinstance(answer, Frame) else answer
    if not isinstance(frames, list | tuple) or not all(isinstance(it, Frame) for it in frames):
        raise TypeError("it must return a name, a list of Frames or None")
    return tuple(
        Frame(
            valid_text(it.name, MAX_NAME_BYTES) or "?",
            "native",
            valid_text(it.filename),
            min(max(int(it.line), 0), 1 << 31),
            min(max(int(it.first_line), 0), 1 << 31),
            library,
            valid_text(it.system_name),
        )
        for it in frames[-_MAX_CUSTOM_FRAMES:]
    )


class NativeNamer:
    """What lasts from one Recording to the next."""

    def __init__(self, options: Options, offline: bool, progress: Callable[[str], None]) -> None:
        self.options = options
        self.server_problems: dict[str, str] = {}
        download = None
        if offline and (urls := os.environ.get("DEBUGINFOD_URLS")):
            from selfprof._symbols.debuginfod import Debuginfod  # imports ssl and http

            servers = Debuginfod(urls, progress)
            download, self.server_problems = servers.fetch, servers.problems
        self._search = Search(options.debug_dirs, download)
        self._libraries = Cache[object, Library](_MAX_TABLE_BYTES) if offline else _own_libraries
        self._names: Cache[tuple[str, str], Frame] = Cache(_MAX_NAME_CACHE_BYTES)
        self._custom: Cache[object, tuple[Frame, ...]] = Cache(_MAX_NAME_CACHE_BYTES)

    def library(self, module: Module, recorded_ns: int) -> Library:
        # Without a build id, each load may be of other contents.
        contents = module.build_id or module.image or (module.inode, module.generation)
        key = module.path, contents, self._search
        library = self._libraries.get(key)
        if library is None:
            library = Library(module, ModuleFiles(module, self._search, recorded_ns))
            if not library.problem or self._libraries is not _own_libraries:
                self._libraries.put(key, library, library.size_bytes)
        return library

    def frame_for_symbol(self, symbol: str, library: str) -> Frame:
        frame = self._names.get((symbol, library))
        if frame is None:
            name = readable_name(symbol, library)
            frame = Frame(name, "native", library=library, system_name=valid_text(symbol))
            self._names.put((symbol, library), frame, 400 + len(name) + 2 * len(symbol))
        return frame

    def custom_frames(self, module: Module, address: int) -> tuple[Frame, ...]:
        if self.options.symbolizer is None:
            return ()
        key = module.path, module.build_id or module.generation, address
        frames = self._custom.get(key)
        if frames is None:
            answer = self.options.symbolizer(module.path, module.build_id, address)
            frames = _checked(answer, valid_text(module.path))
            self._custom.put(key, frames, 300 + sum(300 + len(it.name) for it in frames))
        return frames


class ModuleNames:
    """One module, during one pass."""

    def __init__(self, module: Module, options: Options) -> None:
        self.module = module
        self.mapping = Mapping(
            valid_text(module.path), module.build_id, module.start, module.end, module.file_offset
        )
        self.basename = self.mapping.path.rpartition("/")[2]
        self.visibility = Visibility(module, options)
        self.library: Library | None = None
        self.functions: dict[int, tuple[Symbol, Frame | None]] = {}  # by their starts
        self.shown: set[int] = set()  # run-time addresses to which DWARF could add


class NativePass:
    """The naming of one Recording's native frames."""

    def __init__(self, namer: NativeNamer, window: Window) -> None:
        self._namer = namer
        self._recorded_ns = window.start_ns and window.start_ns + window.duration_ns
        self._custom_problem = ""
        self.modules: dict[Module, ModuleNames] = {}
        self.located: dict[NativeFrame, Location | None] = {}

    def locate(self, raw: NativeFrame, module: Module) -> Location | None:
        location = self.located[raw] = self._locate(raw, module)
        return location

    def locate_builtin(self, raw: BuiltinFrame) -> Location | None:
        if only_passes_on(raw) and not self._namer.options.interpreter_frames:
            return None
        frame = Frame(builtin_name(raw), "native", system_name=SYSTEM_NAME)
        if raw.module is None:
            return Location((frame,))
        names = self._names_of(raw.module)
        if names.visibility.hides_all(raw.role):
            return None
        # It has no address: that of its C function may be another location's too.
        return Location((frame._replace(library=names.mapping.path),), 0, names.mapping)

    def _names_of(self, module: Module) -> ModuleNames:
        names = self.modules.get(module)
        if names is None:
            names = self.modules[module] = ModuleNames(module, self._namer.options)
        return names

    def _locate(self, raw: NativeFrame, module: Module) -> Location | None:
        names = self._names_of(module)
        if names.visibility.hides_all(raw.role):
            return None
        if frames := self._custom_frames(module, raw.address - module.bias):
            frames = tuple(it for it in frames if not names.visibility.hides(it.name))
        elif frame := self._frame(raw, names):
            frames = (frame,)
            names.shown.add(raw.address)
        return Location(frames, raw.address, names.mapping) if frames else None

    def _custom_frames(self, module: Module, address: int) -> tuple[Frame, ...]:
        try:
            return self._namer.custom_frames(module, address)
        except Exception as error:  # the user's code must not cost them the profile
            self._custom_problem = f"the custom symbolizer failed ({type(error).__name__}: {error})"
            return ()

    def _frame(self, raw: NativeFrame, names: ModuleNames) -> Frame | None:
        module, path = names.module, names.mapping.path
        if names.library is None:
            names.library = self._namer.library(module, self._recorded_ns)
        address = raw.address - module.bias
        start = raw.function_start - module.bias if raw.function_start else address
        symbol, frame = names.functions.get(start, (None, None))
        if symbol and symbol.start <= address < symbol.end:
            return frame
        if symbol := names.library.symbol_at(address, start):
            frame = self._namer.frame_for_symbol(symbol.name, path)
            frame = None if names.visibility.hides(frame.name) else frame
            names.functions[start] = symbol, frame
            return frame
        if names.visibility.hides_unnamed(names.library.is_stub(address)):
            return None
        return Frame(f"{names.basename}+{start:#x}", "native", library=path)

    def notices(self) -> Iterator[str]:
        for names in self.modules.values():
            if names.library and names.library.problem:
                yield f"{names.mapping.path} {names.library.problem}"
        yield from list(self._namer.server_problems.values())
        if self._custom_problem:
            yield self._custom_problem
