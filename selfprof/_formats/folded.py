"""Folded stacks, as flamegraph.pl reads them: `root;caller;leaf 42` on each line."""

import io
import re
from collections import Counter
from collections.abc import Iterator
from json import detect_encoding

from selfprof._model.profile import SAMPLES, Frame, IndexedSample, Location, ProfileData
from selfprof._support.errors import FormatError
from selfprof._support.memo import Memo, numbering
from selfprof._support.pacing import breathe

MAX_LINES = 4_000_000

# The format has no escapes, so whatever would end a frame or a line is spelled out.
_SPECIAL = re.compile(r"[;\x00-\x1f\x7f-\x9f\u2028\u2029\ufeff]|^[#\s]|\s\Z")
_COUNT = re.compile(r"([0-9]{1,18})(?:\.0{0,2}|\.0{4,})?")  # 1.000 could be a thousand
_ENDS_IN_NUMBER = re.compile(r"\s[0-9]+\Z")
_TWO_NUMBERS = "every line ends in two numbers, as in a differential file; only the last is counted"
_PYTHON_FRAME = re.compile(r"\(([^()]+\.py|<[^()]+>)(?::([0-9]{1,9}))?\)")  # py-spy: f (a.py:3)


def encode(data: ProfileData) -> bytes:
    def text(index: int) -> str:
        return ";".join(_escape(frame.name) for frame in reversed(data.locations[index].frames))

    texts = Memo(text)
    totals: Counter[str] = Counter()
    for sample in data.samples:
        totals[";".join(map(texts.__getitem__, reversed(sample.stack)))] += sample.values[-1]
        breathe()
    # Time is written in periods: sample counts would leave out what was lost or came late.
    timed = data.value_types[-1].unit == data.period_type.unit == "nanoseconds"
    unit = data.period if timed and data.period > 0 else 1
    lines, carry = [], unit // 2
    for stack in sorted(totals):
        count, carry = divmod(totals[stack] + carry, unit)  # carried, so that the total is right
        if count:
            lines.append(f"{stack} {count}\n".encode("utf-8", "backslashreplace"))
        breathe()
    return b"".join(lines)


def _escape(name: str) -> str:
    def spell(match: re.Match[str]) -> str:
        code = ord(match[0])
        return f"\\x{code:02x}" if code < 0x100 else f"\\u{code:04x}"

    return _SPECIAL.sub(spell, name) or "[unknown]"


def text_lines(content: bytes) -> Iterator[tuple[int, str]]:
    """The lines that are not blank, with their numbers, from UTF-8, UTF-16 or UTF-32."""
    lines = io.TextIOWrapper(io.BytesIO(content), detect_encoding(content), "backslashreplace")
    for number, line in enumerate(lines, 1):
        if number > MAX_LINES:
            raise FormatError(f"too large: it has over {MAX_LINES:,} lines")
        if line := line.strip().strip("\ufeff\x1a").strip():  # files joined by cat keep their marks
            yield number, line


def decode(content: bytes) -> ProfileData:
    names: Memo[str, int] = numbering()
    indexes = Memo[str, int](lambda name: names[name.strip() or "[unknown]"])
    totals: Counter[tuple[int, ...]] = Counter()
    for number, line in text_lines(content):
        if line.startswith("#"):
            continue
        *stack, last = line.rsplit(None, 1)
        count = _COUNT.fullmatch(last)
        if not count:
            expected = "a folded stack" if totals else "a pprof profile, a spool or folded stacks"
            raise FormatError(
                f"not {expected}: line {number} should end in a space and a whole number, "
                f"as in 'main;work 42', but ends in {line[-40:]!r}"
            )
        frames = stack[0].removesuffix(";").split(";") if stack else ["[no stack]"]
        totals[tuple(map(indexes.__getitem__, reversed(frames)))] += int(count[1])
    if all(name == "[no stack]" for name in names):
        raise FormatError("not a pprof profile, a spool or folded stacks: it has no stacks")
    leaves = {stack[0] for stack in totals}
    doubled = all(_ENDS_IN_NUMBER.search(name) for name, index in names.items() if index in leaves)
    return ProfileData(
        value_types=(SAMPLES,),
        locations=[Location((_frame(name),)) for name in names],
        samples=[IndexedSample(stack, (), (count,)) for stack, count in totals.items()],
        period_type=SAMPLES,
        period=1,
        notices=(_TWO_NUMBERS,) if doubled else (),
    )


def _frame(name: str) -> Frame:
    """The format has no kinds, so this goes by the conventions of common producers."""
    if name.startswith("[") and name.endswith("]"):
        return Frame(name, "marker")
    if name.endswith("_[k]"):
        return Frame(name, "kernel")
    if place := _PYTHON_FRAME.fullmatch(name, max(0, name.rfind("("))):
        return Frame(name, "python", place[1], int(place[2] or 0))
    parts = name.split(".")
    dotted = len(parts) > 1 and all(part.strip("<>").isidentifier() for part in parts)
    return Frame(name, "python" if dotted else "native")
