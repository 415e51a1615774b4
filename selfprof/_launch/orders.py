"""What a launcher tells the processes that it starts, as the value of SELFPROF_START.

The options do not travel as SELFPROF_HZ and its like, which a program's own `start()` would read.
"""

import marshal
import sys
from contextlib import suppress
from typing import Any, NamedTuple

from selfprof._support.options import environment_name
from selfprof._support.system import open, os

VARIABLE = "SELFPROF_START"
RUN, RECORD = "run", "record"
FAILURE = ".failure"  # the suffix of a file that says why a process is not sampled

_VERSION = 2  # of marshal, which every Python reads


class Orders(NamedTuple):
    launcher: str
    options: dict[str, Any]  # never secrets, which stay in their own variables
    directory: str = ""  # for spools
    quiet: bool = False
    restore: tuple[tuple[str, str | None], ...] = ()  # variables, as they were before the launch

    def encode(self) -> str:
        return f"{self.launcher}:{marshal.dumps(self[1:], _VERSION).hex()}"


def decode(value: str) -> Orders | None:
    """None if this is not a launcher's value."""
    launcher, _, content = value.partition(":")
    if launcher not in (RUN, RECORD) or not content:
        return None
    return Orders(launcher, *marshal.loads(bytes.fromhex(content)))


def with_defaults(given: dict[str, Any], **defaults: object) -> dict[str, Any]:
    """A launcher's own defaults rank below the flags and the environment."""
    unset = {k: v for k, v in defaults.items() if not os.environ.get(environment_name(k))}
    return {**unset, **given}


def report_failure(directory: str, error: Exception) -> None:
    """Leave the error in a file for the launcher: the process's stderr may be someone's data."""
    path = os.path.join(directory, f"{os.getpid()}{FAILURE}")
    with suppress(OSError), open(path, "wb") as file:
        file.write(f"{sys.executable} was not sampled: {error}".encode(errors="backslashreplace"))
