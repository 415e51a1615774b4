"""What a client of the sampler has in the store: a table of totals, or a stream to a spool."""

import sys

from selfprof._formats.spool import layout
from selfprof._model import label_keys
from selfprof._model.recording import value_types_of
from selfprof._native._core import ffi, lib
from selfprof._record.buffers import fetch, fetch_numbers
from selfprof._support.errors import Error
from selfprof._support.options import EVENTS, Options
from selfprof._support.system import os
from selfprof._support.text import valid_text
from selfprof._symbols.perf_map import VolatileNames

_MAX_NOTICES = 16
_FIRST_KERNEL_ADDRESS = 1 << 63

_launched: list[str] = []


class Subscription:
    """The sampler opens, describes and closes it. Its owner lets go of it with `forget`."""

    def __init__(self, options: Options, form: int, max_bytes: int, earlier_bytes: int = 0) -> None:
        self.options = options
        self._value_types = value_types_of(options.mode, options.event, options.memory)
        every = value_types_of("wall", options.event, memory=True)
        values = sum(1 << every.index(it) for it in self._value_types)
        event = EVENTS.index(options.event)
        self._needs = (form, event, values, max_bytes, earlier_bytes, options.pools)
        self._number = 0
        self._description: tuple[int, tuple[str, ...], str] = (0, (), "")

    def open(self) -> None:
        self._number = lib.sp_subscribe(ffi.new("struct sp_needs *", self._needs))
        if not self._number:
            raise Error("cannot sample: there is not enough memory")

    def describe(self, period: int, notices: tuple[str, ...]) -> None:
        command = program_name()
        if (period, notices, command) == self._description:
            return
        self._description, options, pid = (period, notices, command), self.options, os.getpid()
        process = (pid, period), [it.encode() for it in (command, options.mode, options.event)]
        preamble = [layout.PROCESS.pack(*process)]
        for value_type in self._value_types:
            preamble.append(layout.VALUE_TYPE.pack((), [it.encode() for it in value_type]))
        preamble += [layout.LASTING_NOTICE.pack((), [it.encode()]) for it in notices]
        joined = b"".join(preamble)
        labels = layout.pack_labels((*options.labels, (label_keys.PID, pid)))
        lib.sp_describe(self._number, joined, len(joined), labels, len(labels))

    def tend(self) -> list[str]:
        """Do what the store has left for Python. Returns the failures since the last call."""
        return []

    def close(self) -> None:
        lib.sp_close(self._number)

    def forget(self) -> None:
        lib.sp_unsubscribe(self._number)


class Totals(Subscription):
    """A table of totals, which is taken as a segment of a spool.

    `earlier_bytes` is the room for the intervals that have already been taken.
    """

    def __init__(self, options: Options, max_bytes: int, earlier_bytes: int = 0) -> None:
        super().__init__(options, lib.SP_TOTALS, max_bytes, earlier_bytes)

    def describe(self, period: int, notices: tuple[str, ...]) -> None:
        """The totals cover every plan that has served them."""
        earlier_period, earlier, _ = self._description
        notices = tuple(dict.fromkeys(earlier + notices))[:_MAX_NOTICES]
        super().describe(min(period, earlier_period or period), notices)

    def take_whole(self) -> bytes:
        return fetch(lib.sp_take, self._number, lib.SP_WHOLE, 0)

    def take_interval(self) -> bytes:
        return fetch(lib.sp_take, self._number, lib.SP_INTERVAL, 0)


class TotalsByRequest(Subscription):
    def __init__(self, options: Options, max_bytes_each: int) -> None:
        super().__init__(options._replace(memory=False), lib.SP_BY_REQUEST, max_bytes_each)

    def take(self, span_id: int, *, forget: bool) -> bytes:
        """Take the totals of a span that is under way, or has ended as a slow one."""
        return fetch(
            lib.sp_take, self._number, lib.SP_INTERVAL if forget else lib.SP_WHOLE, span_id
        )


class Stream(Subscription):
    """With `max_bytes`, its file keeps only the newest samples.

    With `earlier_bytes`, each segment begins with a table of that size of all earlier allocations.
    """

    def __init__(
        self, options: Options, name: str, max_bytes: int = 0, earlier_bytes: int = 0
    ) -> None:
        super().__init__(options, lib.SP_STREAM, max_bytes, earlier_bytes)
        self._name = name
        self._volatile = VolatileNames()
        self._failures = 0

    def attach(self, descriptor: int, path: str = "", spare_path: str = "") -> None:
        """Write to this file from now on. The store will close it. See sp_attach for the paths."""
        lib.sp_attach(self._number, descriptor, os.fsencode(path), os.fsencode(spare_path))

    def health(self) -> tuple[int, int]:
        """How many bytes it has written to all its files, and how many writes have failed."""
        health = lib.sp_health(self._number)
        return health.bytes, health.failures

    def tend(self) -> list[str]:
        if names := b"".join(map(self._name_of, fetch_numbers(lib.sp_take_unnamed, self._number))):
            lib.sp_append(self._number, names, len(names))
        health = lib.sp_health(self._number)
        new, self._failures = health.failures - self._failures, health.failures
        return [f"cannot write {self._name}: {os.strerror(health.error)}"] * new if new else []

    def _name_of(self, address: int) -> bytes:
        """Only this machine can name generated code and the kernel's."""
        if address >= _FIRST_KERNEL_ADDRESS:
            name = self._volatile.kernel_name(address)
        else:
            name = self._volatile.jit_name(address, os.getpid())
        return layout.ADDRESS_NAME.pack((address,), [name.encode()]) if name else b""


def name_program(name: str) -> None:
    """A launcher calls this, since its program has yet to become `__main__`."""
    _launched[:] = [valid_text(name, 200)]


def program_name() -> str:
    """The program's name. Its arguments may be secret."""
    if _launched:
        return _launched[0]
    main = sys.modules.get("__main__")
    module = getattr(getattr(main, "__spec__", None), "name", "").removesuffix(".__main__")
    first = next(iter(getattr(sys, "argv", ())), "")
    script = "" if first in ("-c", "-m", "-") else os.path.basename(str(first))
    return valid_text(module if module not in ("", "__main__") else script or "python", 200)
