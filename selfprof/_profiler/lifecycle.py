"""The sessions of this process, and what becomes of them at a fork and at exit."""

import atexit
import os
import sys
from _thread import RLock
from collections.abc import Callable
from contextlib import suppress

from selfprof._host import multiprocess
from selfprof._model.profile import ProfileData
from selfprof._outputs.output import FileOutput, Output, ProvisionalOutput, anchored
from selfprof._profiler.session import Session
from selfprof._record import sampler
from selfprof._support.errors import Error
from selfprof._support.hints import NamedTuple
from selfprof._support.options import Options
from selfprof._support.warnings import warn_once

# Roles of which a process has at most one, and which a forked child carries on.
STARTED, LAUNCHED = "start()", "selfprof run"

AtExit = Callable[[Session, ProfileData], None]


class _Entry(NamedTuple):
    session: Session
    at_exit: AtExit | None


_lock = RLock()
_pid = os.getpid()
_entries: dict[object, _Entry] = {}  # by role, or by any other object
_cleanups: list[Callable[[], None]] = []
_hooked = False


def begin(
    key: object, options: Options, *, is_child: bool = False, at_exit: AtExit | None = None
) -> Session:
    notice_fork()
    with _lock:
        if key in _entries:
            raise Error(
                "selfprof is already started: call stop() first, or use profile(), "
                "which may overlap"
            )
        session = Session(options, is_child=is_child or multiprocess.is_importing_main())
        if options.children:
            import multiprocessing.process  # noqa: F401 (now, or it would show in the profile)
        session.begin()
        _entries[key] = _Entry(session, at_exit)
        _hook()
        if key in (STARTED, LAUNCHED):
            multiprocess.follow(key, session, _begin_in_child)
        return session


def find(key: object) -> Session | None:
    notice_fork()
    entry = _entries.get(key)
    return entry and entry.session


def end(key: object) -> ProfileData | None:
    """None if this process has no such session."""
    notice_fork()
    with _lock:
        entry = _entries.pop(key, None)
        if entry is None:
            return None
        multiprocess.unfollow(key)
    return entry.session.end()


def call_at_exit(cleanup: Callable[[], None]) -> None:
    """For other subscribers: they must be gone before Python is. A child does not inherit it."""
    notice_fork()
    _hook()
    _cleanups.append(cleanup)


def _hook() -> None:
    global _hooked
    if not _hooked:
        _hooked = True
        atexit.register(_end_all)
        os.register_at_fork(after_in_child=_after_fork)
        sampler.call_after_c_fork(lambda _: notice_fork())
    multiprocess.call_at_worker_exit(_end_all, _expect_sudden_end)


def _after_fork() -> None:
    # A subprocess with a preexec_fn runs the fork hooks, although it is about to exec.
    caller = sys._getframe().f_back
    if caller is None or caller.f_globals.get("__name__") != "subprocess":
        notice_fork()


def notice_fork() -> None:
    """Some hosts fork without Python's hooks, so everything that uses sessions checks first."""
    global _pid, _lock, _entries
    if _pid == os.getpid():
        return
    _pid, _lock = os.getpid(), RLock()
    inherited, _entries = _entries, {}
    _cleanups.clear()
    for key, (session, _) in inherited.items():
        session.output.abandon()
        if key in (STARTED, LAUNCHED):
            _begin_in_child(key, session.options)


def _begin_in_child(key: object, options: Options) -> None:
    try:
        if find(key) is None:
            begin(key, options, is_child=True)
    except Exception as error:
        warn_once("child", f"process {os.getpid()} is not profiled: {error}")


def _expect_sudden_end() -> None:
    """A multiprocessing pool ends its workers with SIGTERM, which is not ours to catch."""
    for session in _lasting_sessions():
        if not session.options.output:
            with suppress(Error):
                session.output = ProvisionalOutput(anchored(_default_name()))
        if isinstance(session.output, FileOutput):
            session.output.expect_sudden_end()
    multiprocess.call_before_results(_save)


def _save() -> None:
    for session in _lasting_sessions():
        try:
            session.save()
        except Exception as error:
            warn_once("save", f"a worker's profile could not be saved: {error}")


def _lasting_sessions() -> list[Session]:
    return [session for key in (STARTED, LAUNCHED) if (session := find(key))]


def _end_all() -> None:
    if _pid != os.getpid():
        return
    for cleanup in _cleanups:
        with suppress(Exception):
            cleanup()
    _cleanups.clear()
    for key, (session, at_exit) in reversed(list(_entries.items())):
        if isinstance(session.output, ProvisionalOutput):
            session.output = Output()  # a pool may kill us before the final file replaces that one
        try:
            data = end(key)
            if data is not None and at_exit:
                at_exit(session, data)
            if data is not None and key in (STARTED, LAUNCHED) and not session.options.output:
                _write_default(data)
        except Exception as error:
            warn_once("exit", f"the profile was lost at exit: {error}")
    _keep_interrupted_status()


def _keep_interrupted_status() -> None:
    """After an unhandled Ctrl-C, Python ends by SIGINT, which tells a shell to stop too. It forgets
    to when an exit function runs source text, as our imports do, unless that is interrupted too."""
    interactive = hasattr(sys, "ps1") or sys.flags.inspect
    if type(getattr(sys, "last_value", None)) is KeyboardInterrupt and not interactive:
        with suppress(KeyboardInterrupt):
            exec("raise KeyboardInterrupt")


def _default_name() -> str:
    return f"selfprof-{os.getpid()}.pb.gz"


def _write_default(data: ProfileData) -> None:
    name = _default_name()
    FileOutput(name).close(data)
    with suppress(Exception):  # it may be closed, or None
        sys.stderr.write(f"selfprof: wrote {name}\n")
        sys.stderr.flush()
