"""Austin's text format: `P7;T0:7;app.py:main:3;app.py:work:9 1042`, in microseconds or bytes."""

import re
from collections import Counter

from selfprof._formats.folded import text_lines
from selfprof._model import label_keys
from selfprof._model.profile import (
    CPU,
    WALL,
    Frame,
    IndexedSample,
    Location,
    ProfileData,
    ValueType,
)
from selfprof._support.errors import FormatError
from selfprof._support.memo import Memo, numbering

_START = re.compile(r"\s*# austin: ")
_SAMPLE = re.compile(
    r"P(\d{1,10});T([\w:]+)(?:;(.*))? (-?\d{1,15})(?:,([01]),-?\d+)?"  # time, idle and memory
)
_FRAME = re.compile(r"(.*):([^:]*):(\d{1,9})")
_MODULE = re.compile(
    r".*/(?:(?:site|dist)-packages|python3\.\d+t?)/(.*)|<frozen (.*)>|(?:.*/)?(.*)"
)
_TYPES = {
    "wall": (WALL,),
    "cpu": (CPU,),
    "full": (CPU, WALL),
    "memory": (ValueType("memory_change", "bytes"),),
}


def is_austin(head: str) -> bool:
    return _START.match(head) is not None


def decode(content: bytes) -> ProfileData:
    fields: dict[str, str] = {}
    frames: Memo[str, int] = numbering()
    totals: Counter[tuple[str, str, tuple[int, ...], bool]] = Counter()
    for number, line in text_lines(content):
        if line.startswith("#"):
            key, _, value = line[1:].partition(":")
            fields[key.strip()] = value.strip()
        elif found := _SAMPLE.fullmatch(line):
            pid, thread, names, value, idle = found.groups("")
            stack = tuple(map(frames.__getitem__, reversed(names.split(";"))))
            totals[pid, thread, stack, idle == "1"] += int(value)
        else:
            raise FormatError(f"line {number} is not a sample of Austin's: {line[-40:]!r}")
    types = _TYPES.get(fields.get("mode", ""))
    if types is None:
        raise FormatError(f"Austin's `# mode:` should be one of {', '.join(_TYPES)}")
    scale = 1000 if types[-1].unit == "nanoseconds" else 1
    samples = [
        IndexedSample(
            stack,
            ((label_keys.PID, int(pid)), (label_keys.THREAD, thread)),
            (0 if is_idle else total * scale, total * scale)[-len(types) :],
        )
        for (pid, thread, stack, is_idle), total in totals.items()
    ]
    return ProfileData(
        value_types=types,
        locations=[Location((_frame(it),)) for it in frames],
        samples=samples,
        period_type=types[-1],
        period=_nanoseconds(fields, "interval") if scale > 1 else 0,
        duration_ns=_nanoseconds(fields, "duration"),
    )


def _nanoseconds(fields: dict[str, str], key: str) -> int:
    text = fields.get(key, "")
    return 1000 * int(text) if text.isdecimal() and len(text) < 16 else 0


def _frame(text: str) -> Frame:
    found = _FRAME.fullmatch(text)
    if not found or not found[1]:  # such as ":GC:" and ":INVALID:"
        return Frame(f"[{text.strip(':') or 'no stack'}]", "marker")
    filename, function, line = found.groups()
    parts = _MODULE.fullmatch(filename)
    path = "".join(parts.groups("")) if parts else filename
    module = path.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
    return Frame(f"{module}.{function}", "python", filename, int(line))
