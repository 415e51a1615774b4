"""The profiles in a directory, and which of them belong to a range of time."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import BinaryIO, NamedTuple

from selfprof._formats import detect
from selfprof._formats.spool import reader
from selfprof._support.errors import Error, FormatError, OptionError

_SUFFIXES = (".pb.gz", ".pb.zst", ".pb", ".pprof", ".spool", ".folded")


class Choice(NamedTuple):
    """A file, and for a spool the seconds from its own start that are wanted."""

    path: str
    since: float | None = None
    until: float | None = None


def files_in(directory: str) -> list[Choice]:
    try:
        names = sorted(os.listdir(directory))
    except OSError as error:
        raise Error(f"cannot read {directory}: {error.strerror}") from error
    paths = [
        os.path.join(directory, name)
        for name in names
        if name.lower().endswith(_SUFFIXES) and not name.startswith(".")
    ]
    if files := [Choice(it) for it in paths if os.path.isfile(it)]:
        return files
    raise FormatError(f"{directory} holds no profiles ({', '.join(_SUFFIXES)})")


@contextmanager
def unless_deleted() -> Iterator[None]:
    """A running program deletes its oldest profiles to stay under the size cap."""
    try:
        yield
    except Error as error:
        if not isinstance(error.__cause__, FileNotFoundError):
            raise


def files_between(
    directory: str, since: float | None, until: float | None, progress: Callable[[str], None]
) -> tuple[list[Choice], tuple[str, ...]]:
    """The files and some notices. Times count from the first one's start or the last one's end."""
    files, extents = files_in(directory), {}
    for number, (path, _, _) in enumerate(files, 1):
        progress(f"finding the times of file {number} of {len(files)}")
        with unless_deleted():
            if extent := _extent(path, needs_end=min(since or 0, until or 0) < 0):
                extents[path] = extent
    first_ns = min((it.start_ns for it in extents.values()), default=0)
    last_ns = max((it.end_ns for it in extents.values()), default=0)

    def moment(seconds: float | None, unlimited: int) -> int:
        if seconds is None:
            return unlimited
        return round(seconds * 1e9) + (last_ns if seconds < 0 else first_ns)

    low, high = moment(since, first_ns), moment(until, 1 << 80)
    chosen, reach = [], [low, high]
    for path, (start_ns, end_ns, is_spool) in extents.items():
        if start_ns >= high or low >= high:
            continue
        if is_spool:
            begin, end = max(low - start_ns, 0) / 1e9, (high - start_ns) / 1e9
            chosen.append(Choice(path, begin or None, None if until is None else end))
        elif end_ns > low:
            chosen.append(Choice(path))
            reach += start_ns, end_ns
    if not chosen:
        length = (last_ns - first_ns) / 1e9
        raise OptionError(f"{directory} covers {length:.1f} s, and has no profile in that range")
    if (min(reach), max(reach)) == (low, high):
        return chosen, ()
    begin, end = (max(min(it, last_ns) - first_ns, 0) / 1e9 for it in (min(reach), max(reach)))
    return chosen, (
        f"files without sample times are taken whole, so this reaches from {begin:.1f} s to "
        f"{end:.1f} s of the directory's {(last_ns - first_ns) / 1e9:.1f} s",
    )


class _Extent(NamedTuple):
    start_ns: int
    end_ns: int
    is_spool: bool


def _extent(path: str, *, needs_end: bool) -> _Extent | None:
    """None for a spool that is still empty. Finding a spool's end means reading all of it."""
    if reader.is_spool(path):
        windows = (it.window for it in reader.blocks(path) if it.window.start_ns)
        if (first := next(windows, None)) is None:
            return None
        ends = [first.start_ns + first.duration_ns]
        if needs_end:
            ends.append(max((it.start_ns + it.duration_ns for it in windows), default=0))
        return _Extent(first.start_ns, max(ends), True)
    with opened(path) as file:
        data = detect.read(file, header_only=True)
    if not data.start_ns:
        raise OptionError(f"{path} does not say when it was recorded, so it has no place in time")
    return _Extent(data.start_ns, data.start_ns + data.covered_ns, False)


@contextmanager
def opened(path: str) -> Iterator[BinaryIO]:
    """Errors in reading it name the file."""
    try:
        with open(path, "rb") as file:
            yield file
    except OSError as error:
        raise Error(f"cannot read {path}: {error.strerror}") from error
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None
