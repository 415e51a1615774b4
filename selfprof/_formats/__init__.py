"""Files that programs read, one module or package for each format.

pprof, spool, folded  are both written and read; the C core writes spools
firefox, speedscope   are only written, with the help of `tracks`
austin                is only read

detect    reads a file by what its content says that it is
foreign   recognizes the formats that selfprof does not read, and says how to convert them
suffixes  picks the format to write from a file's name
files     writes a file so that nobody sees half of it
"""
