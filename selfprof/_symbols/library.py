"""The symbols of one module, from files that are proven to belong to it."""

from selfprof._model.recording import Module
from selfprof._support.system import os
from selfprof._symbols.compression import mini_debug_info
from selfprof._symbols.elf import SHT_DYNSYM, SHT_SYMTAB, ElfFile
from selfprof._symbols.files import ModuleFiles
from selfprof._symbols.table import Symbol, SymbolTable, read_table

_STUB_SECTIONS = (".plt", ".plt.got", ".plt.sec")


def _preference(symbol: Symbol) -> tuple[object, ...]:
    """The innermost symbol, and of its aliases the one that a programmer would have written."""
    name = symbol.name.partition("@")[0]
    return -symbol.start, len(name) - len(name.lstrip("_")), symbol.is_local, len(name), name


class Library:
    """Addresses are those in the file. `problem` completes a sentence that its path begins."""

    def __init__(self, module: Module, files: ModuleFiles) -> None:
        self.files = files
        self.problem = ""
        # Until a search has found none. A JIT's is not relocated, and would give false lines.
        self.may_have_dwarf = module.path != "[jit]"
        self._tables: list[SymbolTable] = []
        self._stubs: list[range] = []
        try:
            if elf := files.with_section(".symtab") or files.binary():
                with elf:
                    self._read(elf)
            elif os.path.exists(module.path):
                self.problem = "is unreadable or has changed since, so its frames have no names"
            else:
                self.problem = "is gone, so its frames have no names"
        except Exception as error:
            self.problem = f"has symbols that cannot be read ({error})"
        self.size_bytes = 4096 + len(module.image) + sum(it.size_bytes for it in self._tables)

    def _read(self, elf: ElfFile) -> None:
        stubs = (it for it in elf.sections if it.name in _STUB_SECTIONS)
        self._stubs = [range(it.address, it.address + it.size) for it in stubs]
        # `strip --keep-symbol` and its like leave a .symtab that lacks the exports.
        for kind in (SHT_SYMTAB, SHT_DYNSYM):
            if table := read_table(elf, kind):
                self._tables.append(table)
        if (mini := mini_debug_info(elf)) and (table := read_table(mini, SHT_SYMTAB)):
            self._tables.append(table)

    def symbol_at(self, address: int, function_start: int) -> Symbol | None:
        for table in self._tables:
            if found := list(table.covering(address, function_start)):
                return min(found, key=_preference) if len(found) > 1 else found[0]
        return None

    def is_stub(self, address: int) -> bool:
        """Whether this is the linker's jump to a function in another library."""
        return any(address in stubs for stubs in self._stubs)
