"""One `start()` or `profile()`: a subscriber that adds up what it gets and feeds an output."""

import math
import os
from _thread import RLock
from collections.abc import Callable
from time import monotonic

from selfprof._model.profile import CPU, SAMPLES, ProfileData
from selfprof._model.recording import Recording
from selfprof._outputs.output import anchored, make_output
from selfprof._profiler import preload
from selfprof._profiler.accumulator import MAX_BYTES, Accumulator
from selfprof._record import sampler
from selfprof._support.errors import Error
from selfprof._support.hints import TYPE_CHECKING, Any
from selfprof._support.options import Options

if TYPE_CHECKING:
    from selfprof._symbols.symbolizer import Symbolizer

_SKETCH_BYTES = 1 << 20  # for the result of `stop()`, when the output has the whole
_PRELOAD_SECONDS = 5


class Session:
    """Belongs to the process that made it. Any thread may call it."""

    def __init__(self, options: Options, *, is_child: bool = False) -> None:
        self.options = options._replace(output=options.output and anchored(options.output))
        self.pid = os.getpid()
        self.is_child = is_child
        self.output = make_output(self.options, self._symbolize, is_child=is_child)
        self._whole = Accumulator(options, _SKETCH_BYTES if self.output.streams else MAX_BYTES)
        self._symbolizer: Symbolizer | None = None
        self._sampler = sampler.current()
        self._adding = RLock()
        self._exporting = RLock()  # taken first
        self._ended = self.was_written = False
        self._preload_due = monotonic() + _PRELOAD_SECONDS
        preload.in_time(options, self.output.path)

    def begin(self) -> None:
        self._sampler.subscribe(self)
        with self._adding:
            self._to_output(self.output.begin)

    def receive(self, recording: Recording) -> None:
        with self._adding:
            self._whole.add(recording)
            self._to_output(self.output.receive, recording)

    def due(self) -> float:
        return min(self.output.due, self._preload_due)

    def export(self) -> None:
        if self._preload_due <= monotonic():
            self._preload_due = math.inf
            preload.for_export(self.output.path)
        if self.output.due <= monotonic():
            self._export()

    def save(self) -> None:
        """Put out everything so far, since the process may be about to be killed."""
        self._sampler.flush()
        self._export()

    def _export(self) -> None:
        with self._exporting:
            with self._adding:
                recording = None if self._ended else self.output.cut(self._whole)
            if recording:
                data = self._symbolize(recording)
                del recording  # encoding can use its memory
                self._to_output(self.output.export, data)

    def snapshot(self) -> ProfileData:
        self._sampler.flush()
        return self._result()

    def end(self) -> ProfileData:
        """A failing output is logged and counted: the caller still gets the profile."""
        self.output.ending = True
        self._sampler.unsubscribe(self)
        with self._exporting:
            self._ended = True
            data = self._result()
            self.was_written = self._to_output(self.output.close, data)
            self._symbolizer = None  # an output may refer to us, and so keep its tables alive
        return data

    def _result(self) -> ProfileData:
        with self._adding:
            recording = self._whole.result()
        return self._symbolize(recording) if recording else ProfileData((SAMPLES, CPU), [], [])

    def _symbolize(self, recording: Recording) -> ProfileData:
        try:
            from selfprof._symbols.symbolizer import Symbolizer
        except (ImportError, OSError) as error:
            raise Error(f"cannot load the code that makes a profile: {error}") from error

        self._symbolizer = self._symbolizer or Symbolizer(self.options)
        return self._symbolizer.symbolize(recording)

    def _to_output(self, method: Callable[..., None], *arguments: Any) -> bool:
        try:
            method(*arguments)
        except Error as error:
            self._sampler.count_failure(str(error), f"output {self.options.output}")
            return False
        return True
