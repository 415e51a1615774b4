"""Writes made-up recordings as a spool, from the specification alone and without any economy."""

from selfprof._formats.spool import layout
from selfprof._model import label_keys
from selfprof._model.recording import NativeFrame, PythonFrame, unpack_stack

HEADER = layout.pack_header(2)
ENDING = layout.ENDINGS[-1]


def column(numbers):
    words = [it.to_bytes(8, "little", signed=True) for it in numbers]
    return bytes(word[plane] for plane in range(8) for word in words).rstrip(b"\0")


def utf8(*texts):
    return [it.encode(errors="surrogateescape") for it in texts]


def frame_entries(frames):
    modules = codes = 0
    for frame in frames:
        if isinstance(frame, PythonFrame):
            yield layout.CODE.pack(frame.code[3:], utf8(*frame.code[:3]))
            yield layout.PYTHON_FRAME.pack((codes, frame.line))
            codes += 1
        elif isinstance(frame, NativeFrame):
            if module := frame.module:
                yield layout.MODULE.pack(module[2:-1], [*utf8(*module[:2]), module.image])
                modules += 1
            role = layout.ROLES.index(frame.role)
            yield layout.NATIVE_FRAME.pack((modules if module else 0, *frame[1:3], role))
        else:
            kind = layout.NAMED_KINDS.index(frame.kind)
            yield layout.NAMED_FRAME.pack((frame.address, kind), utf8(frame.name))


def label_entries(labels):
    yield layout.LABEL_SET.pack()
    for key, value in labels:
        if key in label_keys.OF_WAITS:
            yield layout.WAIT_LABEL.pack((), utf8(key, value))
        else:
            yield layout.pack_labels([(key, value)])


def entries(recording):
    window, frames, rows = recording
    yield layout.PROCESS.pack((window.pid, window.period), utf8(*window[1:4]))
    for value_type in window.value_types:
        yield layout.VALUE_TYPE.pack((), utf8(*value_type))
    yield from frame_entries(frames)
    for row in rows:
        yield from label_entries(row.labels)
    stacks, count = [unpack_stack(row.stack) for row in rows], len(rows)
    added = [column(map(len, stacks)), column(it for stack in stacks for it in stack)]
    yield layout.STACKS.pack((count,), [b"", b"", *added])
    for notice in window.notices:
        yield layout.NOTICE.pack((), utf8(notice))
    ticks = [row.time_ns // layout.TIME_UNIT_NS for row in rows] or [0]
    steps = [0, *map(int.__sub__, ticks[1:], ticks)]
    values = [value for row in rows for value in row.values]
    columns = [range(1, count + 1), range(count), range(count), steps, values]
    yield layout.WINDOW.pack((*window[5:8], ticks[0], count, count), [*map(column, columns)])


def segment(recording):
    return HEADER + layout.pack_record(b"".join(entries(recording)))


def spooled(recordings):
    return b"".join(map(segment, recordings)) + ENDING
