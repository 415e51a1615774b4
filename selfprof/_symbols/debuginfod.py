"""Downloads debug files from the servers in DEBUGINFOD_URLS, into a cache on disk."""

import os
import re
import time
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.error import HTTPError, URLError
from urllib.parse import unquote_to_bytes
from urllib.request import Request, urlopen

from selfprof._symbols.elf import ElfFile

MAX_CACHE_BYTES = 4 << 30
_ASK_AGAIN_SECONDS = 600  # after every server said that it has no such file
_MAX_CACHE_FILES = 4096
_HTTP_URL = re.compile(r"(https?://)(?:([^/]*)@)?([^/@]+)([^@]*)")


class _Server(NamedTuple):
    url: str  # without credentials, so that no library's error can quote them
    name: str
    credentials: str = ""

    def request(self, build_id: str) -> Request:
        request = Request(f"{self.url.rstrip('/')}/buildid/{build_id}/debuginfo")
        if self.credentials:
            user, _, password = self.credentials.partition(":")
            pair = b64encode(unquote_to_bytes(os.fsencode(f"{user}:{password}")))
            request.add_unredirected_header("Authorization", f"Basic {pair.decode()}")
        return request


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
        self._servers: list[_Server] = []
        self._progress = progress
        self._directory = _cache_directory()
        self.problems: dict[str, str] = {}  # the latest of each server
        for number, url in enumerate(urls.split(), 1):
            if url.startswith("file://"):
                self._servers.append(_Server(url, url))
            elif found := _HTTP_URL.fullmatch(url):
                scheme, credentials, host, path = found.groups("")
                self._servers.append(_Server(scheme + host + path, host, credentials))
            elif "://" in url:  # other words, such as ima:enforcing, are settings of elfutils
                self.problems[str(number)] = (
                    f"entry {number} of DEBUGINFOD_URLS is not an http, https or file URL; "
                    "in a password, write / as %2F"
                )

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
            self._progress(f"Asking {server.name} for the debug file of {library}")
            try:
                _download(server.request(build_id), build_id, path)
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
                if isinstance(error, URLError) and isinstance(error.reason, FileNotFoundError):
                    continue  # a directory costs nothing to ask again
                problem = str(error) if isinstance(error, OSError) else type(error).__name__
                self._servers = [it for it in self._servers if it != server]
            failure = f"debuginfod at {server.name} failed for {library} ({problem})"
            self.problems[server.url] = failure
        if misses and not self.problems:
            path.touch()
        return None


def _download(request: Request, build_id: str, path: Path) -> None:
    partial = path.with_suffix(f".{os.urandom(4).hex()}.partial")
    try:
        _save(request, partial)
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


def _save(request: Request, path: Path) -> None:
    max_bytes = _setting("MAXSIZE", 2 << 30)
    deadline = time.monotonic() + _setting("MAXTIME", 300)
    with path.open("xb") as file, urlopen(request, timeout=_setting("TIMEOUT", 30)) as response:
        while chunk := response.read1(1 << 16):
            file.write(chunk)
            if file.tell() + _still_to_come(response) > max_bytes:
                raise ValueError("the file is larger than DEBUGINFOD_MAXSIZE")
            if time.monotonic() > deadline:
                raise TimeoutError("it took longer than DEBUGINFOD_MAXTIME")
        if _still_to_come(response):
            raise ValueError("the file was cut short")


def _still_to_come(response: object) -> int:
    """The bytes that an HTTP server has promised. A file:// URL promises none."""
    return getattr(response, "length", None) or 0
