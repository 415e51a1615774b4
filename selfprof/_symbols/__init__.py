"""Gives a Recording's addresses their names: Recording -> ProfileData.

symbolizer   gives each distinct frame one location or none; `stacks` remembers which
python       names Python frames, and tells apart the functions that share a name
native       names one native frame, and asks `hiding` and `plumbing` whether to show it
builtins     the Python names of built-ins and extension functions
library      a module's symbols: `files` and `debuginfod` find them, `elf` and `table` read them
names        turns a symbol into a frame's name, with `demangle`
source       adds files, lines and inlined functions from `dwarf`, within a time budget
cython_lines turns the lines of Cython's C into those of its source
perf_map     JIT code and the kernel, which only the recording machine can name
switches     says what would make a JIT name its code
label_caps   says what the store did to labels that were too many
compression  unpacks compressed sections a piece at a time
cache        keeps what is costly to work out, up to a cap
"""
