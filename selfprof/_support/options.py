"""Every option, defined once: keyword, settings key, flag and environment variable."""

import os
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from selfprof._support.errors import OptionError
from selfprof._support.text import MAX_LABELS, Labels, label_pairs

MAX_HZ = 10_000
EVENTS = ("cpu", "page-faults", "cycles", "instructions", "cache-misses", "branch-misses")
DIRECTORY_BYTES = 256 << 20  # unless max_bytes is given; a spool then has no cap

NativeSymbolizer = Callable[[str, str, int], Any]
"""(library path, build id, address in the file) to a name, to Frames innermost first, or None."""


class Options(NamedTuple):
    """Checked values. `DEFINITIONS` says what each one means."""

    output: str | None = None
    hz: int = 100
    mode: str = "cpu"
    clock: str = "auto"
    native: bool = True
    labels: Labels = ()
    interval: float = 60.0
    max_bytes: int | None = None
    children: bool = False
    signal: str = "SIGPROF"
    kernel: bool = False
    event: str = "cpu"
    hide: tuple[str, ...] = ()
    interpreter_frames: bool = False
    dwarf: bool = False
    debug_dirs: tuple[str, ...] = ()
    symbolizer: NativeSymbolizer | None = None
    service_name: str | None = None
    tenant: str | None = None
    auth: str | None = None
    token: str | None = None
    slow_requests: float | None = None
    slow_requests_dir: str | None = None
    memory: bool = False
    pools: bool = False


# A parser takes a value as a program gives it or as text, and raises ValueError or TypeError.


def _text(value: Any) -> str:
    if not isinstance(value, str) or not value or "\0" in value:
        raise ValueError
    return value


def _path(value: Any) -> str:
    return _text(os.fsdecode(value))


def _switch(value: Any) -> bool:
    word = str(value).strip().lower()
    if word not in ("1", "true", "yes", "on", "0", "false", "no", "off"):
        raise ValueError
    return word in ("1", "true", "yes", "on")


def _number(low: float, high: float) -> Callable[[Any], float]:
    def parse(value: Any) -> float:
        if isinstance(value, bool) or not low <= float(value) <= high:
            raise ValueError
        return float(value)

    return parse


def _rate(value: Any) -> int:
    rate = _number(1, MAX_HZ)(value)
    if not rate.is_integer():
        raise ValueError
    return int(rate)


def _size(value: Any) -> int:
    text = str(value).strip().upper().removesuffix("B").removesuffix("I")
    shift = {"K": 10, "M": 20, "G": 30}.get(text[-1:], 0)
    return int(_number(1024, 1 << 50)(float(text[:-1] if shift else text) * (1 << shift)))


def _one_of(*words: str) -> Callable[[Any], str]:
    def parse(value: Any) -> str:
        return words[[word.lower() for word in words].index(_text(value).strip().lower())]

    return parse


def _paths(value: Any) -> tuple[str, ...]:
    if isinstance(value, str):
        return tuple(part.strip() for part in value.split(",") if part.strip())
    return (_path(value),) if isinstance(value, os.PathLike) else tuple(map(_path, value))


def _function(value: Any) -> Any:
    if not callable(value):
        raise TypeError
    return value


def _credentials(value: Any) -> str:
    if ":" not in _text(value):
        raise ValueError
    return str(value)


def _labels(value: Any) -> Labels:
    if isinstance(value, str):
        pairs = (part.split("=", 1) for part in value.split(",") if part.strip())
        value = {key.strip(): text.strip() for key, text in pairs}
    labels = {_text(key): item for key, item in dict(value).items()}
    if len(labels) > MAX_LABELS:
        raise ValueError
    return label_pairs(labels)


class Definition(NamedTuple):
    parse: Callable[[Any], Any]
    expected: str
    help: str
    secret: bool = False  # has no flag, and its value is never shown
    web: bool = False  # only the middleware takes it
    textual: bool = True  # can be given as a flag or in the environment


_SWITCH = "true or false"
_SIGNALS = ("SIGPROF", "SIGVTALRM", "SIGURG", "SIGUSR1", "SIGUSR2")

