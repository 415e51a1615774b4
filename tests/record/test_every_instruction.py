"""A signal can land between any two stores of the interpreter. Here one lands between all."""

import platform
from pathlib import Path

import pytest
from support import run_program, shared_library

SOURCE = """
import ctypes
from selfprof._native._core import ffi, lib
steps = ctypes.PyDLL("./stepping.so")
inside, stepping = (
    memoryview((ctypes.c_ubyte * 1).in_dll(steps, it)).cast("B") for it in ("inside", "stepping")
)

def key(number):
    return number

def function():
    inside[0] = 1
    max([1], key=key), sorted([1], key=key), next(it for it in [1])
    inside[0] = 0

def generator():
    inside[0] = 1
    max([1], key=key), sorted([1], key=key), next(it for it in [1])
    inside[0] = 0
    yield

def outer():
    frame = sys._getframe()
    its_data = ctypes.c_void_p.from_address(id(frame) + object.__basicsize__ + 8)
    ctypes.c_void_p.in_dll(steps, "leftover").value = its_data.value
    for _ in range(3):
        function(), list(generator())

with selfprof.profile(hz=1) as block:
    steps.begin(ctypes.c_void_p(int(ffi.cast("uintptr_t", ffi.addressof(lib, "sp_sample_here")))))
    outer()
    stepping[0] = 0
counts = {"whole": 0, "marked": 0, "wrong": 0}
for sample in block.profile.samples():
    names = {it.name for it in sample.frames}
    if "thread" not in sample.labels:  # a timer's sample has one
        is_whole = "__main__.outer" in names and names & {"__main__.function", "__main__.generator"}
        kind = "marked" if "[partial]" in names else "whole" if is_whole else "wrong"
        counts[kind] += sample.count
print(json.dumps(counts))
"""


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it uses the trap flag")
def test_no_sample_lacks_a_running_frame_without_saying_so(tmp_path):
    shared_library(tmp_path / "stepping.so", Path(__file__).with_name("stepping.c"))
    counts = run_program(tmp_path, SOURCE)
    assert counts["wrong"] == 0 and counts["marked"] < counts["whole"] / 100 > 100, counts
