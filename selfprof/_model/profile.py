"""A profile as plain symbolized data, shaped like pprof's. Every string encodes as UTF-8."""

from typing import Literal, NamedTuple

from selfprof._support.text import Labels

Kind = Literal["python", "native", "kernel", "marker"]


class Frame(NamedTuple):
    """One function at one line."""

    name: str  # module.qualname, a demangled symbol, libfoo.so+0x1a40 or a [marker]
    kind: Kind
    filename: str = ""  # of the source
    line: int = 0
    first_line: int = 0  # of the function
    library: str = ""  # path of the ELF file that holds a native frame
    system_name: str = ""  # the symbol before demangling


class Mapping(NamedTuple):
    path: str
    build_id: str = ""
    start: int = 0
    end: int = 0
    file_offset: int = 0


class Location(NamedTuple):
    frames: tuple[Frame, ...]  # never empty; more than one if inlined, innermost first
    address: int = 0
    mapping: Mapping | None = None  # of native frames


class ValueType(NamedTuple):
    name: str
    unit: str


SAMPLES = ValueType("samples", "count")
CPU = ValueType("cpu", "nanoseconds")
WALL = ValueType("wall", "nanoseconds")
ALLOC_OBJECTS, ALLOC_SPACE, INUSE_OBJECTS, INUSE_SPACE, PEAK_SPACE = MEMORY_TYPES = (
    ValueType("alloc_objects", "count"),
    ValueType("alloc_space", "bytes"),
    ValueType("inuse_objects", "count"),
    ValueType("inuse_space", "bytes"),
    ValueType("peak_space", "bytes"),
)


class IndexedSample(NamedTuple):
    stack: tuple[int, ...]  # indexes into ProfileData.locations, leaf first; never empty
    labels: Labels
    values: tuple[int, ...]  # one for each of ProfileData.value_types
    time_ns: int = 0  # Unix time, in a profile that keeps its samples apart; else 0


class RequestCount(NamedTuple):
    """Requests or tasks that have ended, whether or not a sample hit them."""

    labels: Labels  # `endpoint` or `task`, the process's, and those of blocks around the request
    number: int
    time_ns: int = 0  # when they ended, in a profile that keeps its samples apart; else 0


class Reading(NamedTuple):
    """A process's memory at one moment, in bytes. What is unknown is 0."""

    time_ns: int  # Unix time
    resident: int
    in_files: int  # the part of that which is mapped files or shared memory
    peak_resident: int  # since the process began
    live: int  # these two are estimates from the heap's samples
    peak_live: int  # since the reading before


class Level(NamedTuple):
    """What was live at one moment: each stack, its bytes, and the bytes of one of its samples."""

    time_ns: int
    stacks: list[tuple[tuple[Location, ...], int, int]]


class ProcessMemory(NamedTuple):
    pid: int
    identity: int  # which another process with that pid does not share
    resident_at_start: int  # when the heap's sampling began, without files
    allocators: tuple[str, ...]  # loaded libraries that are known to have their own
    readings: tuple[Reading, ...]  # never empty; oldest first
    levels: tuple[Level, ...] = ()  # only from a spool or a merge; no file keeps them

    @property
    def last(self) -> Reading:
        return self.readings[-1]

    @property
    def peak_resident(self) -> int:
        return max(max(it.resident, it.peak_resident) for it in self.readings)

    @property
    def peak_live(self) -> int:
        return max(it.peak_live for it in self.readings)


class ProfileData(NamedTuple):
    """Samples may repeat a stack and labels, and locations may be equal or unused."""

    value_types: tuple[ValueType, ...]  # the last is the one to show by default
    locations: list[Location]
    samples: list[IndexedSample]
    period_type: ValueType = CPU
    period: int = 0
    start_ns: int = 0  # Unix time
    duration_ns: int = 0
    system_ns: int = 0  # the part of the CPU total spent in the kernel; 0 if unknown
    command: str = ""
    notices: tuple[str, ...] = ()
    elapsed_ns: int = 0  # where merged profiles overlap, the time that they cover; else 0
    memory: tuple[ProcessMemory, ...] = ()
    requests: tuple[RequestCount, ...] | None = None  # None if nobody counted them

    @property
    def covered_ns(self) -> int:
        """How long sampling went on, by the clock on the wall: overlaps count once."""
        return min(self.elapsed_ns or self.duration_ns, self.duration_ns)
