"""A real Cython extension: its names, and the lines of its source."""

import sys
import sysconfig
from collections import Counter

import pytest
from support import names, package, run, run_program, shared_library, tool

import selfprof

SOURCE = """
cdef class Cart:
    def total(self, long count):
        cdef double result = 1
        cdef long it
        for it in range(count):
            result = result / 1.0001 + it
        return result
"""
HOT_LINES = {6, 7}

PROGRAM = """
import shop
with selfprof.profile("out.spool", hz=1000):
    shop.Cart().total(30_000_000)
"""


@pytest.fixture
def library(tmp_path):
    package("Cython")
    (tmp_path / "shop.pyx").write_text(SOURCE)
    run(sys.executable, "-m", "cython", "-3", "shop.pyx", cwd=tmp_path)
    include = f"-I{sysconfig.get_path('include')}"
    return shared_library(tmp_path / "shop.so", tmp_path / "shop.c", "-g", "-O1", include)


def hottest_frame(directory):
    found = Counter()
    for sample in selfprof.load(directory / "out.spool").samples():
        for frame in sample.frames:
            if frame.name == "shop.Cart.total":
                assert names(sample).count(frame.name) == 1
                found[frame] += sample.cpu_ns
    return found.most_common(1)[0][0]


def test_lines_are_those_of_the_pyx_file_while_the_c_file_is_the_same(library, tmp_path):
    run_program(tmp_path, PROGRAM)
    frame = hottest_frame(tmp_path)
    assert (frame.filename, frame.first_line) == (str(tmp_path / "shop.pyx"), 3)
    assert frame.line in HOT_LINES
    (tmp_path / "shop.c").write_text("\n" + (tmp_path / "shop.c").read_text())
    assert hottest_frame(tmp_path).filename == str(tmp_path / "shop.c")


def test_a_stripped_extension_still_has_the_names_of_its_methods(library, tmp_path):
    run(tool("strip"), library)
    run_program(tmp_path, PROGRAM)
    frame = hottest_frame(tmp_path)
    assert (frame.system_name, frame.library) == ("[builtin]", str(library))
