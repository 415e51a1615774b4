"""Made-up profiles and recordings, whose right answers are known."""

from collections import Counter

from formats.writing import spooled

from selfprof._analysis.encoding import encoder_for
from selfprof._analysis.profile import Profile
from selfprof._model.profile import (
    CPU,
    SAMPLES,
    WALL,
    Frame,
    IndexedSample,
    Location,
    Mapping,
    ProfileData,
)
from selfprof._model.recording import (
    Code,
    Module,
    NamedFrame,
    NativeFrame,
    PythonFrame,
    Recording,
    Row,
    Window,
    pack_stack,
    unpack_stack,
)

MS = 1_000_000
SECOND = 1000 * MS
PERIOD = 10 * MS
START = 1_700_000_000 * SECOND

AWKWARD_NAMES = [
    '</script><b a="1">&amp;',
    "semi;colon 12",
    "two\nlines\r\x1b[31m",
    "#hash",
    "naïve 数 🔥\u2028",
    "back\\slash",
    "std::map<int, char>::at(int const&)",
]

LIBZ = Mapping("/usr/lib/libz.so.1", "ab12", 0x7F0000001000, 0x7F0000009000, 0x1000)


def python(name, line=1, filename="/srv/app.py"):
    return Location((Frame(name, "python", filename, line, 1),))


def native(*names, mapping=LIBZ, offset=0x40):
    """Several names are inlined functions, innermost first."""
    frames = tuple(Frame(name, "native", library=mapping.path) for name in names)
    return Location(frames, mapping.start + offset, mapping)


def profile_of(*rows, **header):
    """Each row is a stack (root first; a string is a Python function), a count and labels."""
    numbers, samples = {}, []
    for stack, count, *labels in rows:
        locations = [python(it) if isinstance(it, str) else it for it in reversed(stack)]
        indexes = tuple(numbers.setdefault(it, len(numbers)) for it in locations)
        pairs = tuple(sorted(labels[0].items())) if labels else ()
        samples.append(IndexedSample(indexes, pairs, (count, count * PERIOD)))
    header = {"period": PERIOD, "start_ns": START, "duration_ns": 2 * SECOND, **header}
    return Profile(ProfileData((SAMPLES, CPU), list(numbers), samples, **header))


def service(**header):
    """One second of CPU time in Python, native and inlined code."""
    main = {"pid": 41, "thread": "MainThread"}
    return profile_of(
        (["app.main", "app.parse"], 50, {**main, "endpoint": "GET /users/<id>"}),
        (["app.main", "app.pack", native("longest_match", "deflate")], 30, main),
        (["app.work", "app.parse"], 15, {"pid": 41, "thread": "worker"}),
        ([Location((Frame("[lost]", "marker"),))], 5, {"pid": 41}),
        **header,
    )


SERVICE_COUNTS = {
    "app.main;app.parse": 50,
    "app.main;app.pack;deflate;longest_match": 30,
    "app.work;app.parse": 15,
    "[lost]": 5,
}


def encode(data, suffix):
    return encoder_for(suffix)(data)


def counts(profile):
    """Sample counts by folded stack."""
    found = Counter()
    for sample in profile.samples():
        found[";".join(frame.name for frame in reversed(sample.frames))] += sample.count
    return found


def code_frame(name, line=2):
    return PythonFrame(Code("app", name, "/srv/app.py", 1), line)


def window(second, **changes):
    return Window(41, "app", "cpu", "cpu", PERIOD, START + second * SECOND, SECOND)._replace(
        **changes
    )


def run_of(seconds=3):
    """Ten samples a second, in turns: app.f on the main thread, app.g on a worker."""
    frames = [code_frame("main"), code_frame("f"), code_frame("g")]
    kinds = [
        (pack_stack([1, 0]), (("pid", 41), ("tenant", "acme"), ("thread", "MainThread"))),
        (pack_stack([2, 0]), (("pid", 41), ("thread", "worker"))),
    ]
    return [
        Recording(
            window(second),
            frames,
            [
                Row(*kinds[n % 2], (1, PERIOD), START + second * SECOND + n * 100 * MS)
                for n in range(10)
            ],
        )
        for second in range(seconds)
    ]


def everything():
    """Each kind of frame, label and column, in two segments. version1.spool holds this."""
    library = Module("/gone/lib\udcffwork.so", "00ff", 0x7000, 0x8000, 0x9000, 0x1000, 2, 77)
    vdso = Module("[vdso]", "", 0xA000, 0xA000, 0xB000, 0, interpreter=True, image=b"\x7fELF")
    frames = [
        code_frame("main"),
        code_frame("naïve", 9),
        NativeFrame(library, 0x8123, 0x8100, "leaf"),
        NativeFrame(vdso, 0xA010, 0, "eval"),
        NativeFrame(None, 0xC000, 0, "between"),
        NamedFrame("do_syscall_64", "kernel", 0xFFFFFFFF81000000),
        NamedFrame("jitted", "jit", 0xC100),
        NamedFrame("[lost]", "marker"),
    ]
    labels = (("n", -7), ("state", "running"), ("thread", "MainThread"))
    stacks = [[1, 0], [5, 2, 1, 0], [6, 4, 3, 0], [7], [1, 0]]
    samples = [
        Row(pack_stack(stack), labels[: n % 4], (n, n * PERIOD + 1, n * SECOND), START + n * MS)
        for n, stack in enumerate(stacks, 1)
    ]
    wall = {"mode": "wall", "value_types": (SAMPLES, CPU, WALL)}
    later = [Row(pack_stack([0]), (), (1, PERIOD, PERIOD), START + 2 * SECOND)]
    return [
        Recording(window(0, **wall, system_ns=5, notices=("a notice",)), frames, samples),
        Recording(window(1, **wall), frames, []),
        Recording(window(2, **wall), [code_frame("later")], later),
    ]


def spool_file(directory, recordings):
    path = directory / "x.spool"
    path.write_bytes(spooled(recordings))
    return path


def flat(recordings):
    """The samples with their frames, which does not depend on how those are numbered."""
    return [
        sample._replace(stack=tuple(it.frames[index] for index in unpack_stack(sample.stack)))
        for it in recordings
        for sample in it.rows
    ]
