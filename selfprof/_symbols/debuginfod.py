"""Downloads debug files from the servers in DEBUGINFOD_URLS, into a cache on disk."""

import os
import re
import time
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import urlopen

from selfprof._symbols.elf import ElfFile

MAX_CACHE_BYTES = 4 << 30
_ASK_AGAIN_SECONDS = 600  # after every server said that it has no such file
_MAX_CACHE_FILES = 4096


def _setting(name: str, default: int) -> int:
    value = os.environ.get(f"DEBUGINFOD_{name}", "")
    return int(value) if re.fullmatch(r"[1-9][0-9]{0,15}", value) else default


def _cache_directory() -> Path:
    if shared := os.environ.get("DEBUGINFOD_CACHE_PATH"):
        return Path(shared, "selfprof")
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(caches, "selfprof", "debuginfod")


def _prune(directory: Path) -> None:
    """Remove the files that were used longest ago, but never the latest."""
    with suppress(OSError):  # another process may be pruning too
        files = sorted(
            ((it.stat(), it) for it in directory.iterdir()), key=lambda it: -it[0].st_atime
        )
        total = 0
        for count, (status, path) in enumerate(files):
            total += status.st_size
            if count and (total > MAX_CACHE_BYTES or count >= _MAX_CACHE_FILES):
                path.unlink()


class Debuginfod:
    """A server that cannot be reached is not asked again. `problems` says what went wrong."""

    def __init__(self, urls: str, progress: Callable[[str], None]) -> None:
        self._servers = [it for it in urls.split() if it.startswith(("http://", "https://"))]
        self._progress = progress
        self._directory = _cache_directory()
        self.problems: dict[str, str] = {}  # the latest of each server

    def fetch(self, build_id: str, library: str) -> str | None:
        """The path of the debug file with this build id, if it can be had."""
        if not re.fullmatch(r"[0-9a-f]{4,128}", build_id):
            return None
        path = self._directory / f"{build_id}.debug"
        with suppress(OSError):
            status = path.stat()
            if status.st_size:
                with suppress(OSError):  # a read-only cache still serves
                    os.utime(path, ns=(time.time_ns(), status.st_mtime_ns))
                return str(path)
            if time.time() < status.st_mtime + _ASK_AGAIN_SECONDS:  # an empty file is a miss
                return None
        try:
            self._directory.mkdir(0o700, parents=True, exist_ok=True)
            return self._ask_servers(build_id, library, path)
        except OSError as error:
            self.problems[""] = f"debuginfod's cache cannot be written ({error})"
            return None
        finally:
            _prune(self._directory)

    def _ask_servers(self, build_id: str, library: str, path: Path) -> str | None:
        misses = 0
        for server in list(self._servers):
            host = server.split("/")[2].rpartition("@")[2]  # never a password
            self._progress(f"Asking {host} for the debug file of {library}")
            try:
                _download(f"{server.rstrip('/')}/buildid/{build_id}/debuginfo", build_id, path)
                return str(path)
            except HTTPError as error:
                error.close()
                if error.code == 404:
                    misses += 1
                    continue
                problem = f"status {error.code}"
            except ValueError as error:
                problem = str(error)
            except (OSError, HTTPException) as error:
                problem = str(error) if isinstance(error, OSError) else type(error).__name__
                self._servers = [it for it in self._servers if it != server]
            self.problems[server] = f"debuginfod at {host} failed for {library} ({problem})"
        if misses and not self.problems:
            path.touch()
        return None


def _download(url: str, build_id: str, path: Path) -> None:
    partial = path.with_suffix(f".{os.urandom(4).hex()}.partial")
    try:
        _save(url, partial)
        try:
            with ElfFile(str(partial)) as elf:
                found = elf.build_id()
        except Exception:
            found = ""
        if found != build_id:
            raise ValueError("the file does not have the build id that was asked for")
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _save(url: str, path: Path) -> None:
    max_bytes = _setting("MAXSIZE", 2 << 30)
    deadline = time.monotonic() + _setting("MAXTIME", 300)
    with path.open("xb") as file, urlopen(url, timeout=_setting("TIMEOUT", 30)) as response:
        while chunk := response.read1(1 << 16):
            file.write(chunk)
            if file.tell() + (response.length or 0) > max_bytes:
                raise ValueError("the file is larger than DEBUGINFOD_MAXSIZE")
            if time.monotonic() > deadline:
                raise TimeoutError("it took longer than DEBUGINFOD_MAXTIME")
        if response.length:
            raise ValueError("the file was cut short")
