"""Built-ins and extension functions under their Python names."""

import dis
import functools
import importlib.util
from collections import Counter
from itertools import pairwise
from types import CodeType

import pytest
from support import names, package, run_program

import selfprof
from selfprof._native._core import lib
from selfprof._record import opcodes

CALLS = {
    "max": "max(numbers)",
    "min": "min(numbers)",  # it shares its C function with max, through a tail call
    "sorted": "sorted(shuffled, reverse=True)",
    "list.sort": "shuffled[:].sort()",
    "str.split": "text.split()",
    "str.replace": "text.replace('a', 'bb')",
    "dict.copy": "table.copy()",
    "dict.fromkeys": "dict.fromkeys(numbers)",
    "re.Pattern.findall": "pattern.findall(text)",
    "zlib.compress": "zlib.compress(*[data])",
    "set": "set(numbers)",
    "list.count": "count(-1)",  # bound, and of a subclass
    "numpy.sin": "numpy.sin(array)",
    "numpy.ndarray.cumsum": "array.cumsum()",
}

SETTING = """
import re, zlib, numpy
numbers = list(range(100_000))
shuffled = [it * 7919 % 20_011 for it in range(20_000)]
text = "a quick brown fox " * 20_000
data, table, pattern = text.encode(), dict.fromkeys(numbers), re.compile(r"\\w+")
count, array = type("Mine", (list,), {})(numbers).count, numpy.arange(1e5)
def repeat(work, seconds=0.08):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        work()
"""


def builtins_by_caller(profile):
    """For each Python function, the CPU time of the built-ins that it calls."""
    found = {}
    for sample in profile.samples():
        for callee, caller in pairwise(sample.frames):
            if callee.system_name == "[builtin]":
                assert (callee.kind, caller.kind) == ("native", "python")
                found.setdefault(caller.name, Counter())[callee.name] += sample.cpu_ns
    return found


@pytest.mark.parametrize("output", ["out.pb.gz", "out.spool"])
def test_each_call_has_its_python_name_just_below_its_caller(tmp_path, output):
    package("numpy")
    source = SETTING + "".join(f"def f{n}(): {it}\n" for n, it in enumerate(CALLS.values()))
    source += f"""
selfprof.start({output!r}, hz=1000)
for number in range({len(CALLS)}):
    repeat(globals()[f"f{{number}}"])
selfprof.stop()
print(json.dumps("selfprof._symbols.symbolizer" in sys.modules))
"""
    assert run_program(tmp_path, source) == (output != "out.spool")
    profile = selfprof.load(tmp_path / output, **{"dwarf": False} if "spool" in output else {})
    found = builtins_by_caller(profile)
    assert [set(found[f"__main__.f{n}"]) for n in range(len(CALLS))] == [{it} for it in CALLS]
    libraries = {it.name: it.library for sample in profile.samples() for it in sample.frames}
    assert "_multiarray_umath" in libraries["numpy.sin"]
    assert "python" in libraries["max"].rpartition("/")[2]


PLACES = """
import asyncio, contextlib
def nested():
    return max(sorted(shuffled) * 3)
def handler():
    for _ in "a":
        with contextlib.nullcontext():
            try:
                raise KeyError
            except KeyError:
                return 1, 2, (text.split() if text or data else None)
def generator():
    yield [1, *"ab", {"key": sum(numbers)}]
async def coroutine():
    async with contextlib.AsyncExitStack():
        await asyncio.sleep(0)
        return f"{1:>{3}}{min(numbers)!r}"
def calls_back():
    sorted("a", key=lambda _: burn(0.01))
exec("def long():\\n if text:\\n" + "  a = len(text), 1\\n" * 300 + " return 1, max(numbers)")
with selfprof.profile("out.pb.gz", hz=1000):
    for work in nested, handler, lambda: [*generator()], lambda: asyncio.run(coroutine()):
        repeat(work, 0.2)
    repeat(calls_back)
    repeat(long)
"""


def test_the_callable_is_found_at_any_depth_of_the_value_stack(tmp_path):
    package("numpy")
    run_program(tmp_path, SETTING + PLACES)
    found = builtins_by_caller(selfprof.load(tmp_path / "out.pb.gz"))
    assert set(found["__main__.nested"]) == {"max", "sorted"}
    expected = {
        "handler": "str.split",
        "generator": "sum",
        "coroutine": "min",
        "calls_back": "sorted",
        "long": "max",
    }
    assert {it: found[f"__main__.{it}"].most_common(1)[0][0] for it in expected} == expected


def test_a_wait_is_named_and_native_false_names_nothing(tmp_path):
    source = """
    def nap():
        time.sleep(0.3)
    with selfprof.profile("wall.pb.gz", mode="wall"):
        nap()
    with selfprof.profile("python.pb.gz", native=False, hz=1000):
        sum(range(5_000_000))
    """
    run_program(tmp_path, source)
    waits = selfprof.load(tmp_path / "wall.pb.gz").samples()
    assert any(("__main__.nap", "time.sleep") in pairwise(names(it)) for it in waits)
    assert builtins_by_caller(selfprof.load(tmp_path / "python.pb.gz")) == {}


def all_code(code):
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from all_code(constant)


@pytest.mark.parametrize("module", ["asyncio.base_events", "contextlib", "dataclasses", "argparse"])
def test_one_pass_with_the_opcode_table_gives_the_compilers_depths(module):
    describe = functools.cache(opcodes.describe)
    for code in all_code(importlib.util.find_spec(module).loader.get_code(module)):
        handlers = dis.Bytecode(code).exception_entries
        depths = {0: 0} | {it.target: it.depth + it.lasti + 1 for it in handlers}
        for it in dis.get_instructions(code):
            opcode, argument = describe(it.opname), it.arg or 0
            if it.offset not in depths:
                assert not opcode["call_leaves"], (code, it)
                continue
            before = depths[it.offset]
            after = before + opcode["effects"][argument & 15]
            after += opcode["effect_of_16"] * (argument >> 4 & 15)
            after += opcode["effect_of_256"] * (argument >> 8)
            following = it.offset + 2 + 2 * opcode["caches"]
            steps = {} if opcode["flow"] in (lib.SP_JUMPS, lib.SP_LEAVES) else {following: after}
            if opcode["flow"] in (lib.SP_JUMPS, lib.SP_BRANCHES):
                assert following + 2 * argument == it.argval
                steps[it.argval] = before + opcode["effect_of_jump"]
            elif "BACKWARD" in it.opname and it.argval in depths:
                steps[it.argval] = before + opcode["effect_of_jump"]
            for target, depth in steps.items():
                assert 0 <= depths.setdefault(target, depth) == depth <= code.co_stacksize, (
                    code,
                    it,
                )
