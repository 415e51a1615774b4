"""Python frames: their identity, names, lines and depth."""

from collections import Counter
from itertools import pairwise

import pytest
from support import chance_error, names, run_program, seconds_in

import selfprof

SHORT_LIVED_CODE = """
import gc
addresses = set()
gc.freeze()
selfprof.start("out.pb.gz", hz=2000)
for number in range(200):
    space = {"burn": burn, "__name__": "made"}
    exec(compile(f"def function_{number:03}(): burn(0.008)", "made.py", "exec"), space)
    addresses.add(id(space[f"function_{number:03}"].__code__))
    with selfprof.labels(number=number):
        space[f"function_{number:03}"]()
    space.clear()
    gc.collect()  # without a GIL, only this frees code
selfprof.stop()
print(len(addresses))
"""


def test_code_that_is_freed_at_once_keeps_its_name_when_its_address_is_reused(tmp_path):
    poisoning = {"PYTHONMALLOC": "debug"}
    addresses = run_program(tmp_path, SHORT_LIVED_CODE, env=poisoning)
    assert addresses < 100
    seconds = Counter()
    for sample in selfprof.load(tmp_path / "out.pb.gz").samples():
        for name in names(sample):
            if name.startswith("made.function_"):
                assert name == f"made.function_{sample.labels['number']:03}"
                seconds[name] += sample.cpu_ns / 1e9
    assert len(seconds) == 200
    assert max(seconds.values()) <= sum(seconds.values()) / 200 + chance_error(0.008, 250)


DEEP = """
sys.setrecursionlimit(100_000)
def descend(depth, then):
    return descend(depth - 1, then) if depth else then()
def through_c(then):
    return sorted([0], key=lambda _: then())
def leaf():
    burn(0.3)
def middleware(depth):
    descend(depth // 2, lambda: through_c(lambda: descend(depth // 2, leaf)))
with selfprof.profile("out.pb.gz", hz=1000, interpreter_frames=True) as run:
    middleware(int(sys.argv[1]))
for suffix in sys.argv[2:]:
    run.profile.write("out" + suffix)
"""


def test_a_very_deep_stack_keeps_its_root_and_its_leaf_in_every_format(tmp_path):
    suffixes = [".html", ".svg", ".folded", ".speedscope.json", ".txt"]
    run_program(tmp_path, DEEP, 5000, *suffixes)
    profile = selfprof.load(tmp_path / "out.pb.gz")
    assert seconds_in(profile, "__main__.leaf") >= 0.3 - chance_error(0.3, 250)
    for sample in profile.samples():
        if "__main__.leaf" in names(sample):
            python = [it.name for it in reversed(sample.frames) if it.kind != "native"]
            assert python[:2] == ["__main__.<module>", "__main__.middleware"]
            assert python.count("[truncated]") == 1
            assert len(python) == 1024 + 1
    for suffix in suffixes:
        assert (tmp_path / f"out{suffix}").stat().st_size > 0


def test_c_callers_in_the_part_that_is_cut_are_not_shown_as_callees(tmp_path):
    run_program(tmp_path, DEEP, 5000)
    heaviest = max(selfprof.load(tmp_path / "out.pb.gz").samples(), key=lambda it: it.cpu_ns)
    kinds = [frame.kind for frame in heaviest.frames]  # leaf first
    cut = [frame.name for frame in heaviest.frames].index("[truncated]")
    assert kinds[cut + 1 : cut + 4] == ["native"] * 3  # an eval call, and the way to it from sorted


def test_a_stack_too_deep_to_follow_keeps_its_leaf_and_says_so(tmp_path):
    run_program(tmp_path, DEEP, 50_000)
    profile = selfprof.load(tmp_path / "out.pb.gz")
    stacks = [names(it) for it in profile.samples() if "__main__.leaf" in names(it)]
    assert {stack[0] for stack in stacks} == {"[truncated]"}


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("caf\xe9", "caf\xe9"),
        ("\u6570\u636e", "\u6570\u636e"),
        ("\U0001f40d", "\U0001f40d"),
        ("bad\udcff", "bad\\udcff"),
        ("\u6570" * 600, "\u6570" * 512),
    ],
    ids=["latin-1", "two bytes", "four bytes", "surrogate", "too long"],
)
def test_names_of_every_width_come_out_as_valid_text(tmp_path, text, shown):
    source = f"""
    class Text(str):
        pass
    def work():
        burn(0.05)
    text = {text!a}
    work.__code__ = work.__code__.replace(co_qualname=Text(text), co_filename=f"/{{text[:5]}}.py")
    with selfprof.profile("out.pb.gz", hz=2000):
        work()
    """
    run_program(tmp_path, source)
    profile = selfprof.load(tmp_path / "out.pb.gz")
    found = {(it.name, it.filename) for sample in profile.samples() for it in sample.frames}
    filename = f"/{text[:5]}.py".encode(errors="backslashreplace").decode()
    assert (f"__main__.{shown}", filename) in found


MANY_THREADS = """
def first():
    burn(0.02)
def second():
    burn(0.02)
def work():
    first()
    second()
with selfprof.profile("out.pb.gz", hz=2000):
    threads = [threading.Thread(target=work) for _ in range(20)]
    for number, thread in enumerate(threads):
        thread.start()
        time.sleep(0.01 * (number >= 10))
    for thread in threads:
        thread.join()
    gil = getattr(sys, "_is_gil_enabled", lambda: True)()
print(json.dumps([work.__code__.co_firstlineno, gil, "t" in sys.abiflags]))
"""


def test_lines_are_right_in_every_thread_that_shares_a_function(tmp_path):
    """Without a GIL, each runs a copy of the bytecode."""
    start, has_gil, free_threaded = run_program(tmp_path, MANY_THREADS)
    assert has_gil != free_threaded
    calls, threads = set(), set()
    for sample in selfprof.load(tmp_path / "out.pb.gz").samples():
        python = [it for it in reversed(sample.frames) if it.kind == "python"]
        for caller, callee in pairwise(python):
            if caller.name == "__main__.work":
                calls.add((caller.line - start, callee.name))
                threads.add(sample.labels["thread"])
    assert calls == {(1, "__main__.first"), (2, "__main__.second")}
    assert len(threads) == 20
