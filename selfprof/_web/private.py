"""A directory that the workers of one server share, and that no other user can read or add to.

Its name can be guessed, so it is checked each time it is opened, and used only by descriptor.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from selfprof._support.errors import Error
from selfprof._support.system import os, time
from selfprof._web import servers

USUAL_PARENTS = ("/tmp", "/dev/shm")
_NAME = r"selfprof-history-\d+-(\d+)-(\d+)-\d+"


class PrivateDirectory:
    def __init__(self) -> None:
        self._name = f"selfprof-history-{os.geteuid()}-{servers.identity()}"
        chosen = os.environ.get("TMPDIR")
        self._parents = [os.path.abspath(chosen)] if chosen else USUAL_PARENTS

    @contextmanager
    def opened(self, *, make: bool = True) -> Iterator[int]:
        """Yield its descriptor. Any OSError, from the block too, becomes an Error."""
        for parent in self._parents:
            self.path = os.path.join(parent, self._name)
            try:
                if make:
                    with suppress(FileExistsError):
                        os.mkdir(self.path, 0o700)
                descriptor = _open(self.path)
                break
            except OSError as error:
                failure = f"cannot use {self.path}: {error.strerror}"
        else:
            raise Error(failure)
        try:
            yield descriptor
        except OSError as error:
            raise Error(f"cannot use {self.path}: {error.strerror}") from None
        finally:
            os.close(descriptor)

    def remove(self) -> None:
        _remove(self.path)

    def remove_abandoned(self, idle_seconds: float) -> None:
        """Remove the directories that this user's servers left behind when they were killed."""
        is_ours, parent = re.compile(_NAME).fullmatch, os.path.dirname(self.path)
        own = is_ours(self._name)
        with suppress(OSError), os.scandir(parent) as entries:
            for entry in entries:
                if own and (found := is_ours(entry.name)) and entry.name != self._name:
                    with suppress(OSError):
                        idle = time.time() - entry.stat(follow_symlinks=False).st_mtime
                        is_dead = found[1] == own[1] and not is_alive(int(found[2]))
                        if is_dead or idle > idle_seconds:
                            _remove(entry.path)


def existing(parents: list[str]) -> Iterator[tuple[str, int]]:
    """The paths of this user's servers' directories, each with the pid of the server's master."""
    for parent in parents:
        names = []
        with suppress(OSError):
            names = os.listdir(parent)
        for name in names:
            found = re.fullmatch(_NAME, name)
            if found and name.startswith(f"selfprof-history-{os.geteuid()}-"):
                yield os.path.join(parent, name), int(found[2])


@contextmanager
def opened(path: str) -> Iterator[int]:
    descriptor = _open(path)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except PermissionError:
        pass
    except (ProcessLookupError, OverflowError):
        return False
    return True


def _open(path: str) -> int:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    status = os.fstat(descriptor)
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        os.close(descriptor)
        raise PermissionError(0, "it is not this user's alone")
    return descriptor


def _remove(path: str) -> None:
    with suppress(OSError):
        with opened(path) as descriptor:
            for name in os.listdir(descriptor):
                with suppress(FileNotFoundError):
                    os.unlink(name, dir_fd=descriptor)
        os.rmdir(path)
