"""Code that real Numba has compiled, and the JITs that need a switch."""

import pytest
from support import chance_error, names, package, run_program, seconds_in
from symbols.recordings import symbolize

import selfprof
from selfprof._model.recording import Code, NativeFrame, PythonFrame

PROGRAM = """
import math, numba

@numba.njit
def collatz(n):
    return 0 if n == 1 else 1 + collatz(n // 2 if n % 2 == 0 else 3 * n + 1) % 1000

def make():
    @numba.njit
    def search(count):
        return max([collatz(it) for it in range(1, count)])
    return search

@numba.njit
def waves(count):
    total = 0.0
    for it in range(count):
        total += math.sin(total + it)
    return total

def timed(work, count):
    work(10)
    time.sleep(0.3)  # until the watcher has seen it
    began = time.thread_time()
    with selfprof.labels(part="compiled"):
        work(count)
    return time.thread_time() - began

search = make()
search(10)  # one is compiled before sampling starts, and one after
with selfprof.profile(sys.argv[1], hz=1000):
    print(json.dumps([timed(search, 200_000), timed(waves, 8_000_000)]))
"""


@pytest.mark.parametrize("output", ["out.pb.gz", "out.spool"])
def test_numba_functions_have_their_names_and_their_callers(tmp_path, output):
    package("numba")
    seconds = run_program(tmp_path, PROGRAM, output)
    profile = selfprof.load(tmp_path / output, **{"dwarf": False} if "spool" in output else {})
    functions = "__main__.make.<locals>.search", "__main__.waves"
    for name, expected in zip(functions, seconds, strict=True):
        assert seconds_in(profile, name) == pytest.approx(expected, abs=chance_error(expected, 250))
    stacks = [names(it) for it in profile.samples() if "part" in it.labels]
    assert any(it.count("__main__.collatz") > 3 for it in stacks)
    for stack in stacks:
        assert not {"[anonymous code]", "[native gap]"} & set(stack)
        assert sum(map(stack.count, functions)) <= 1


def test_anonymous_code_below_a_known_jit_gets_a_notice_of_its_switch():
    anonymous = NativeFrame(None, 0x1000, 0, "leaf")
    torch = PythonFrame(Code("torch.nn", "forward", "/site-packages/torch/nn.py", 1), 2)
    other = PythonFrame(Code("app", "main", "/app.py", 1), 2)
    [notice] = symbolize([[anonymous, torch, other]]).notices
    assert "ONEDNN_JIT_PROFILE=2" in notice
    assert symbolize([[anonymous, other], [torch]]).notices == ()
