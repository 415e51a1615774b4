"""What a running process does for `selfprof record --pid`.

It spools until the recorder closes a FIFO, which also happens if the recorder is killed.
"""

from selfprof._formats.suffixes import SPOOL
from selfprof._launch.member import SpoolName
from selfprof._launch.orders import decode
from selfprof._profiler import lifecycle
from selfprof._support.options import resolve
from selfprof._support.system import os, thread

LEASE = "lease"


def begin(value: str) -> None:
    given = decode(value)
    assert given is not None
    lease = os.open(os.path.join(given.directory, LEASE), os.O_RDONLY | os.O_NONBLOCK)
    key = object()
    try:
        os.set_blocking(lease, True)
        path = os.path.join(given.directory, f"{SpoolName(os.getpid(), 0, 0)}{SPOOL}")
        options = resolve(given.options)._replace(output=path, children=False, max_bytes=None)
        lifecycle.begin(key, options)
        thread.start_new_thread(hold_lease, (lease, key))
    except BaseException:
        lifecycle.end(key)
        os.close(lease)
        raise


def hold_lease(lease: int, key: object) -> None:
    try:
        os.read(lease, 1)
    finally:
        lifecycle.end(key)
        os.close(lease)
