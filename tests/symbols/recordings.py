"""Recordings made by hand, of libraries that binutils describes."""

import os
import re
from pathlib import Path

from support import run, shared_library, tool

from selfprof._model.recording import Module, NativeFrame, Recording, Row, Window, pack_stack
from selfprof._support.options import resolve
from selfprof._symbols.symbolizer import Symbolizer

PROGRAMS = Path(__file__).parent / "programs"
BIAS = 0x7F12_3400_0000
WINDOW = Window(os.getpid(), "test", "cpu", "cpu", 10_000_000, 0, 0)


def build(output, *flags, source="work.c", compiler="gcc"):
    output.parent.mkdir(parents=True, exist_ok=True)
    return shared_library(output, PROGRAMS / source, "-Wl,--build-id", *flags, compiler=compiler)


def objcopy(*arguments):
    run(tool("objcopy"), *arguments)


def functions(path, *flags):
    """Symbol -> the range of its addresses."""
    listing = run(tool("nm"), "--defined-only", "-S", *flags, path).stdout
    rows = re.findall(r"^(\w+) (\w+) [tTW] (\S+)$", listing, re.MULTILINE)
    return {name: range(int(at, 16), int(at, 16) + int(size, 16)) for at, size, name in rows}


def module_of(path, **fields):
    found = re.search(r"Build ID: (\w+)", run(tool("readelf"), "-n", path, check=False).stdout)
    module = Module(str(path), found[1] if found else "", BIAS, BIAS, BIAS + (1 << 30), 0)
    return module._replace(inode=os.stat(path).st_ino, **fields)


def frame_at(module, address, start=0, role="leaf"):
    return NativeFrame(module, module.bias + address, start and module.bias + start, role)


def recording_of(stacks, window=WINDOW):
    indexes = {}
    packed = [pack_stack(indexes.setdefault(it, len(indexes)) for it in stack) for stack in stacks]
    return Recording(window, list(indexes), [Row(it, (), (1, 1000)) for it in packed])


def symbolize(stacks, *, offline=True, window=WINDOW, **options):
    return Symbolizer(resolve(options), offline=offline).symbolize(recording_of(stacks, window))


def frames_in(data):
    """The frames of each sample, leaf first."""
    return [[it for at in s.stack for it in data.locations[at].frames] for s in data.samples]


def names_in(data):
    return [[it.name for it in stack] for stack in frames_in(data)]


def name_at(module, address, start=0, **options):
    return names_in(symbolize([[frame_at(module, address, start)]], **options))[0][-1]
