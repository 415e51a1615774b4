"""The session of `selfprof run`. It leaves `start()` free for the program's own use."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from types import CodeType

from selfprof._analysis.profile import Profile
from selfprof._model.profile import ProfileData
from selfprof._record.support import require_extension
from selfprof._support.options import Options


def begin(
    options: Options,
    name: str,
    hidden: Iterable[CodeType],
    show: Callable[[ProfileData, str | None], None] | None,
) -> None:
    """Sample until exit, leaving `hidden` out. `show` then gets the profile and its file's name."""
    require_extension()
    from selfprof._profiler import lifecycle
    from selfprof._profiler.session import Session
    from selfprof._record import sampler, subscriptions

    def at_exit(session: Session, result: Profile) -> None:
        if show:
            with suppress(OSError):  # a closed pipe
                show(result._data, session.output.path if session.was_written else None)

    subscriptions.name_program(name)
    for code in hidden:
        sampler.hide_code(code)
    lifecycle.begin(lifecycle.LAUNCHED, options, at_exit=at_exit)
