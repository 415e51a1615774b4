"""Takes bytes from the C core."""

from collections.abc import Callable

from selfprof._native._core import ffi, lib


def fetch(function: Callable[..., None], *arguments: object) -> bytes:
    """Call one of the functions that fill a struct sp_buffer."""
    buffer = ffi.new("struct sp_buffer *")
    try:
        function(*arguments, buffer)
        if buffer.failed:
            raise MemoryError
        return bytes(ffi.buffer(buffer.data, buffer.size)) if buffer.size else b""
    finally:
        lib.sp_release(buffer)


def fetch_numbers(function: Callable[..., None], *arguments: object) -> list[int]:
    return memoryview(fetch(function, *arguments)).cast("Q").tolist()
