"""Reads batches from the core. The layouts are those of core.h."""

import os
from codecs import utf_16_le_decode, utf_32_le_decode
from collections.abc import Iterator, Sequence
from struct import Struct

from selfprof._model import markers
from selfprof._model.recording import (
    Code,
    Module,
    NamedFrame,
    NativeFrame,
    PythonFrame,
    RawFrame,
    Role,
)
from selfprof._native._core import ffi, lib
from selfprof._support.hints import Any
from selfprof._support.pacing import breathe

Row = tuple[int, int, int, int, int, int, int, int, int, int, int]
"""The fields of a struct sp_sample."""

_SAMPLE = Struct("=3q8I")
_FRAME = Struct("=Q4I")
_CODE = Struct("=i6I")
_MODULE = Struct("=5Q6I")

_MARKERS = (
    markers.LOST,
    markers.UNSAMPLED,
    markers.SELFPROF,
    markers.TRUNCATED,
    markers.NATIVE_GAP,
    markers.PARTIAL,
    markers.NO_PYTHON,
    markers.AWAITING,
)
_ROLES: tuple[Role, ...] = ("leaf", "eval", "between", "root")
# By bytes a character. Looking a codec up by its name would import it, on the collector thread.
_DECODERS = {2: utf_16_le_decode, 4: utf_32_le_decode}
_NO_OFFSET = 0xFFFFFFFF
_PYTHON, _NATIVE, _KERNEL = lib.SP_PYTHON, lib.SP_NATIVE, lib.SP_KERNEL

_new = tuple.__new__  # a NamedTuple's own constructor is twice as slow


class Decoder:
    """Keeps the tables that a batch's ids refer to."""

    def __init__(self) -> None:
        self._begin_epoch()
        self._epoch_is_over = False
        self._in_step = True
        self._reserved: dict[PythonFrame, int] = {}
        self._undefined: list[PythonFrame] = []

    def _begin_epoch(self) -> None:
        self.frames: list[RawFrame] = [NamedFrame(name, "marker") for name in _MARKERS]
        self._codes: list[Code] = []
        self._texts: dict[str, str] = {}  # many codes share each module and file
        self._modules: dict[int, Module] = {}

    def _catch_up(self) -> None:
        if not self._in_step:  # an exception, such as Ctrl-C, made us miss descriptions
            lib.sp_end_epoch()
        if self._epoch_is_over or not self._in_step:
            self._begin_epoch()
            self._reserved, self._undefined = {}, []
        self._epoch_is_over, self._in_step = False, True

    def ids_of(self, frames: Sequence[PythonFrame]) -> list[int]:
        """Ids for frames that the core did not see. They are valid after the next take."""
        self._catch_up()
        self._in_step = False
        for frame in frames:
            if frame not in self._reserved and (number := lib.sp_reserve_frames(1)):
                self._reserved[frame] = number
                self._undefined.append(frame)
        self._in_step = True
        return [self._reserved.get(frame, lib.SP_LOST) for frame in frames]

    def take(self, *, settle: bool) -> tuple[Iterator[Row], bytes]:
        """The samples since the last take, and the heap that holds their stacks and labels."""
        self._catch_up()
        self._in_step = False
        batch = lib.sp_take(settle)
        if batch.frames.size or batch.codes.size or batch.modules.size:
            self._read_modules(_bytes(batch.modules))
            self._read_codes(_bytes(batch.codes))
            self._read_frames(_bytes(batch.frames))
        self._epoch_is_over, self._in_step = batch.ends_epoch, True
        return _SAMPLE.iter_unpack(_bytes(batch.samples)), _bytes(batch.heap)

    def _read_modules(self, data: bytes) -> None:
        at = 0
        while at < len(data):
            bias, start, end, offset, inode, number, interpreter, *sizes, _ = _MODULE.unpack_from(
                data, at
            )
            (path, build_id, image), at = _split(data, at + _MODULE.size, sizes)
            self._modules[number] = Module(
                path=os.fsdecode(path),
                build_id=build_id.hex(),
                bias=bias,
                start=start,
                end=end,
                file_offset=offset,
                generation=number,
                inode=inode,
                interpreter=bool(interpreter),
                image=image,
            )

    def _read_codes(self, data: bytes) -> None:
        at = 0
        while at < len(data):
            breathe()
            first_line, *fields = _CODE.unpack_from(data, at)
            texts, at = _split(data, at + _CODE.size, fields[:3])
            module, name, filename = map(_text, texts, fields[3:])
            module, shared = module or stem_of(filename), self._texts.setdefault
            code = (shared(module, module), name, shared(filename, filename), first_line)
            self._codes.append(_new(Code, code))

    def _read_frames(self, data: bytes) -> None:
        add, undefined = self.frames.append, iter(self._undefined)
        self._undefined = []
        for address, kind, role, owner, detail in _FRAME.iter_unpack(data):
            breathe()
            if kind == _PYTHON:
                add(_new(PythonFrame, (self._codes[owner], detail)))
            elif kind == _NATIVE:
                start = 0 if detail == _NO_OFFSET else address - detail
                add(_new(NativeFrame, (self._modules.get(owner), address, start, _ROLES[role])))
            elif kind == _KERNEL:
                add(NamedFrame("", "kernel", address))
            else:
                add(next(undefined))


def _bytes(buffer: Any) -> bytes:
    return bytes(ffi.buffer(buffer.data, buffer.size)) if buffer.size else b""


def _split(data: bytes, at: int, sizes: Sequence[int]) -> tuple[list[bytes], int]:
    parts = []
    for size in sizes:
        parts.append(data[at : at + size])
        at += size
    return parts, at


def _text(characters: bytes, width: int) -> str:
    if width == 1:
        return characters.decode("latin-1")
    try:
        text = _DECODERS[width](characters, "surrogatepass", True)[0]
    except UnicodeDecodeError:
        text = _DECODERS[width](characters, "replace", True)[0]
    return text.encode("utf-8", "backslashreplace").decode()


def stem_of(filename: str) -> str:
    """Stands in for the module's name where the globals have none."""
    return os.path.splitext(os.path.basename(filename))[0]
