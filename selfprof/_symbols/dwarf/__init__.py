"""Files, lines and inlined functions from DWARF.

pyelftools decodes the headers, and every entry and range list that we use. It is too slow, and
keeps too much, to pass over a whole unit, so `outline` and `lines` do that and keep arrays.

reader    address -> unit -> function -> inlined functions
outline   where a unit's functions are, without decoding the rest
lines     a unit's line table
streams   sections as streams, read on demand and against the clock
"""
