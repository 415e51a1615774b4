"""Writing a file so that nobody sees half of it."""

import stat

from selfprof._support.errors import Error
from selfprof._support.system import open, os


def write_atomically(path: str, content: bytes) -> None:
    """Give `path` this content, or raise Error and leave it as it was.

    A symbolic link is followed and stays a link. A FIFO or a device is written in place.
    """
    try:
        try:
            mode = os.stat(path).st_mode
        except FileNotFoundError:
            mode = None
        if mode is None or stat.S_ISREG(mode):
            _replace(os.path.realpath(path), content, mode)
        else:
            _write_in_place(path, content)
    except (OSError, ValueError) as error:
        raise Error(f"cannot write {path}: {getattr(error, 'strerror', None) or error}") from error


def temporary_beside(path: str) -> str:
    """Hidden and without a profile's suffix, so that readers of the directory pass it by."""
    return os.path.join(os.path.dirname(path), f".selfprof-{os.urandom(8).hex()}.tmp")


def _replace(path: str, content: bytes, old_mode: int | None) -> None:
    temporary = temporary_beside(path)
    file = open(temporary, "xb")
    try:
        with file:
            if old_mode is not None and os.fstat(file.fileno()).st_mode != old_mode:
                os.chmod(file.fileno() if os.name == "posix" else temporary, old_mode & 0o777)
            file.write(content)
        os.replace(temporary, path)
    except BaseException:
        os.unlink(temporary)
        raise


def _write_in_place(path: str, content: bytes) -> None:
    if os.name != "posix":
        with open(path, "wb") as file:
            file.write(content)
        return
    # Without O_NONBLOCK, opening a FIFO that nobody reads would hang the host for good.
    with open(os.open(path, os.O_WRONLY | os.O_NONBLOCK | os.O_NOCTTY), "wb") as file:
        os.set_blocking(file.fileno(), True)
        file.write(content)
