"""A Recording: what the sampler saw, before any address has a name.

Every string here encodes as UTF-8, except `Module.path`, which is as `os.fsdecode` gives it.
"""

from collections.abc import Iterable, Sequence
from struct import pack
from typing import Literal, NamedTuple

from selfprof._model.profile import CPU, MEMORY_TYPES, SAMPLES, WALL, ProcessMemory, ValueType
from selfprof._support.text import Labels


class Module(NamedTuple):
    """One load of an ELF object. Loading the same file again gives another `generation`."""

    path: str  # "[vdso]" for the vDSO, "[jit]" for an object that a JIT registered
    build_id: str  # hex, or ""
    bias: int  # run-time address minus the address in the file
    start: int  # run-time extent of the executable segments
    end: int
    file_offset: int  # of `start`
    generation: int = 0
    inode: int = 0  # of the mapped file, to recognize one without a build id; 0 if unknown
    interpreter: bool = False  # holds CPython's eval loop
    image: bytes = b""  # the whole ELF image, if no file holds it


class Code(NamedTuple):
    """What was copied from a code object."""

    module: str  # globals()["__name__"], else the file's stem
    qualname: str
    filename: str
    first_line: int


class PythonFrame(NamedTuple):
    code: Code
    line: int  # 0 if the instruction has none


Role = Literal["leaf", "eval", "between", "root"]
"""Where a native frame stands relative to the Python frames of its stack.

leaf:    called by the innermost Python frame, directly or not; or the stack has no Python frames
eval:    the eval loop's own frame; the Python frames that it runs come just before it
between: has Python frames among both its callers and its callees
root:    calls the outermost Python frame, directly or not
"""


class NativeFrame(NamedTuple):
    module: Module | None  # None for code outside every ELF object, such as a JIT's
    address: int  # run-time address inside the instruction: callers have return address - 1
    function_start: int  # run-time address, from the unwind table; 0 if unknown
    role: Role


class BuiltinFrame(NamedTuple):
    """The built-in, extension function or C type that the next Python frame is calling."""

    owner: str  # its module or type, or ""
    name: str
    module: Module | None  # of its C function
    address: int  # of that function, at run time
    role: Role


class NamedFrame(NamedTuple):
    """A frame that only the recording machine could name, or one of our [markers]."""

    name: str
    kind: Literal["marker", "kernel", "jit"]
    address: int = 0


RawFrame = PythonFrame | NativeFrame | BuiltinFrame | NamedFrame


class Row(NamedTuple):
    """One sample, or the total of equal ones."""

    stack: bytes  # indexes into Recording.frames, leaf first: see pack_stack
    labels: Labels
    values: tuple[int, ...]  # one for each of Window.value_types
    time_ns: int = 0  # Unix time; 0 once samples have been added up


class Window(NamedTuple):
    """Which process was recorded, how, and when."""

    pid: int
    command: str  # the program's name, without its arguments
    mode: str  # "cpu" or "wall"
    event: str  # "cpu", or a perf event such as "page-faults"
    period: int  # between samples, in CPU nanoseconds or in events
    start_ns: int  # Unix time
    duration_ns: int
    system_ns: int = 0  # CPU time that the process spent in the kernel, by getrusage
    notices: tuple[str, ...] = ()  # what a reader of the profile should know
    value_types: tuple[ValueType, ...] = (SAMPLES, CPU)
    memory: ProcessMemory | None = None
    levels: tuple[tuple[int, list[Row]], ...] = ()  # some times, and what was live at each
    counts_requests: bool = True  # version 1 of the spool does not


class Recording(NamedTuple):
    """The rows of one window. Those of one spool may share their list of frames."""

    window: Window
    frames: list[RawFrame]
    rows: list[Row]


def weight_type_of(event: str) -> ValueType:
    return CPU if event == "cpu" else ValueType(event, "count")


def value_types_of(mode: str, event: str, memory: bool = False) -> tuple[ValueType, ...]:
    """In the order of the core's sp_value."""
    times = (weight_type_of(event), WALL) if mode == "wall" else (weight_type_of(event),)
    return (SAMPLES, *(MEMORY_TYPES if memory else ()), *times)


def pack_stack(indexes: Iterable[int]) -> bytes:
    """Stacks are bytes so that hashing and keeping one costs nothing per frame."""
    numbers = list(indexes)
    return pack(f"{len(numbers)}I", *numbers)


def unpack_stack(stack: bytes) -> Sequence[int]:
    return memoryview(stack).cast("I")
