"""Reads spools, which the C core writes. docs/internals/spool-format.md specifies the bytes.

layout    the entries, records and columns
decoder   one segment's records to blocks of rows, whose missing names `promises` fills in
reader    a whole file: between two times, or while it grows
totals    adds a file's rows up
"""
