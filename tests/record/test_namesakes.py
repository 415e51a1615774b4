"""Different functions never share a name, and templates have their own lines."""

import pytest
from support import run_program

import selfprof

REPEAT = """
def repeat(work, seconds=0.15):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        for _ in range(100):
            work()
"""


def python_frames(path):
    samples = selfprof.load(path).samples()
    return {it for sample in samples for it in sample.frames if it.kind == "python"}


@pytest.mark.parametrize("output", ["out.pb.gz", "out.spool"])
def test_each_name_stands_for_one_function(tmp_path, output):
    source = """
import collections, dataclasses
cheap = lambda: sum(range(100))
dear = lambda: sum(range(200))
def twice():
    sum(it for it in range(50))
    sum(it for it in range(60))
@dataclasses.dataclass(frozen=True)
class Order:
    a: int = 0
@dataclasses.dataclass(frozen=True)
class Customer:
    a: int = 0
Point = collections.namedtuple("Point", "x", defaults=[0])
with selfprof.profile(sys.argv[1], hz=1000):
    for work in cheap, dear, twice, Order, Customer, Point:
        repeat(work)
    exec("burn(0.05)")
print(cheap.__code__.co_firstlineno)
"""
    line = run_program(tmp_path, REPEAT + source, output, env={"SELFPROF_NATIVE": "0"})
    frames = python_frames(tmp_path / output)
    functions = {(it.name, it.filename, it.first_line) for it in frames}
    assert len(functions) == len({it.name for it in frames})
    assert {it.name.removeprefix("__main__.") for it in frames} >= {
        f"<lambda>:{line}",
        f"<lambda>:{line + 1}",
        "twice.<locals>.<genexpr>",
        f"twice.<locals>.<genexpr>:{line + 4}",
        "Order.__init__",
        "Customer.__init__",
        "namedtuple_Point.Point.__new__",
        "<module>",
        "<module> (<string>:1)",
    }
