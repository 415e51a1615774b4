"""Builds test programs around the unwinder, and reads the samples that they print."""

import bisect
import functools
from collections import Counter, namedtuple
from pathlib import Path

from support import ROOT, run, tool

NATIVE = ROOT / "selfprof" / "_native"
PROGRAMS = Path(__file__).parent / "programs"
PARTS = "unwind/**/* modules/* base/memory base/sandbox"
SOURCES = sorted(path for part in PARTS.split() for path in NATIVE.glob(f"{part}.c"))
FLAGS = [
    *["-O2", "-std=gnu11", "-fvisibility=hidden", "-D_GNU_SOURCE", "-fno-stack-protector"],
    *["-U_FORTIFY_SOURCE", "-Wall", "-Wextra", "-Werror", "-fPIC", "-fomit-frame-pointer"],
    *["-iquote", NATIVE, "-iquote", PROGRAMS],
]
STOPS = ["root", "depth", "no module", "no info", "bad info", "bad read", "no progress"]

Frame = namedtuple("Frame", "name path library address sp cfa function_offset")


class Sample(namedtuple("Sample", "stop frames")):
    @property
    def names(self):
        return [frame.name for frame in self.frames]


class Toolchain:
    """A compiler with its flags, the unwinder built by it, and the way to run its programs."""

    def __init__(self, directory, compiler, *flags, emulator=(), env=None):
        self.directory, self.emulator, self.env = directory, emulator, env or {}
        self.command = [tool(compiler), *FLAGS, *flags]
        run(*self.command, "-c", *SOURCES, PROGRAMS / "sampler.c", cwd=directory)
        self.objects = sorted(directory.glob("*.o"))

    def compile(self, output, *arguments):
        """Names of source files are relative to programs/."""
        run(*self.command, *arguments, "-o", output, cwd=PROGRAMS)
        return output

    @functools.cache  # noqa: B019 (a toolchain lasts as long as the test run)
    def program(self, *arguments):
        output = self.directory / f"program{abs(hash(arguments))}"
        return self.compile(output, *arguments, *self.objects, "-pthread", "-ldl")

    def run(self, *command, env=None, **options):
        return run(*self.emulator, *command, env={**self.env, **(env or {})}, **options).stdout

    def samples(self, *command, **options):
        return parse(self.run(*command, **options))

    def calls_program(self, *flags):
        return self.program("calls.c", "generated.c", "-rdynamic", "-Wl,-z,lazy", *flags)

    def calls(self, *arguments, flags=(), **options):
        """The samples of programs/calls.c."""
        return self.samples(self.calls_program(*flags), *arguments, **options)


@functools.cache
def functions(path):
    lines = run(tool("readelf"), "-sW", path).stdout.splitlines() if Path(path).is_file() else []
    rows = [fields for line in lines if len(fields := line.split()) >= 8 and fields[3] == "FUNC"]
    return sorted((int(row[1], 16), int(row[2], 0), row[7].split("@")[0]) for row in rows)


@functools.cache
def name_at(path, address):
    symbols = functions(path)
    index = bisect.bisect(symbols, (address + 1,))
    start, size, name = symbols[index - 1] if index else (0, 0, "")
    return name.split(".")[0] if address < start + size else "?"


def parse(output):
    lines = [line.split(" ") for line in output.splitlines()]
    modules = {
        int(words[1], 16): (int(words[2], 16), " ".join(words[3:]))
        for words in lines
        if words[0] == "module"
    }

    @functools.cache
    def frame(text):
        module, address, *rest = (int(field, 16) for field in text.split(":"))
        bias, path = modules[module] if module else (0, "")
        return Frame(name_at(path, address - bias), path, Path(path).name, address - bias, *rest)

    return [
        Sample(STOPS[int(words[1])], [frame(text) for text in words[2:]])
        for words in lines
        if words[0] == "sample"
    ]


def in_leaf(samples, name):
    """The samples that interrupted a function. There must be some."""
    found = [sample for sample in samples if sample.frames[0].name == name]
    assert found, Counter(sample.frames[0].name for sample in samples)
    return found


def outcomes(samples, until):
    """The distinct stops and stacks, each cut after the function `until`."""
    return {
        (s.stop, *s.names[: s.names.index(until) + 1 if until in s.names else None])
        for s in samples
    }
