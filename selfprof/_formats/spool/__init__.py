"""Reads spools, which the C core writes. docs/internals/spool-format.md specifies the bytes.

layout    the entries, records and columns
decoder   one segment's records to blocks of rows, whose missing names `promises` fills in
levels    adds up the changes of a segment's heap
reader    a whole file: between two times, or while it grows
slicing   cuts a block to a range of time
totals    adds a file's rows up
missed    adds a notice if much of the wall time has no stack
"""
