"""A process's resident memory, as a comment: a pprof file has no other place for it."""

import re

from selfprof._model.profile import ProcessMemory, Reading

PREFIX = "#selfprof memory="

_NUMBERS = r"-?[0-9]{1,20}(?: -?[0-9]{1,20})"
_COMMENT = re.compile(rf"({_NUMBERS}{{2}});([\w ]{{0,200}})((?:;{_NUMBERS}{{5}}){{1,1000}})")


def to_comment(process: ProcessMemory) -> str:
    head = f"{process.pid} {process.identity} {process.resident_at_start}"
    readings = (" ".join(map(str, it)) for it in process.readings)
    return PREFIX + ";".join([head, " ".join(process.allocators), *readings])


def from_comment(comment: str) -> ProcessMemory | None:
    found = _COMMENT.fullmatch(comment.removeprefix(PREFIX))
    if not found:
        return None
    pid, identity, at_start = map(int, found[1].split())
    readings = tuple(Reading._make(map(int, it.split())) for it in found[3].split(";")[1:])
    return ProcessMemory(pid, identity, at_start, tuple(found[2].split()), readings)
