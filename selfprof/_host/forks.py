"""What happens at a fork, in Python. The C core has handlers of its own, which run first."""

import sys
from collections.abc import Callable

from selfprof._support.system import os, thread

_in_child: list[Callable[[], object]] = []
_locks: dict[int, thread.RLock] = {}  # by process: a parent's may be held
_noticed = _settled = os.getpid()


def call_in_child(function: Callable[[], object]) -> None:
    """Once in every descendant, in the order of these calls."""
    if not _in_child and hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=_after_fork)
    _in_child.append(function)


def call_in_parent(before: Callable[[], object], after: Callable[[], object]) -> None:
    os.register_at_fork(before=before, after_in_parent=after)


def notice() -> None:
    """Some hosts fork without Python's hooks, so whatever keeps state for a process calls this."""
    global _noticed, _settled
    pid = os.getpid()
    if _settled == pid:
        return
    with _locks.setdefault(pid, thread.RLock()):
        if _noticed != pid:  # the functions may come back here
            _noticed = pid
            try:
                for function in _in_child:
                    function()
            finally:
                _settled = pid


def _after_fork() -> None:
    # A subprocess with a preexec_fn runs the fork hooks, although it is about to exec.
    caller = sys._getframe().f_back
    if caller is None or caller.f_globals.get("__name__") != "subprocess":
        notice()
