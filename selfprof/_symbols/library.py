"""The symbols of one module, from files that are proven to belong to it."""

from collections.abc import Callable
from typing import NamedTuple

from selfprof._model.recording import Module
from selfprof._symbols.elf import ElfFile
from selfprof._symbols.table import Symbol, SymbolTable, read_table


class Search(NamedTuple):
    debug_dirs: tuple[str, ...]
    offline: bool


def _preference(symbol: Symbol) -> tuple[object, ...]:
    name = symbol.name.partition("@")[0]
    return -symbol.start, len(name) - len(name.lstrip("_")), symbol.is_local, len(name), name


class Library:
    def __init__(self, module: Module) -> None:
        self.problem = ""
        self._tables: list[SymbolTable] = []
        try:
            with ElfFile(module.image or module.path) as elf:
                if module.build_id:
                    same = elf.build_id() == module.build_id
                else:
                    same = bool(module.image) or module.inode in (0, elf.identity.inode)
                if not same:
                    self.problem = "is not the file that was loaded, so its frames have no names"
                elif table := read_table(elf, "SHT_SYMTAB") or read_table(elf, "SHT_DYNSYM"):
                    self._tables.append(table)
        except Exception:
            self.problem = "cannot be read, so its frames have no names"

    def symbol_at(self, address: int, function_start: int) -> str:
        found = [it for table in self._tables for it in table.covering(address, function_start)]
        return min(found, key=_preference).name if found else ""


_libraries: dict[object, Library] = {}


def open_library(module: Module, search: Search, progress: Callable[[str], None]) -> Library:
    key = module.path, module.build_id, module.inode, search
    library = _libraries.get(key)
    if library is None:
        if len(_libraries) >= 256:
            _libraries.clear()
        library = _libraries[key] = Library(module)
    return library