DEFINITIONS = {
    "output": Definition(_path, "a path or URL", "file, directory or Pyroscope URL to write to"),
    "hz": Definition(_rate, f"a whole number from 1 to {MAX_HZ}", "samples per CPU second"),
    "mode": Definition(_one_of("cpu", "wall"), "cpu or wall", "count CPU time, or waiting too"),
    "clock": Definition(
        _one_of("auto", "timer", "perf"), "auto, timer or perf", "what triggers the samples"
    ),
    "native": Definition(_switch, _SWITCH, "record native frames"),
    "memory": Definition(_switch, _SWITCH, "also sample allocations, and what stays live"),
    "pools": Definition(_switch, _SWITCH, "put a pool thread's time under the code it works for"),
    "labels": Definition(
        _labels,
        f"at most {MAX_LABELS} labels, as a dict or key=value,...",
        "labels for all samples",
    ),
    "interval": Definition(
        _number(0.1, 86_400), "0.1 to 86400 seconds", "seconds per profile, for a directory or URL"
    ),
    "max_bytes": Definition(
        _size, "a size of 1K or more, such as 256M", "size cap of a directory or a spool"
    ),
    "children": Definition(_switch, _SWITCH, "also profile spawned multiprocessing workers"),
    "signal": Definition(_one_of(*_SIGNALS), " or ".join(_SIGNALS), "the signal to sample with"),
    "kernel": Definition(_switch, _SWITCH, "add kernel frames (needs privilege)"),
    "event": Definition(_one_of(*EVENTS), " or ".join(EVENTS), "what to sample"),
    "hide": Definition(
        _paths, "a list of library names", "libraries whose time goes to their callers"
    ),
    "interpreter_frames": Definition(_switch, _SWITCH, "show all of CPython's own C frames"),
    "dwarf": Definition(_switch, _SWITCH, "read native files, lines and inlines from DWARF"),
    "debug_dirs": Definition(_paths, "a list of directories", "more places for debug files"),
    "symbolizer": Definition(_function, "a function", "names native addresses", textual=False),
    "service_name": Definition(_text, "a name", "the service's name in Pyroscope"),
    "tenant": Definition(_text, "a name", "the tenant in Pyroscope"),
    "auth": Definition(_credentials, "user:password", "basic auth for Pyroscope", secret=True),
    "token": Definition(_text, "text", "opens /debug/pprof/profile", secret=True, web=True),
    "slow_requests": Definition(
        _number(0.001, 86_400), "0.001 to 86400 seconds", "profile requests this slow", web=True
    ),
    "slow_requests_dir": Definition(_path, "a path", "where their profiles go", web=True),
}


def environment_name(name: str) -> str:
    return f"SELFPROF_{name.upper()}"


def resolve(given: Mapping[str, object], *, web: bool = False) -> Options:
    """Check `given`, and fill in what it lacks from the environment, then the defaults.

    Keys may be in upper case, as in Django's settings. None counts as not given.
    """
    known = {name: it for name, it in DEFINITIONS.items() if web or not it.web}
    lowered = {str(key).lower(): value for key, value in given.items()}
    for name in lowered.keys() - known.keys():
        raise OptionError(f"unknown option {name!r}; the options are {', '.join(known)}")
    values = {}
    for name, definition in known.items():
        source, value = name, lowered.get(name)
        if value is None and definition.textual:
            source = environment_name(name)
            value = os.environ.get(source) or None
        if value is None:
            continue
        try:
            values[name] = definition.parse(value)
        except (ValueError, TypeError, OverflowError):
            found = "" if definition.secret else f", not {value!r:.80}"
            raise OptionError(f"{source} must be {definition.expected}{found}") from None
    return _consistent(Options(**values))


def _consistent(options: Options) -> Options:
    if options.event != "cpu" and options.mode == "wall":
        raise OptionError(f"event={options.event!r} cannot be combined with mode='wall'")
    if options.clock == "timer" and (options.kernel or options.event != "cpu"):
        raise OptionError("kernel frames and events need perf: leave out clock='timer'")
    return options
