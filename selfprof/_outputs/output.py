"""Where a session's samples go. Making an output checks that it will work."""

import math
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from time import monotonic, thread_time

from selfprof import _formats
from selfprof._model.profile import ProfileData
from selfprof._model.recording import Recording
from selfprof._profiler.accumulator import Accumulator
from selfprof._support.errors import Error
from selfprof._support.hints import Protocol
from selfprof._support.options import SPOOL, Options

Symbolize = Callable[[Recording], ProfileData]


class Output:
    """Keeps nothing. `receive` and `cut` are called under the session's lock, and should be quick.
    Any method may raise Error: the session reports it and goes on."""

    streams = False  # whether it keeps the samples itself, so the session need keep only a sketch
    path: str | None = None  # of the one file that it writes
    due = math.inf
    ending = False  # set before the last Recording comes

    def begin(self) -> None:
        """Sampling has started, so what was there before may be replaced."""

    def receive(self, recording: Recording) -> None:
        pass

    def cut(self, whole: Accumulator) -> Recording | None:
        """What `export` should get, now that it is due. Sets the next `due`."""
        return None

    def export(self, data: ProfileData) -> None:
        pass

    def close(self, whole: ProfileData) -> None:
        pass

    def abandon(self) -> None:
        """In a forked child: let go of what belongs to the parent."""


class FileOutput(Output):
    """One profile, written at the end."""

    _CHECKPOINT_COST_SHARE = 0.02
    _UNFINISHED = "this was saved while the process ran: what it did afterwards is missing"

    def __init__(self, path: str) -> None:
        self.path: str = path
        self._suffix = _formats.suffix_of(path)
        check_writable(path)

    def expect_sudden_end(self) -> None:
        """Also write what there is so far, as often as is cheap."""
        self.due = monotonic() + 0.5

    def cut(self, whole: Accumulator) -> Recording | None:
        self.due, self._began = monotonic() + 60, thread_time()
        return whole.result()

    def export(self, data: ProfileData) -> None:
        self._write(data._replace(notices=(*data.notices, self._UNFINISHED)))
        cost = thread_time() - self._began
        self.due = monotonic() + min(max(cost / self._CHECKPOINT_COST_SHARE, 1), 60)

    def close(self, whole: ProfileData) -> None:
        self._write(whole)

    def _write(self, data: ProfileData) -> None:
        from selfprof._formats.files import write_atomically

        write_atomically(self.path, _formats.encode(data, self._suffix))


class ProvisionalOutput(FileOutput):
    """For a session without an output: a file that stays only if the process is killed."""

    def close(self, whole: ProfileData) -> None:
        with suppress(OSError):
            os.unlink(self.path)


class Sink(Protocol):
    """Takes a profile of each interval."""

    def deliver(self, data: ProfileData) -> None: ...

    def close(self) -> None: ...


class PeriodicOutput(Output):
    streams = True

    def __init__(self, options: Options, sink: Sink, symbolize: Symbolize) -> None:
        self._options, self._sink, self._symbolize = options, sink, symbolize
        self._interval = Accumulator(options)
        # Workers that start together should not all export at the same moment.
        self.due = monotonic() + options.interval * (1 - os.urandom(1)[0] / 2560)

    def receive(self, recording: Recording) -> None:
        self._interval.add(recording)

    def cut(self, whole: Accumulator) -> Recording | None:
        interval = self._options.interval
        self.due = max(self.due + interval, monotonic() + interval / 2)
        ended, self._interval = self._interval, Accumulator(self._options)
        return ended.result()

    def export(self, data: ProfileData) -> None:
        self._sink.deliver(data)

    def close(self, whole: ProfileData) -> None:
        try:
            if last := self._interval.result():
                self._sink.deliver(self._symbolize(last))
        finally:
            self._sink.close()


def check_writable(path: str) -> None:
    """Raise now rather than after the work, and leave the file as it is."""
    try:
        mode = os.stat(path).st_mode if os.path.exists(path) else stat.S_IFREG
        if os.path.exists(path) and not os.access(path, os.W_OK):
            raise PermissionError(0, "Permission denied")
        if stat.S_ISREG(mode):
            folder, name = os.path.split(os.path.realpath(path))
            if len(os.fsencode(name)) > os.pathconf(folder, "PC_NAME_MAX"):
                raise OSError(0, "File name too long")
            probe = os.path.join(folder, f".selfprof-{os.urandom(8).hex()}.tmp")
            os.close(os.open(probe, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))
            os.unlink(probe)
    except OSError as error:
        raise Error(f"cannot write {path}: {error.strerror}") from None


def is_url(output: str) -> bool:
    return output.lower().startswith(("http://", "https://"))


def anchored(output: str) -> str:
    """The same place, wherever the program goes next."""
    if is_url(output):
        return output
    try:
        path = os.path.expanduser(output)
        return path if os.path.isabs(path) else os.path.join(os.getcwd(), path)
    except OSError as error:
        raise Error(f"cannot write {output}: {error.strerror}") from None


def path_for_process(output: str, *, is_child: bool) -> str:
    pid = str(os.getpid())
    if "{pid}" in output or not is_child:
        return output.replace("{pid}", pid)
    split = len(output) - len(_formats.suffix_of(output))
    return f"{output[:split]}.{pid}{output[split:]}"


def make_output(options: Options, symbolize: Symbolize, *, is_child: bool) -> Output:
    output = options.output
    if output is None:
        return Output()
    if is_url(output):
        from selfprof._outputs.pyroscope import Pyroscope

        return PeriodicOutput(options, Pyroscope(options), symbolize)
    if output.endswith("/") or os.path.isdir(output):
        from selfprof._outputs.directory import Directory

        folder = path_for_process(output, is_child=False)
        return PeriodicOutput(options, Directory(folder, options.max_bytes), symbolize)
    path = path_for_process(output, is_child=is_child)
    if _formats.suffix_of(path) == SPOOL:
        from selfprof._outputs.spool import SpoolOutput

        return SpoolOutput(path, options)
    return FileOutput(path)
