"""The names of outputs."""

import stat

from selfprof._formats.files import temporary_beside
from selfprof._formats.suffixes import suffix_of
from selfprof._support.errors import Error
from selfprof._support.system import os


def check_writable(path: str) -> None:
    """Raise now rather than after the work, and leave the file as it is."""
    try:
        mode = os.stat(path).st_mode if os.path.exists(path) else stat.S_IFREG
        if os.path.exists(path) and not os.access(path, os.W_OK):
            raise PermissionError(0, "Permission denied")
        if stat.S_ISREG(mode):
            folder, name = os.path.split(real := os.path.realpath(path))
            if len(os.fsencode(name)) > os.pathconf(folder, "PC_NAME_MAX"):
                raise OSError(0, "File name too long")
            probe = temporary_beside(real)
            os.close(os.open(probe, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
            os.unlink(probe)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None


def is_url(output: str) -> bool:
    return output.lower().startswith(("http://", "https://"))


def is_directory(output: str) -> bool:
    return output.endswith("/") or os.path.isdir(output)


def anchored(output: str) -> str:
    """The same place, wherever the program goes next."""
    if is_url(output):
        return output
    try:
        path = os.path.expanduser(output)
        return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
    except OSError as error:
        raise Error(f"cannot write {output}: {error.strerror}") from None


def path_for_process(output: str, *, is_child: bool) -> str:
    pid = str(os.getpid())
    if "{pid}" in output or not is_child:
        return output.replace("{pid}", pid)
    split = len(output) - len(suffix_of(output))
    return f"{output[:split]}.{pid}{output[split:]}"
