"""What every output does, and the output that is one file."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Protocol

from selfprof._analysis.encoding import encoder_for
from selfprof._formats.files import write_atomically
from selfprof._formats.suffixes import suffix_of
from selfprof._model.profile import ProfileData
from selfprof._outputs.paths import check_writable
from selfprof._record.subscriptions import Subscription
from selfprof._support.system import os, time

FULL_BYTES = 16 << 20  # of a table of totals
SKETCH_BYTES = 1 << 20  # for the result of `stop()`, when the output has had the whole


class Source(Protocol):
    """An output's session."""

    def whole(self) -> ProfileData: ...

    def interval(self) -> ProfileData:
        """What has come since the last one."""


class Output:
    """Keeps nothing. Making an output checks that it will work.

    Any method may raise Error: the session reports it and goes on.
    """

    table_bytes = (FULL_BYTES, 0)  # of the session's totals, and of the intervals that were taken
    is_continuous = False
    subscriptions: Sequence[Subscription] = ()  # besides the session's totals
    path: str | None = None  # of the one file that it writes
    due = math.inf

    def begin(self) -> None:
        """Sampling has started, so what was there before may be replaced."""

    def export(self, source: Source) -> None:
        """Put out what there is: because that is due, or because the process may be killed."""

    def close(self, source: Source) -> None:
        pass


class FileOutput(Output):
    """One profile, written at the end."""

    _CHECKPOINT_COST_SHARE = 0.02
    _UNFINISHED = "this was saved while the process ran: what it did afterwards is missing"

    def __init__(self, path: str) -> None:
        self.path: str = path
        self._encode = encoder_for(suffix_of(path))
        check_writable(path)

    def expect_sudden_end(self) -> None:
        """Also write what there is so far, as often as is cheap."""
        self.due = time.monotonic() + 0.5

    def export(self, source: Source) -> None:
        self.due, began = time.monotonic() + 60, time.thread_time()
        data = source.whole()
        self.write(data._replace(notices=(*data.notices, self._UNFINISHED)))
        cost = time.thread_time() - began
        self.due = time.monotonic() + min(max(cost / self._CHECKPOINT_COST_SHARE, 1), 60)

    def close(self, source: Source) -> None:
        self.write(source.whole())

    def write(self, data: ProfileData) -> None:
        write_atomically(self.path, self._encode(data))


class ProvisionalOutput(FileOutput):
    """For a session without an output: a file that stays only if the process is killed."""

    def close(self, source: Source) -> None:
        with suppress(OSError):
            os.unlink(self.path)


class Sink(Protocol):
    """Takes a profile of each interval."""

    def deliver(self, data: ProfileData) -> None: ...

    def close(self) -> None: ...


class PeriodicOutput(Output):
    table_bytes = (FULL_BYTES, SKETCH_BYTES)
    is_continuous = True

    def __init__(self, sink: Sink, interval: float) -> None:
        self._sink, self._interval = sink, interval
        # Workers that start together should not all export at the same moment.
        self.due = time.monotonic() + interval * (1 - os.urandom(1)[0] / 2560)

    def export(self, source: Source) -> None:
        if self.due <= (now := time.monotonic()):
            self.due = max(self.due + self._interval, now + self._interval / 2)
        self._sink.deliver(source.interval())

    def close(self, source: Source) -> None:
        try:
            self._sink.deliver(source.interval())
        finally:
            self._sink.close()
