"""Adds up the spools that many processes left in one directory, and names their frames once."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from itertools import chain
from operator import add

from selfprof._formats.spool import reader
from selfprof._formats.spool.layout import ENDINGS
from selfprof._formats.spool.totals import MAX_TIMED_SAMPLES, add_up
from selfprof._formats.suffixes import SPOOL
from selfprof._launch.member import FINAL_CLOCK, SpoolName
from selfprof._launch.orders import FAILURE
from selfprof._model import label_keys, markers, operations
from selfprof._model.profile import CPU, WALL, ProfileData
from selfprof._model.recording import (
    BuiltinFrame,
    Module,
    NamedFrame,
    NativeFrame,
    RawFrame,
    Recording,
    Row,
    Window,
    pack_stack,
    unpack_stack,
    value_types_of,
)
from selfprof._reports.words import amount
from selfprof._support.errors import Error
from selfprof._support.memo import Memo, numbering
from selfprof._support.options import Options
from selfprof._support.system import open, os
from selfprof._support.text import Labels, label_pairs
from selfprof._symbols.symbolizer import Symbolizer

_MAX_ROWS = 2 * MAX_TIMED_SAMPLES  # beyond this, samples lose their times
_MAX_NOTICES = 20
_EDGES = (markers.UNSAMPLED, markers.SELFPROF)  # for the time before and after a spool
_NOTED_SHARE = 0.1  # of all CPU time, for that to be explained


class Gathering:
    """Read the directory, add what no spool covers, and then ask for the profile."""

    def __init__(self, options: Options, *, timed: bool) -> None:
        self.cpu_ns = 0
        self.clocks: dict[int, int] = {}  # by pid: how much of its CPU time has been counted
        self.unfinished: set[int] = set()  # the pids of spools that have no end
        self._options, self._timed = options, timed
        self._commands: dict[int, str] = {}
        self._ends: dict[int, int] = {}  # by pid, in Unix time
        self._edges_ns: Counter[str] = Counter()
        self._heaps: list[Window] = []  # of the processes that sampled their memory
        self._window: Window | None = None
        self._notices: dict[str, None] = {}
        self._frames: Memo[RawFrame, int] = numbering()
        self._modules: dict[Module, Module] = {}
        self._sums: dict[tuple[bytes, Labels, int], tuple[int, ...]] = {}

    def read(
        self, directory: str, *, from_birth: bool, progress: Callable[[str], None] | None = None
    ) -> None:
        """With `from_birth`, what each process used before and after its spool is counted too."""
        try:
            names = os.listdir(directory)
        except FileNotFoundError:
            names = []
        spools = sorted((SpoolName.parse(it), it) for it in names if it.endswith(SPOOL))
        for number, (name, file) in enumerate(spools, 1):
            if progress:
                progress(f"reading process {number} of {len(spools)}")
            try:
                self._read_spool(os.path.join(directory, file), name, from_birth)
            except (Error, OSError) as error:
                self.note(f"some samples of process {name.pid} are missing: {error}")
        finals = [it.removesuffix(FINAL_CLOCK) for it in names if it.endswith(FINAL_CLOCK)]
        lives = Counter(it.partition("-")[0] for it in finals)
        for pid, clock_ns in (it.split("-") for it in finals) if from_birth else ():
            if lives[pid] == 1:  # otherwise the pid was used again
                self.add_rest_of(int(pid), int(clock_ns))
        for file in (it for it in names if it.endswith(FAILURE)):
            with suppress(OSError), open(os.path.join(directory, file), "rb") as failure:
                self.note(failure.read(1024).decode(errors="replace"))

    def note(self, notice: str) -> None:
        if len(self._notices) < _MAX_NOTICES:
            self._notices[notice] = None

    def add_rest_of(self, pid: int, clock_ns: int) -> None:
        """A process goes on for a moment after its exit functions. This is its final CPU time."""
        if clock_ns > self.clocks.get(pid, clock_ns):
            self._add_marker(markers.UNSAMPLED, clock_ns - self.clocks[pid], pid, self._ends[pid])
            self.clocks[pid] = clock_ns

    def add_other_processes(self, cpu_ns: int, time_ns: int) -> None:
        self._add_marker(markers.OTHER_PROCESSES, cpu_ns, None, time_ns)

    def profile(self, progress: Callable[[str], None] | None = None) -> ProfileData:
        """Its duration runs from the first process's start to the last one's end."""
        if self._edges_ns.total() > _NOTED_SHARE * self.cpu_ns:
            theirs, ours = (amount(self._edges_ns[it], CPU.unit) for it in _EDGES)
            self.note(
                f"{markers.EDGES_NOTICE}, which took {theirs} "
                f"of {markers.UNSAMPLED}"
                + (
                    f"; loading selfprof in them took {ours}"
                    if self._edges_ns[markers.SELFPROF]
                    else ""
                )
            )
        window = self._so_far()._replace(pid=0, notices=tuple(self._notices))
        rows = [Row(stack, labels, sums, at) for (stack, labels, at), sums in self._sums.items()]
        symbolizer = Symbolizer(self._options, progress=progress)
        frames = list(self._frames)
        data = symbolizer.symbolize(Recording(window, frames, rows))
        memories = (symbolizer.symbolize(Recording(it, frames, [])).memory for it in self._heaps)
        return operations.merge([data._replace(memory=tuple(chain.from_iterable(memories)))])

    def _so_far(self) -> Window:
        mode, event = self._options.mode, self._options.event
        empty = Window(
            0,
            "",
            mode,
            event,
            0,
            0,
            0,
            value_types=value_types_of(mode, event, self._options.memory),
        )
        return self._window or empty

    def _end_ns(self) -> int:
        window = self._so_far()
        return window.start_ns + window.duration_ns

    def _read_spool(self, path: str, name: SpoolName, from_birth: bool) -> None:
        if not _has_end(path):
            self.unfinished.add(name.pid)
        # After an exec the clock goes on from the last spool. A reused pid's starts again.
        counted_ns = self.clocks.get(name.pid, 0)
        for recording in add_up(reader.blocks_so_far(path, 0, 1 << 63), timed=self._timed):
            window = recording.window
            if self._window and window.value_types != self._window.value_types:
                raise Error("it recorded other values than the rest")
            self._extend(window)
            self._commands[name.pid] = window.command
            self._ends[name.pid] = window.start_ns + window.duration_ns
            if from_birth:
                before_ns = name.hooked_ns - (counted_ns if counted_ns <= name.hooked_ns else 0)
                ours_ns = name.started_ns - name.hooked_ns
                self._add_marker(markers.UNSAMPLED, before_ns, name.pid, window.start_ns)
                self._add_marker(markers.SELFPROF, ours_ns, name.pid, window.start_ns)
            earlier_ns = self.cpu_ns
            self._add_recording(recording)
            self.clocks[name.pid] = name.started_ns + self.cpu_ns - earlier_ns

    def _extend(self, window: Window) -> None:
        for notice in window.notices:
            self.note(notice)
        if known := self._window:
            end_ns = max(self._end_ns(), window.start_ns + window.duration_ns)
            first = min(known, window, key=lambda it: it.start_ns)
            system_ns = known.system_ns + window.system_ns
            window = first._replace(duration_ns=end_ns - first.start_ns, system_ns=system_ns)
        self._window = window._replace(memory=None, levels=())

    def _add_recording(self, recording: Recording) -> None:
        window, frames, rows = recording
        number = Memo[int, int](lambda it: self._frames[self._rebased(frames[it])]).__getitem__
        stacks = Memo[bytes, bytes](lambda it: pack_stack(map(number, unpack_stack(it))))
        labels = Memo[Labels, Labels](lambda it: with_command(it, window.command))

        def renumbered(row: Row) -> Row:
            return row._replace(stack=stacks[row.stack], labels=labels[row.labels])

        self._add_rows(map(renumbered, rows))
        if window.memory:
            levels = tuple((at, list(map(renumbered, live))) for at, live in window.levels)
            self._heaps.append(window._replace(levels=levels))

    def _rebased(self, frame: RawFrame) -> RawFrame:
        """Make a library's frames equal in all processes, though each loads it elsewhere."""
        if not isinstance(frame, NativeFrame | BuiltinFrame) or (module := frame.module) is None:
            return frame
        key = module._replace(
            bias=0,
            start=module.start - module.bias,
            end=module.end - module.bias,
            generation=0 if module.build_id else module.generation,
        )
        first = self._modules.setdefault(key, module)
        shift = first.bias - module.bias
        if isinstance(frame, BuiltinFrame):
            return frame._replace(module=first, address=frame.address + shift)
        start = frame.function_start and frame.function_start + shift
        return frame._replace(module=first, address=frame.address + shift, function_start=start)

    def _add_marker(self, name: str, cpu_ns: int, pid: int | None, time_ns: int) -> None:
        value_types = self._so_far().value_types
        if cpu_ns <= 0 or CPU not in value_types:
            return
        labels: Mapping[str, object] = dict(self._options.labels)
        if pid is not None:
            self._edges_ns[name] += cpu_ns
            labels = {label_keys.COMMAND: self._commands[pid], **labels, label_keys.PID: pid}
        if WALL in value_types:
            labels = {**labels, label_keys.STATE: "running"}
        stack = pack_stack([self._frames[NamedFrame(name, "marker")]])
        values = tuple(cpu_ns if it in (CPU, WALL) else 0 for it in value_types)
        self._add_rows([Row(stack, label_pairs(labels), values, time_ns)])

    def _add_rows(self, rows: Iterable[Row]) -> None:
        value_types = self._so_far().value_types
        column = value_types.index(CPU) if CPU in value_types else None
        for row in rows:
            self._add(row.stack, row.labels, row.time_ns, row.values)
            self.cpu_ns += 0 if column is None else row.values[column]
        if self._timed and len(self._sums) > _MAX_ROWS:
            self.note("there are too many samples to keep their times, so there is no timeline")
            timed, self._sums, self._timed = self._sums, {}, False
            for key, values in timed.items():
                self._add(*key, values)

    def _add(self, stack: bytes, labels: Labels, time_ns: int, values: tuple[int, ...]) -> None:
        key = (stack, labels, time_ns if self._timed else 0)
        known = self._sums.get(key)
        self._sums[key] = values if known is None else tuple(map(add, known, values))


def _has_end(spool: str) -> bool:
    with open(spool, "rb") as file:
        file.seek(max(file.seek(0, os.SEEK_END) - max(map(len, ENDINGS)), 0))
        return file.read().endswith(ENDINGS)


def with_command(labels: Labels, command: str) -> Labels:
    """A label of the user's with the same key stands."""
    return label_pairs({label_keys.COMMAND: command, **dict(labels)})


def remove(directory: str) -> None:
    """A process that is still running makes its spool anew, until the directory is gone."""
    for _ in range(100):
        try:
            for name in os.listdir(directory):
                with suppress(FileNotFoundError):
                    os.unlink(os.path.join(directory, name))
            os.rmdir(directory)
        except OSError:
            if not os.path.isdir(directory):
                return
