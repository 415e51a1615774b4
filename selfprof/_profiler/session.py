"""One `start()` or `profile()`: a table of totals in the store, and the output that it feeds."""

from collections.abc import Callable
from functools import partial

from selfprof._analysis.encoding import encoder_for
from selfprof._analysis.profile import Profile
from selfprof._formats.spool.decoder import decode_totals
from selfprof._model.profile import ProfileData
from selfprof._model.recording import Recording
from selfprof._outputs.choice import choose_output, only_spools
from selfprof._outputs.output import PeriodicOutput
from selfprof._outputs.paths import anchored
from selfprof._record import sampler
from selfprof._record.guest import uninterrupted
from selfprof._record.subscriptions import Totals
from selfprof._support.errors import Error
from selfprof._support.imports import standard_library
from selfprof._support.options import Options
from selfprof._support.system import thread

_Symbolize = Callable[[Recording], ProfileData]


class Session(sampler.Client):
    """Belongs to the process that made it. Any thread may call it."""

    def __init__(self, options: Options, *, is_child: bool = False) -> None:
        self.options = options._replace(output=options.output and anchored(options.output))
        self.output = choose_output(self.options, is_child=is_child)()
        self.was_written = False
        self._symbolize = None if only_spools(self.options) else _load_symbolizer(options)
        self._totals = Totals(self.options, *self.output.table_bytes)
        self.subscriptions = [self._totals, *self.output.subscriptions]
        self._sampler = sampler.current()
        self._exporting = thread.RLock()
        self._taking = thread.RLock()  # held only for a moment, and uninterrupted
        self._result: Profile | None = None
        self._last_interval = b""
        self._is_finishing = self._is_finished = False

    def begin(self) -> None:
        self._sampler.subscribe(self)
        self._to_output(self.output.begin)

    def due(self) -> float:
        return self.output.due

    def export(self) -> None:
        with self._exporting:
            if self._result is None:
                self._to_output(self.output.export, self)

    def save(self) -> None:
        """Put out everything so far, since the process may be about to be killed."""
        self._sampler.flush()
        self.export()

    def snapshot(self) -> Profile:
        self._sampler.flush()
        return Profile(self.whole())

    def whole(self) -> ProfileData:
        totals = uninterrupted(self._take, self._totals.take_whole)
        return self._result._data if self._result else self._named(totals)

    def interval(self) -> ProfileData:
        return self._named(
            uninterrupted(self._take, self._totals.take_interval) or self._last_interval
        )

    def _take(self, take: Callable[[], bytes]) -> bytes:
        with self._taking:
            return b"" if self._result else take()

    def _named(self, totals: bytes) -> ProfileData:
        return _named(totals, self._symbolize, self.options)

    def stop(self) -> None:
        """Take the last samples out of the store. It is quick, and must not be interrupted."""
        self._sampler.unsubscribe(self)
        with self._taking:
            try:
                whole = self._totals.take_whole()
                if isinstance(self.output, PeriodicOutput):
                    self._last_interval = self._totals.take_interval()
                # Few callers look at the result of a continuous output, so it is named on demand.
                self._result = Profile(partial(_named, whole, self._symbolize, self.options))
            finally:
                for subscription in self.subscriptions:
                    subscription.forget()

    def finish(self) -> Profile | None:
        """After `stop`: name the frames and close the output. It can be repeated if interrupted.

        A failing output is logged and counted, and the caller still gets the profile.
        None if a signal handler has called this in the middle of itself.
        """
        if self._exporting._is_owned() and self._is_finishing:  # type: ignore[attr-defined]
            return None
        with self._exporting:
            if not self._is_finished:
                self._is_finishing = True
                if not self.output.is_continuous:
                    self.whole()
                self.was_written = self._to_output(self.output.close, self)
                self._is_finished = True
        return self._result

    def _to_output(self, method: Callable[..., None], *arguments: object) -> bool:
        try:
            method(*arguments)
        except Error as error:
            self._sampler.count_failure(str(error), f"output {self.options.output}")
            return False
        return True


def import_all_for(options: Options) -> None:
    """Import in a server's master what its workers will need.

    They may become a user who cannot read the installation.
    """
    choose_output(options, is_child=False)
    if not only_spools(options):
        _load_symbolizer(options)


def _load_symbolizer(options: Options) -> _Symbolize:
    """A process that only spools does without it."""
    try:
        with standard_library():
            from selfprof._symbols.symbolizer import Symbolizer
    except (ImportError, OSError) as error:
        raise Error(f"cannot load the code that makes a profile: {error}") from error

    encoder_for(".txt")  # for print(stop())
    return Symbolizer(options).symbolize


def _named(totals: bytes, symbolize: _Symbolize | None, options: Options) -> ProfileData:
    return (symbolize or _load_symbolizer(options))(decode_totals(totals))
