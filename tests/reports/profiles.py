"""Small profiles with known answers."""

from typing import NamedTuple

from selfprof._model import recording
from selfprof._model.profile import CPU, SAMPLES, WALL, Frame, IndexedSample, Location, ProfileData
from selfprof._model.recording import Code, PythonFrame, Recording, Window, pack_stack
from selfprof._support.memo import numbering

MS = 1_000_000
PERIOD = 10 * MS
START_NS = 1_700_000_000 * 10**9

HOSTILE = [
    "</script><script>window.hacked=1</script>",
    "<img src=x onerror=window.hacked=1>",
    "<!--<script>",
    "]]>&amp;\"'$title${payload}",
    "\x1b[2J\x1b]0;title\x07\x9b31m",
    "two\nlines\r\x00\u2028",
    "\u202ereversed\uffff",
    "__proto__",
    "函数😀",
]


class Row(NamedTuple):
    stack: str | list  # root first: names joined by ";", or Frames
    ms: int
    labels: dict | None = None
    second: float | None = None


def frame(name):
    """The name says what kind of frame it is."""
    if isinstance(name, Frame):
        return name
    if name.startswith("["):
        return Frame(name, "marker")
    if name.startswith("sys_"):
        return Frame(name, "kernel")
    if "." not in name:
        return Frame(name, "native", library="/usr/lib/libcalc.so.1")
    module = name.partition(".")[0]
    directory = "/venv/lib/python3.12/site-packages" if module == "lib" else "/srv"
    return Frame(name, "python", f"{directory}/{module}.py", 2, 1)


def profile(*rows, wall=False, period=PERIOD, **fields):
    locations, samples = numbering(), []
    for stack, ms, labels, second in (Row(*row) for row in rows):
        names = stack.split(";") if isinstance(stack, str) else stack
        indexes = tuple(locations[Location((frame(name),))] for name in reversed(names))
        labels = labels or {}
        cpu_ns = ms * MS if labels.get("state", "running") == "running" else 0
        values = (cpu_ns // period, cpu_ns, ms * MS)[: 2 + wall]
        time_ns = 0 if second is None else START_NS + round(second * 1e9)
        samples.append(IndexedSample(indexes, tuple(sorted(labels.items())), values, time_ns))
    header = {"period": period, "start_ns": START_NS, "duration_ns": 2000 * MS, "command": "app.py"}
    types = (SAMPLES, CPU, WALL)[: 2 + wall]
    return ProfileData(types, list(locations), samples, **{**header, **fields})


def shop():
    """One second in all."""
    search, cart = {"endpoint": "GET /search"}, {"endpoint": "GET /cart/<id>"}
    return profile(
        ("app.main;app.search;app.score", 400, {**search, "thread": "one", "tenant": 7}, 0.5),
        ("app.main;app.search;lib.query;lib.run;step", 200, {**search, "thread": "two"}, 1.5),
        ("app.main;app.cart;lib.query;lib.run;step", 300, {**cart, "thread": "one"}, 2.5),
        ("app.main;app.cart;write;sys_write", 100, {**cart, "thread": "two"}, 4),
    )


def contended():
    """Ten seconds of wall time in view, and ninety of parked threads."""

    def gil(thread, holder):
        labels = {"gil_holder": holder, "gil_holder_thread": "cruncher"}
        return {"thread": thread, "state": "gil", **labels}

    return profile(
        ("app.main;app.crunch", 4000, {"thread": "cruncher", "state": "running"}),
        ("app.serve;app.reply", 1500, gil("web", "app.crunch")),
        ("app.serve;app.parse", 500, gil("web", "app.compress")),
        ("app.serve;recv", 2000, {"thread": "web", "state": "blocked"}),
        ("[awaiting];app.fetch", 2000, {"thread": "web", "state": "blocked"}),
        ("lib.worker;lib.idle", 90_000, {"thread": "pool", "state": "blocked", "parked": "yes"}),
        wall=True,
    )


def hostile():
    rows = [
        ([Frame(text, "python", text, 1, 1)], 100, {text: text, "thread": text, **blamed})
        for text in HOSTILE
        for blamed in [{"state": "gil", "gil_holder": text, "gil_holder_thread": text}]
    ]
    return profile(*rows, wall=True, command="".join(HOSTILE), notices=tuple(HOSTILE))


def deep(leaf_ms=100):
    stack = [f"app.f{depth}" for depth in range(4999)]
    return profile(([*stack, "app.leaf"], leaf_ms), (["app.f0", *["app.recur"] * 4999], 100))


class Recorder:
    """Makes the Recordings of a program that spends each second in one function."""

    def __init__(self, start_ns=START_NS):
        self._frames = []
        self._start_ns = start_ns

    def second(self, name):
        self._frames.append(PythonFrame(Code("app", name, "/srv/app.py", 1), 2))
        stack, start_ns = pack_stack([len(self._frames) - 1]), self._start_ns
        self._start_ns += 1000 * MS
        samples = [
            recording.Row(stack, (("thread", "main"),), (1, PERIOD), start_ns + tick * PERIOD)
            for tick in range(100)
        ]
        window = Window(1, "app.py", "cpu", "cpu", PERIOD, start_ns, 1000 * MS)
        return Recording(window, self._frames, samples)


def row_of(report, name):
    """The words of the first line that has `name` as a word, apart from the user's lines."""
    parts = "\n".join(it for it in report.split("\n\n") if "Your lines" not in it)
    return next(words for line in parts.splitlines() if name in (words := line.split()))


def rows_under(report, heading):
    """The rows of one table, with single spaces."""
    tables = (it.splitlines() for it in report.split("\n\n"))
    lines = next((it[1:] for it in tables if heading in it[0]), [])
    return [" ".join(line.split()) for line in lines]
