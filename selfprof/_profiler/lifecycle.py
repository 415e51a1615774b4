"""The sessions of this process, and what becomes of them at a fork and at exit."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from selfprof._analysis.encoding import encoder_for
from selfprof._analysis.profile import Profile
from selfprof._formats.suffixes import PPROF
from selfprof._host import exits, forks, multiprocess
from selfprof._outputs.output import FileOutput, Output, ProvisionalOutput
from selfprof._outputs.paths import anchored
from selfprof._profiler.session import Session
from selfprof._record import sampler
from selfprof._record.guest import uninterrupted
from selfprof._support.errors import Error
from selfprof._support.imports import standard_library
from selfprof._support.options import Options
from selfprof._support.system import os, thread
from selfprof._support.warnings import warn_once

# Roles of which a process has at most one, and which a forked child carries on.
STARTED, LAUNCHED = "start()", "selfprof run"

_ALREADY_STARTED = (
    "selfprof is already started: call stop() first, or use profile(), which may overlap"
)

AtExit = Callable[[Session, Profile], None]


class _Entry(NamedTuple):
    session: Session
    at_exit: AtExit | None


_lock = thread.RLock()
_pid = os.getpid()
_entries: dict[object, _Entry] = {}  # by role, or by any other object
_stopped: dict[_Entry, object] = {}  # with their keys, until their outputs are closed
_cleanups: list[Callable[[], None]] = []


def begin(
    key: object, options: Options, *, is_child: bool = False, at_exit: AtExit | None = None
) -> Session:
    forks.notice()
    if key in _entries:
        raise Error(_ALREADY_STARTED)
    _finish(key)
    with standard_library():
        session = Session(options, is_child=is_child or multiprocess.is_importing_main())
        if options.children:
            import multiprocessing.process  # noqa: F401 (now, or it would show in the profile)
        if key in (STARTED, LAUNCHED) and not options.output:
            encoder_for(PPROF)  # for the file that it leaves at exit
    uninterrupted(_enter, key, _Entry(session, at_exit))
    return session


def _enter(key: object, entry: _Entry) -> None:
    with _lock:
        if key in _entries:
            raise Error(_ALREADY_STARTED)
        entry.session.begin()
        _entries[key] = entry
        exits.call_at_exit(end_all, _expect_sudden_end)
        if key in (STARTED, LAUNCHED):
            multiprocess.follow(key, entry.session.options, _begin_in_child)


def find(key: object) -> Session | None:
    forks.notice()
    entry = _entries.get(key)
    return entry and entry.session


def end(key: object) -> Profile | None:
    """None if this process has no such session. If it is interrupted, it can be called again."""
    forks.notice()
    stopped = uninterrupted(_leave, key)
    return _finish(key, stopped)


def _leave(key: object) -> _Entry | None:
    with _lock:
        entry = _entries.pop(key, None)
        if entry is not None:
            multiprocess.unfollow(key)
            entry.session.stop()
            _stopped[entry] = key
        return entry


def _finish(key: object, entry: _Entry | None = None) -> Profile | None:
    """Finish `entry`, or else the session with this key whose end was interrupted."""
    entry = entry or next((it for it, its_key in _stopped.copy().items() if its_key == key), None)
    try:
        result = entry and entry.session.finish()
    except Exception:  # unlike an interrupt, it would only come again
        _stopped.pop(entry, None)  # type: ignore[arg-type]
        raise
    if entry and result:
        _stopped.pop(entry, None)
    return result


def call_at_exit(cleanup: Callable[[], None]) -> None:
    """Have a client of the sampler cleaned up before Python ends. Children do not inherit this."""
    forks.notice()
    exits.call_at_exit(end_all, _expect_sudden_end)
    _cleanups.append(cleanup)


def _carry_on_in_child() -> None:
    global _pid, _lock, _entries
    _pid, _lock = os.getpid(), thread.RLock()
    inherited, _entries = _entries, {}
    _stopped.clear()
    _cleanups.clear()
    for key, (session, _) in inherited.items():
        if key in (STARTED, LAUNCHED):
            _begin_in_child(key, session.options)


forks.call_in_child(_carry_on_in_child)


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
    sampler.current().reschedule()
    multiprocess.call_before_results(_save)


def _save() -> None:
    for session in _lasting_sessions():
        try:
            session.save()
        except Exception as error:
            warn_once("save", f"a worker's profile could not be saved: {error}")


def _lasting_sessions() -> list[Session]:
    return [session for key in (STARTED, LAUNCHED) if (session := find(key))]


def end_all() -> None:
    """At exit. A launcher also calls it before an end that runs no exit function."""
    if _pid != os.getpid():
        return
    for cleanup in _cleanups:
        with suppress(Exception):
            cleanup()
    _cleanups.clear()
    unfinished = [(key, entry) for entry, key in _stopped.copy().items()]
    for key, (session, at_exit) in reversed([*unfinished, *_entries.items()]):
        if isinstance(session.output, ProvisionalOutput):
            session.output = Output()  # a pool may kill us before the final file replaces that one
        try:
            result = end(key)
            if result and at_exit:
                at_exit(session, result)
            if result and key in (STARTED, LAUNCHED) and not session.options.output:
                _write_default(result)
        except Exception as error:
            warn_once("exit", f"the profile was lost at exit: {error}")


def _default_name() -> str:
    return f"selfprof-{os.getpid()}.pb.gz"


def _write_default(result: Profile) -> None:
    name = _default_name()
    FileOutput(name).write(result._data)
    with suppress(Exception):  # it may be closed, or None
        sys.stderr.write(f"selfprof: wrote {name}\n")
        sys.stderr.flush()
