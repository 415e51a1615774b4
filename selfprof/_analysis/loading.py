"""The public functions that read and combine profiles: `load`, `merge` and `read_samples`."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping

from selfprof._analysis import directories
from selfprof._analysis.directories import Choice
from selfprof._analysis.profile import (
    Profile,
    Sample,
    labels_argument,
    path_argument,
    resolve_samples,
)
from selfprof._formats import detect
from selfprof._formats.spool import reader
from selfprof._formats.spool.totals import add_up
from selfprof._model import label_keys, operations
from selfprof._model.profile import ProfileData
from selfprof._support.errors import OptionError
from selfprof._support.memo import Memo
from selfprof._support.options import NativeSymbolizer, Options, resolve
from selfprof._support.warnings import warn_once
from selfprof._symbols.hiding import names_library
from selfprof._symbols.symbolizer import Symbolizer

_Path = str | os.PathLike[str]
_Progress = Callable[[str], None]


def load(
    path: _Path,
    *,
    since: float | None = None,
    until: float | None = None,
    thread: str | Iterable[str] | None = None,
    labels: Mapping[str, object] | None = None,
    timed: bool = True,
    dwarf: bool = True,
    debug_dirs: Iterable[_Path] | None = None,
    hide: Iterable[str] | None = None,
    interpreter_frames: bool | None = None,
    symbolizer: NativeSymbolizer | None = None,
    progress: _Progress | None = None,
) -> Profile:
    """Read a pprof file, a spool or folded stacks, or merge those in a directory.

    `thread` and `labels` keep the samples that have the given value, or one of a list.
    `hide` names libraries whose time goes to their callers, as in `start()`. `progress` is called
    with a line of text now and then. The rest applies to spools:

    - `since` and `until` are seconds from its start or, if negative, from its end. They also
      apply to a directory, whose other files are taken whole if they reach into the range.
    - `timed` keeps the times of samples, which a timeline needs.
    - `dwarf`, `debug_dirs`, `interpreter_frames` and `symbolizer` are as in `start()`.
    """
    name = path_argument(path)
    _check_seconds(since, until)
    wanted = _wanted_labels(thread, labels)
    symbols = _Symbols(dwarf, debug_dirs, hide, interpreter_frames, symbolizer, progress)

    def parts(file: Choice) -> Iterator[ProfileData]:
        for data in _read(*file, timed, symbols, progress):
            yield operations.select(data, labels=wanted)

    if not os.path.isdir(name):
        found = list(parts(Choice(name, since, until)))
        return Profile(found[0] if len(found) == 1 else operations.merge(found))
    say = progress or (lambda message: None)
    if since is None and until is None:
        return Profile(operations.merge(_read_files(directories.files_in(name), parts, say)))
    files, notices = directories.files_between(name, since, until, say)
    data = operations.merge(_read_files(files, parts, say))
    return Profile(data._replace(notices=(*data.notices, *notices)))


def merge(profiles: Iterable[Profile]) -> Profile:
    """Add up profiles. Their durations add up too, as in `go tool pprof`."""

    def data_of(profile: Profile) -> ProfileData:
        if not isinstance(profile, Profile):
            raise OptionError(f"merge() takes profiles, not {profile!r:.80}; load() reads a file")
        return profile._data

    if isinstance(profiles, str) or not isinstance(profiles, Iterable):
        raise OptionError(f"merge() takes a list of profiles, not {profiles!r:.80}")
    return Profile(operations.merge(map(data_of, profiles)))


def read_samples(
    path: _Path,
    *,
    follow: bool = False,
    since: float | None = None,
    until: float | None = None,
    thread: str | Iterable[str] | None = None,
    labels: Mapping[str, object] | None = None,
    dwarf: bool = True,
    debug_dirs: Iterable[_Path] | None = None,
    hide: Iterable[str] | None = None,
    interpreter_frames: bool | None = None,
    symbolizer: NativeSymbolizer | None = None,
) -> Iterator[Sample]:
    """Each sample of a spool, with its time, in bounded memory. Options are as in `load()`.

    With `follow` it waits for more at the end of the file, until the program stops sampling or
    `until` has passed. Notices go to the `selfprof` logger.
    """
    name = path_argument(path)
    _check_seconds(since, until)
    wanted = _wanted_labels(thread, labels)
    symbols = _Symbols(dwarf, debug_dirs, hide, interpreter_frames, symbolizer, None)

    def samples() -> Iterator[Sample]:
        for recording in reader.read(
            name, follow=follow, since=since, until=until, expect_end=True
        ):
            data = symbols.get().symbolize(recording)
            for notice in data.notices:
                warn_once(f"{name}: {notice}", f"{name}: {notice}")
            yield from resolve_samples(operations.select(data, labels=wanted))

    return samples()


class _Symbols:
    """Checks the options at once, and makes the symbolizer only if a spool needs it."""

    def __init__(
        self,
        dwarf: bool,
        debug_dirs: Iterable[_Path] | None,
        hide: Iterable[str] | None,
        interpreter_frames: bool | None,
        symbolizer: NativeSymbolizer | None,
        progress: _Progress | None,
    ) -> None:
        given = {
            "dwarf": dwarf,
            "debug_dirs": debug_dirs,
            "hide": hide,
            "interpreter_frames": interpreter_frames,
            "symbolizer": symbolizer,
        }
        # Only these: SELFPROF_NATIVE=0 in the reader's environment must not drop recorded frames.
        resolved = resolve(given)
        self._options = Options(**{name: getattr(resolved, name) for name in given})
        self._progress = progress
        self._symbolizer: Symbolizer | None = None

    def get(self) -> Symbolizer:
        if self._symbolizer is None:
            self._symbolizer = Symbolizer(self._options, offline=True, progress=self._progress)
        return self._symbolizer

    def hide_libraries(self, data: ProfileData) -> ProfileData:
        """Apply the option `hide` to a profile whose frames already have their names."""
        if not self._options.hide:
            return data
        names = self._options.hide
        hidden = Memo[str, bool](lambda path: any(names_library(name, path) for name in names))
        return operations.rewrite(
            data, lambda frame: None if frame.library and hidden[frame.library] else frame
        )


def _read(
    path: str,
    since: float | None,
    until: float | None,
    timed: bool,
    symbols: _Symbols,
    progress: _Progress | None,
) -> Iterator[ProfileData]:
    if reader.is_spool(path):
        for recording in add_up(reader.blocks(path, since, until, progress=progress), timed=timed):
            yield symbols.get().symbolize(recording)
        return
    with directories.opened(path) as file:
        data = detect.read(file)
    if since is not None or until is not None:
        raise OptionError(
            f"{path} has no sample times; only a spool can be sliced by time, or a directory"
        )
    yield symbols.hide_libraries(data)


def _read_files(
    files: list[Choice], read: Callable[[Choice], Iterator[ProfileData]], progress: _Progress
) -> Iterator[ProfileData]:
    for number, file in enumerate(files, 1):
        progress(f"reading file {number} of {len(files)}")
        with directories.unless_deleted():
            yield from read(file)


def _check_seconds(since: float | None, until: float | None) -> None:
    for name, value in (("since", since), ("until", until)):
        if value is not None and not (isinstance(value, int | float) and abs(value) < 1e12):
            raise OptionError(f"{name} must be a number of seconds, not {value!r:.80}")
    if since is not None and until is not None and (since < 0) == (until < 0) and since >= until:
        raise OptionError(f"since ({since}) must be before until ({until})")


def _wanted_labels(
    thread: str | Iterable[str] | None, labels: Mapping[str, object] | None
) -> dict[str, object]:
    wanted = labels_argument(labels)
    if thread is not None:
        several = isinstance(thread, Iterable) and not isinstance(thread, str)
        wanted[label_keys.THREAD] = list(thread) if several else thread
    return wanted
