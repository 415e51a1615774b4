"""Runs a function when the process ends, whether it is a main program or a worker."""

import atexit
import sys
from collections.abc import Callable
from contextlib import suppress

from selfprof._host import multiprocess

_registered: set[Callable[[], None]] = set()


def call_at_exit(function: Callable[[], None], in_worker: Callable[[], None]) -> None:
    """`in_worker` is called as soon as this process is known to be multiprocessing's."""
    if function not in _registered:
        _registered.add(function)
        atexit.register(_keep_interrupted_status)
        atexit.register(function)
    multiprocess.call_at_worker_exit(function, in_worker)


def _keep_interrupted_status() -> None:
    """After an unhandled Ctrl-C, Python ends by SIGINT, which tells a shell to stop too. It forgets
    to when an exit function runs source text, as imports do, unless that is interrupted too."""
    interactive = hasattr(sys, "ps1") or sys.flags.inspect
    if type(getattr(sys, "last_value", None)) is KeyboardInterrupt and not interactive:
        with suppress(KeyboardInterrupt):
            exec("raise KeyboardInterrupt")
