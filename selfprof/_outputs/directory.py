"""A directory that gets one profile from each process at each interval, under a size cap."""

import re
from contextlib import suppress
from itertools import count

from selfprof._formats.files import write_atomically
from selfprof._formats.pprof import writer
from selfprof._formats.suffixes import PPROF
from selfprof._model.profile import ProfileData
from selfprof._outputs.paths import check_writable
from selfprof._support.errors import Error
from selfprof._support.options import DIRECTORY_BYTES
from selfprof._support.pacing import breathe
from selfprof._support.system import os, time

_OUR_NAME = re.compile(r"selfprof-\d{8}T\d{6}Z-\d+-[0-9a-f]{8}-\d+(-\d+ms-[\w-]*)?\.pb\.gz")
_OUR_TEMPORARY = re.compile(r"\.selfprof-[0-9a-f]{16}\.tmp")
_MAX_FILES = 20_000  # an idle process writes tiny ones, and each write lists them all
_ABANDONED_SECONDS = 600


class Directory:
    def __init__(self, path: str, max_bytes: int | None) -> None:
        self._path, self._max_bytes = path, max_bytes or DIRECTORY_BYTES
        self._nonce, self._numbers = os.urandom(4).hex(), count(1)  # containers repeat pids
        self._make()
        check_writable(os.path.join(path, "selfprof" + PPROF))

    def _make(self) -> None:
        try:
            os.makedirs(self._path, exist_ok=True)
        except OSError as error:
            raise Error(f"cannot make the directory {self._path}: {error.strerror}") from None

    def deliver(self, data: ProfileData) -> None:
        self.write(data)

    def write(self, data: ProfileData, remark: str = "") -> str:
        """Returns the file's path. `remark` ends the name of a slow request's profile."""
        content = writer.encode(data)
        if len(content) > self._max_bytes:
            raise Error(f"a profile of {len(content)} bytes is over max_bytes, and was dropped")
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime(data.start_ns // 10**9))
        name = f"selfprof-{stamp}-{os.getpid()}-{self._nonce}-{next(self._numbers):06}{remark}"
        self._make()
        self._trim(self._max_bytes - len(content))
        write_atomically(path := os.path.join(self._path, name + PPROF), content)
        return path

    def close(self) -> None:
        self._trim(self._max_bytes)  # processes that end together each made room only for one

    def _trim(self, allowed: int) -> None:
        """Delete the oldest profiles, of any process. Files with other names are not ours."""
        files, long_ago = [], time.time() - _ABANDONED_SECONDS
        with suppress(OSError), os.scandir(self._path) as entries:
            for entry in entries:
                breathe()
                with suppress(OSError):  # another worker may be trimming too
                    if _OUR_NAME.fullmatch(entry.name):
                        status = entry.stat(follow_symlinks=False)
                        files.append((status.st_mtime_ns, entry.path, status.st_size))
                    elif _OUR_TEMPORARY.fullmatch(entry.name) and entry.stat().st_mtime < long_ago:
                        os.unlink(entry.path)
        kept = 0
        for number, (_, path, size) in enumerate(sorted(files, reverse=True), 1):
            kept += size
            if kept > allowed or number >= _MAX_FILES:
                with suppress(OSError):
                    os.unlink(path)
