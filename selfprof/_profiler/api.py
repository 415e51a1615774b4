"""The public functions. What needs the C extension is imported only once it is known to exist."""

import os
import sys
from collections.abc import Mapping
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, Self

from selfprof._analysis.profile import Profile
from selfprof._model.profile import CPU, SAMPLES, ProfileData
from selfprof._record.support import require_extension
from selfprof._support.errors import Error
from selfprof._support.imports import standard_library
from selfprof._support.options import resolve

if TYPE_CHECKING:
    from selfprof._profiler import lifecycle

_Path = str | os.PathLike[str]
_NOT_STARTED = "selfprof is not started: call start() first"
_in_use = False


def _sessions() -> None:
    global lifecycle, _in_use
    with standard_library():
        require_extension()
        from selfprof._profiler import lifecycle

    _in_use = True


def start(
    output: _Path | None = None,
    *,
    hz: int | None = None,
    mode: Literal["cpu", "wall"] | None = None,
    clock: Literal["auto", "timer", "perf"] | None = None,
    native: bool | None = None,
    labels: Mapping[str, object] | None = None,
    interval: float | None = None,
    **more: Any,
) -> None:
    """Sample every thread of this process, and of the children that it forks, until `stop()`.

    `output` is a file whose suffix picks the format, a directory, or a Pyroscope URL. An option
    that is not given comes from the environment, as SELFPROF_HZ does, or else has its default:
    hz=100, mode="cpu", clock="auto", native=True, interval=60.

    Raises selfprof.Error, before any work is done, if the options or the output cannot be used.
    """
    given = {"hz": hz, "mode": mode, "clock": clock, "native": native, "labels": labels}
    options = resolve({"output": output, "interval": interval, **given, **more})
    _sessions()
    lifecycle.begin(lifecycle.STARTED, options)


def snapshot() -> Profile:
    """The profile since `start()`. Sampling goes on."""
    session = lifecycle.find(lifecycle.STARTED) if _in_use else None
    if session is None:
        raise Error(_NOT_STARTED)
    return session.snapshot()


def stop() -> Profile:
    """End what `start()` began, write the output if there is one, and return the profile."""
    result = lifecycle.end(lifecycle.STARTED) if _in_use else None
    if result is None:
        raise Error(_NOT_STARTED)
    return result


def stats() -> dict[str, Any]:
    """The sampler's health since it last started: its clock, the rate reached, losses by cause."""
    sampler: ModuleType | None = sys.modules.get("selfprof._record.sampler")
    return dict(sampler.current().stats()) if sampler else {"running": False}


def dump() -> str:
    """Where every thread and asyncio task is now, as text. It shows no variables.

    It needs no `start()`, and then leaves nothing running.
    """
    with standard_library():
        require_extension()
        from selfprof._profiler.dumping import dump_this_process
        from selfprof._reports.dump import render

    return render(dump_this_process())


class profile:
    """Profile a `with` block, with the options of `start()`. Afterwards `.profile` has the result.

    It covers every thread, and may overlap other blocks, `start()` and the middleware.
    """

    __module__ = "selfprof"

    def __init__(self, output: _Path | None = None, **options: Any) -> None:
        self._options = resolve({"output": output, **options})
        self._profile: Profile | None = None
        self._was_entered = False

    @property
    def profile(self) -> Profile:
        if self._profile is None and self._was_entered and not lifecycle.find(self):
            self.__exit__()  # that was interrupted
        if self._profile is None:
            raise Error("the profile is ready only after the `with` block has ended")
        return self._profile

    def __enter__(self) -> Self:
        _sessions()
        if lifecycle.find(self):
            raise Error("this profile() is in use: make another for each block")
        self._profile = None
        try:
            lifecycle.begin(self, self._options)
            self._was_entered = True
            return self
        except BaseException:  # such as Ctrl-C, after which the block does not run
            lifecycle.end(self)
            raise

    def __exit__(self, *exception: object) -> None:
        # In a forked child there is nothing to end: the block stayed with the parent.
        self._profile = lifecycle.end(self) or Profile(ProfileData((SAMPLES, CPU), [], []))
