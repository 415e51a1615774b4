"""Reading a finished profile: its content says what it is, and how it is compressed."""

import re
import sys
import zlib
from collections.abc import Callable
from typing import Any, BinaryIO

from selfprof._formats import folded
from selfprof._formats.pprof import reader as pprof
from selfprof._formats.spool.layout import MAGIC as SPOOL_MAGIC
from selfprof._model.errors import FormatError
from selfprof._model.profile import ProfileData

MAX_BYTES = 256 << 20  # uncompressed
MAX_EXPANSION = 250  # real profiles expand 3 to 50 times
_ALWAYS_ALLOWED_BYTES = 16 << 20
_STEP_BYTES = 1 << 20

_GZIP_MAGIC = b"\x1f\x8b"
_ZSTD_MAGIC = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x10-\x12]")  # every pprof begins with some; text has none


def read(file: BinaryIO) -> ProfileData:
    """pprof or folded stacks: plain, gzip or zstd."""
    content = _read_all(file)
    if content.startswith(_GZIP_MAGIC):
        content = _expand(content, lambda: zlib.decompressobj(16 + zlib.MAX_WBITS), zlib.error)
    elif _ZSTD_MAGIC.match(content):
        zstd = _zstd()
        content = _expand(content, zstd.ZstdDecompressor, zstd.ZstdError)
    if not content:
        raise FormatError("the file is empty")
    if content.startswith(SPOOL_MAGIC):
        raise FormatError("a spool can be read only from a regular file, without compression")
    if folded.wide_encoding(content) or not _CONTROL_BYTE.search(content, 0, 4096):
        return folded.decode(content)
    return pprof.decode(content)


def _read_all(file: BinaryIO) -> bytes:
    chunks: list[bytes] = []
    while chunk := file.read(_STEP_BYTES):
        chunks.append(chunk)
        if len(chunks) * _STEP_BYTES > MAX_BYTES:
            raise FormatError(f"too large: the limit is {MAX_BYTES >> 20} MiB")
    return b"".join(chunks)


def _zstd() -> Any:
    name = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
    try:
        return __import__(name, fromlist=["_"])
    except ImportError:
        raise FormatError(
            f"it is compressed with zstd, and {name} is not installed: "
            "pip install 'selfprof[zstd]', or decompress it first"
        ) from None


def _expand(content: bytes, new_decompressor: Callable[[], Any], damage: type[Exception]) -> bytes:
    """Decompress every member of `content`, giving up as soon as it outgrows the limit."""
    limit = min(MAX_BYTES, max(_ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * len(content)))
    chunks, size = [], 0
    decompressor = new_decompressor()
    # Fed in small pieces, since a member that ends copies all the input that follows it.
    for start in range(0, len(content), 1 << 16):
        piece = content[start : start + (1 << 16)]
        while piece:
            if decompressor.eof:
                decompressor = new_decompressor()
            try:
                chunks.append(decompressor.decompress(piece, limit - size + 1))
            except damage as error:
                raise FormatError(f"the compressed data is damaged ({error})") from None
            size += len(chunks[-1])
            if size > limit:
                raise FormatError(
                    f"too large: its {len(content):,} bytes expand to over {limit >> 20} MiB"
                )
            piece = decompressor.unused_data
    if not decompressor.eof:
        raise FormatError("cut short: the compressed data has no end")
    return b"".join(chunks)
