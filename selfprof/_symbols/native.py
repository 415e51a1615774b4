"""Names native frames, and drops those that are hidden."""

from collections.abc import Callable, Iterator

from selfprof._model.options import Options, valid_text
from selfprof._model.profile import Frame, Location, Mapping
from selfprof._model.recording import Module, NativeFrame
from selfprof._symbols.hiding import Visibility
from selfprof._symbols.library import Library, Search, open_library
from selfprof._symbols.names import readable_name


class NativeNamer:
    """What lasts from one Recording to the next."""

    def __init__(self, options: Options, offline: bool, progress: Callable[[str], None]) -> None:
        self.options = options
        self.search = Search(options.debug_dirs, offline)
        self.progress = progress

    def frame_for_symbol(self, symbol: str, library: str) -> Frame:
        name = readable_name(symbol, self.search.offline)
        return Frame(name, "native", library=library, system_name=symbol)


class _ModuleNames:
    def __init__(self, module: Module, namer: NativeNamer) -> None:
        self.module = module
        self.mapping = Mapping(
            valid_text(module.path), module.build_id, module.start, module.end, module.file_offset
        )
        self.basename = self.mapping.path.rpartition("/")[2]
        self.visibility = Visibility(module, namer.options)
        self.library: Library | None = None


class NativePass:
    """The naming of one Recording's native frames."""

    def __init__(self, namer: NativeNamer) -> None:
        self._namer = namer
        self._modules: dict[Module, _ModuleNames] = {}

    def locate(self, raw: NativeFrame, module: Module) -> Location | None:
        namer = self._namer
        names = self._modules.get(module)
        if names is None:
            names = self._modules[module] = _ModuleNames(module, namer)
        if names.visibility.hides_all(raw.role):
            return None
        if names.library is None:
            names.library = open_library(module, namer.search, namer.progress)
        address = raw.address - module.bias
        start = raw.function_start - module.bias if raw.function_start else address
        symbol = names.library.symbol_at(address, start)
        path = names.mapping.path
        if symbol:
            frame = namer.frame_for_symbol(symbol, path)
        else:
            frame = Frame(f"{names.basename}+{start:#x}", "native", library=path)
        if names.visibility.hides(frame.name if symbol else "", raw.role):
            return None
        return Location((frame,), raw.address, names.mapping)

    def add_source_lines(self, locations: list[Location]) -> None:
        pass

    def notices(self) -> Iterator[str]:
        for names in self._modules.values():
            if names.library and names.library.problem:
                yield f"{names.mapping.path} {names.library.problem}"
