"""Imports what an export needs before it is needed.

`start()` leaves these modules out to be quick. But by the end, the process may have become a user
who cannot read them, or a deployment may have replaced them. And once gevent has patched the locks,
an import on one of our threads can deadlock with one of the host's.
"""

import os
import sys
from collections.abc import Callable
from contextlib import suppress

from selfprof import _formats
from selfprof._model.profile import CPU, SAMPLES, ProfileData
from selfprof._support.options import Options
from selfprof._support.pacing import breathe

# Leaves first, so that our thread can give up the GIL between them: no import lock is held then.
_SYMBOLS = "cache elf files table library hiding native source perf_map symbolizer"
_USUAL = (
    *("enum", "re", "typing", "array", "zlib", "selfprof._formats.files"),
    *(f"selfprof._symbols.{it}" for it in _SYMBOLS.split()),
)
_OCCASIONAL = (
    "binascii fnmatch logging lzma selfprof._reports.text selfprof._model.operations "
    "selfprof._symbols.demangle.cxx selfprof._symbols.demangle.cython "
    "selfprof._symbols.demangle.rust"
)
_USER_CHANGES = ("setuid", "seteuid", "setreuid", "setresuid")

_suffixes: set[str] = set()  # of the outputs so far
_extras: set[str] = set()  # modules that some output needs
_guards_user = False


def for_export(path: str | None) -> None:
    _load(*_USUAL)
    _rehearse(_suffix(path))


def in_time(options: Options, path: str | None, *modules: str) -> None:
    """See to it that everything for this output is imported before that becomes impossible."""
    global _guards_user
    _suffixes.update((_suffix(path), _suffix(None)))
    _extras.update(modules, ["selfprof._symbols.dwarf.reader"] if options.dwarf else [])
    if getattr(sys.modules.get("gevent.monkey"), "saved", None):
        _load_all(*_extras)
    if not _guards_user and os.geteuid() == 0 and (_is_closed(os.__file__) or _is_closed(__file__)):
        _guards_user = True
        for name in _USER_CHANGES:
            setattr(os, name, _loading_first(getattr(os, name)))


# gevent calls the next two as plugins, in every process that it patches.


def before_gevent_patches(event: object) -> None:
    """Waits for an import that is under way on our thread. An extra could import ssl too soon."""
    if _suffixes and getattr(event, "module_name", "") in ("thread", "_thread", "threading"):
        _load_all()


def after_gevent_patches(event: object) -> None:
    _load(*_extras)


def _load_all(*extras: str) -> None:
    _load(*_USUAL, *_OCCASIONAL.split(), *extras)
    for suffix in list(_suffixes):
        _rehearse(suffix)


def _loading_first(change_user: Callable[..., None]) -> Callable[..., None]:
    def changing_user(*ids: int) -> None:
        _load_all(*_extras)
        change_user(*ids)

    return changing_user


def _is_closed(path: str) -> bool:
    with suppress(OSError):
        path = os.path.realpath(path)
        while (path := os.path.dirname(path)) != "/":
            if not os.stat(path).st_mode & 1:
                return True
    return False


def _suffix(path: str | None) -> str:
    return _formats.suffix_of(path) if path else ".pb.gz"


def _load(*names: str) -> None:
    for name in names:
        with suppress(Exception):  # the export will report it
            __import__(name)
        breathe()


def _rehearse(suffix: str) -> None:
    with suppress(Exception):
        _formats.encode(ProfileData((SAMPLES, CPU), [], []), suffix)
