"""Reading a finished profile: its content says what it is, and how it is compressed."""

import gzip
import io
import re
import sys
import zlib
from collections.abc import Iterator
from json import detect_encoding
from typing import Any, BinaryIO

from selfprof._formats import austin, folded, foreign
from selfprof._formats.pprof import reader as pprof
from selfprof._formats.spool.layout import MAGIC as SPOOL_MAGIC
from selfprof._model.profile import ProfileData
from selfprof._support.errors import FormatError

MAX_BYTES = 256 << 20  # uncompressed
MAX_EXPANSION = 250  # real profiles expand 3 to 50 times
_ALWAYS_ALLOWED_BYTES = 16 << 20
_STEP_BYTES = 1 << 20

_GZIP_MAGIC = b"\x1f\x8b"
_ZSTD_MAGIC = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")
_HEAD_BYTES = 4096
_CONTROL = re.compile(r"[\x00-\x08\x10-\x12]")  # every pprof begins with some; text has none


def read(file: BinaryIO, *, header_only: bool = False) -> ProfileData:
    """pprof, folded stacks or Austin's samples: plain, gzip or zstd."""
    content = b"".join(_chunks(file, MAX_BYTES, "it is"))
    if content.startswith(_GZIP_MAGIC):
        content = _expand(content, gzip, (gzip.BadGzipFile, zlib.error))
    elif _ZSTD_MAGIC.match(content):
        zstd = _zstd()
        content = _expand(content, zstd, (zstd.ZstdError,))
    if not content:
        raise FormatError("the file is empty")
    if content.startswith(SPOOL_MAGIC):
        raise FormatError("a spool can be read only from a regular file, without compression")
    head = content[:_HEAD_BYTES].decode(detect_encoding(content), "replace")
    if austin.is_austin(head):
        return austin.decode(content)
    foreign.refuse(content)
    if not _CONTROL.search(content[:_HEAD_BYTES].decode("latin-1")):
        return folded.decode(content)
    try:
        return pprof.decode(content, header_only=header_only)
    except FormatError:
        # Text in UTF-16 or UTF-32 has zero bytes too, but no control characters, and has spaces.
        if _CONTROL.search(head) or not re.search(r"[ \t\r\n]", head):
            raise
    return folded.decode(content)


def _chunks(file: BinaryIO, limit: int, subject: str) -> Iterator[bytes]:
    size = 0
    while chunk := file.read(_STEP_BYTES):
        size += len(chunk)
        if size > limit:
            raise FormatError(f"too large: {subject} over {limit >> 20} MiB")
        yield chunk


def _zstd() -> Any:
    name = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
    try:
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
        return zstd
    except ImportError:
        advice = "" if sys.version_info >= (3, 14) else f"pip install {name}, or "
        raise FormatError(
            f"it is compressed with zstd, and {name} is not installed: {advice}decompress it first"
        ) from None


def _expand(content: bytes, codec: Any, damage: tuple[type[Exception], ...]) -> bytes:
    limit = min(MAX_BYTES, max(_ALWAYS_ALLOWED_BYTES, MAX_EXPANSION * len(content)))
    try:
        with codec.open(io.BytesIO(content)) as file:
            # Measured first, so that a bomb is refused without taking any memory.
            size = sum(map(len, _chunks(file, limit, f"its {len(content):,} bytes expand to")))
            file.seek(0)
            expanded: bytes = file.read(size)
    except EOFError:
        raise FormatError("cut short: the compressed data has no end") from None
    except damage as error:
        raise FormatError(f"the compressed data is damaged ({error})") from None
    return expanded
