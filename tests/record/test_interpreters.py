"""The ways in which one version of CPython can be built and run."""

import json
import platform
import re
import sys
import sysconfig
import textwrap
from pathlib import Path

import pytest
from support import PRELUDE, chance_error, names, run, run_program, seconds_in, tool

import selfprof

HAS_JIT = re.search("--enable-experimental-jit(?!=[ni])", sysconfig.get_config_var("CONFIG_ARGS"))
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
LIBPYTHON = Path(
    sysconfig.get_config_var("LIBDIR"), f"libpython{sysconfig.get_config_var('LDVERSION')}.so"
)
IS_MUSL = platform.libc_ver()[0] != "glibc"
HZ = 100  # the slowest tick; perf events give more, but an emulator has none

NESTED = """
selfprof.load  # imports that came later would push `leaf` out of a cache that the JIT needs
def leaf(number):
    return number * number % 7
def hot(_):
    total = 0
    for number in range(2000):
        total += leaf(number)
    return total
def generate():
    yield sorted(range(3), key=hot)
def outer():
    end = time.thread_time() + 0.4
    while time.thread_time() < end:
        list(generate())

try:
    with selfprof.profile("out.pb.gz", hz=2000):
        outer()
except selfprof.UnsupportedError as error:
    print(json.dumps({"refusal": str(error)}))
else:
    leftovers = [f"/tmp/perf-{os.getpid()}.map", f"/tmp/jit-{os.getpid()}.dump"]
    trampolines = getattr(sys, "is_stack_trampoline_active", bool)()
    if trampolines:
        [os.unlink(path) for path in leftovers if os.path.exists(path)]
    maps = open("/proc/self/maps").read()
    print(json.dumps({"trampolines": trampolines, "shared": "libpython" in maps}))
"""
ORDER = [f"__main__.{name}" for name in ("<module>", "outer", "generate", "hot", "leaf")]
LENGTHS = {"__main__.hot": 5, "__main__.leaf": 2}  # in lines


def run_nested(directory, *command, env=None):
    (directory / "main.py").write_text(PRELUDE + NESTED)
    return json.loads(run(*command, "main.py", cwd=directory, env=env).stdout)


def check_nested(directory, *, may_have_gaps=IS_MUSL):
    profile = selfprof.load(directory / "out.pb.gz")
    inside = [it for it in profile.samples() if "__main__.outer" in names(it)]
    for sample in inside:
        python = [it.name for it in reversed(sample.frames) if it.kind == "python"]
        assert python == ORDER[: len(python)], names(sample)
        for frame in sample.frames:
            if frame.name in LENGTHS and frame.line:
                assert 0 <= frame.line - frame.first_line < LENGTHS[frame.name], frame
        assert not any(name.startswith("py::") for name in names(sample))
        if "builtin_sorted" in names(sample):
            assert "__main__.generate" in names(sample)[: names(sample).index("builtin_sorted")]
            assert "__main__.hot" not in names(sample)[: names(sample).index("builtin_sorted")]
    assert abs(seconds_in(profile, "__main__.hot") - 0.4) <= chance_error(0.4, HZ) / 2
    if not may_have_gaps:
        broken = sum(it.count for it in inside if "[native gap]" in names(it))
        assert broken <= 1 + 0.01 * sum(it.count for it in inside)
    return profile


def test_stacks_are_whole_and_in_order(tmp_path):
    run_nested(tmp_path, sys.executable, env={"PYTHON_JIT": "0"})
    check_nested(tmp_path)


@pytest.mark.skipif(not HAS_JIT or FREE_THREADED, reason="this build has no JIT")
def test_python_stacks_are_whole_under_the_jit(tmp_path):
    run_nested(tmp_path, sys.executable, env={"PYTHON_JIT": "1"})
    profile = check_nested(tmp_path, may_have_gaps=IS_MUSL or sys.version_info < (3, 15))
    assert seconds_in(profile, "[anonymous code]") > 0  # the JIT did compile it


@pytest.mark.parametrize(("option", "since"), [("perf", (3, 12)), ("perf_jit", (3, 13))])
def test_perf_trampolines_leave_stacks_as_they_are(tmp_path, option, since):
    if sys.version_info < since or not sysconfig.get_config_var("PY_HAVE_PERF_TRAMPOLINE"):
        pytest.skip(f"this build has no -X {option}")
    assert run_nested(tmp_path, sys.executable, "-X", option)["trampolines"]
    check_nested(tmp_path)


@pytest.mark.skipif(not LIBPYTHON.exists(), reason="this build has no shared libpython")
@pytest.mark.parametrize("way", ["linked", "dlopen"])
def test_a_program_that_embeds_libpython_is_profiled(tmp_path, way):
    linking = ["-Wl,--no-as-needed", LIBPYTHON, f"-Wl,-rpath,{LIBPYTHON.parent}"]
    source, host = Path(__file__).with_name("host.c"), tmp_path / "host"
    run(tool("gcc"), source, "-o", host, "-ldl", *(linking if way == "linked" else []))
    found = run_nested(tmp_path, host, LIBPYTHON, sys.executable)
    if "refusal" in found and way == "dlopen" and sys.version_info >= (3, 15):
        assert "LD_PRELOAD" in found["refusal"]
        env = {"LD_PRELOAD": str(LIBPYTHON)}
        found = run_nested(tmp_path, host, LIBPYTHON, sys.executable, env=env)
    assert found.get("shared"), found
    check_nested(tmp_path)


PARALLEL = """
def spin(choice, seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        if choice:
            for _ in range(20_000): pass
        else:
            for _ in range(20_000): pass

def work(number):
    with selfprof.labels(number=number):
        spin(number % 2, 0.1 * (1 + number % 3))
    truth[number] = time.thread_time()

truth = {}
with selfprof.profile("out.pb.gz", hz=1000):
    with selfprof.labels(starter="main"):
        threads = [threading.Thread(target=work, args=[n], name=f"worker{n}") for n in range(6)]
        for thread in threads:
            thread.start()
            time.sleep(0.03)  # the later ones copy bytecode that is already running
    [thread.join() for thread in threads]
print(json.dumps({"truth": truth, "gil": getattr(sys, "_is_gil_enabled", lambda: True)()}))
"""


def test_threads_in_one_function_keep_their_own_time_lines_and_labels(tmp_path):
    found = run_program(tmp_path, PARALLEL)
    assert found["gil"] is not FREE_THREADED
    profile = selfprof.load(tmp_path / "out.pb.gz")
    for number in range(6):
        part, truth = profile.filter(labels={"thread": f"worker{number}"}), found["truth"]
        seconds = truth[str(number)]
        assert abs(seconds_in(part, "__main__.spin") - seconds) <= chance_error(seconds, HZ) / 2
        own_line, other_line = (4, 6) if number % 2 else (6, 4)
        on_own_line = total = 0
        for sample in part.samples():
            for frame in (it for it in sample.frames if it.name == "__main__.spin"):
                assert (sample.labels["number"], "starter" in sample.labels) == (number, False)
                assert frame.line - frame.first_line != other_line
                on_own_line += sample.count * (frame.line - frame.first_line == own_line)
                total += sample.count
        assert on_own_line >= 0.9 * total - 2  # the rest reads the clock


SUBINTERPRETERS = """
interpreters = __import__("_interpreters" if sys.version_info >= (3, 13) else "_xxsubinterpreters")

def in_subinterpreter(source, isolated):
    if sys.version_info >= (3, 13):
        interpreter = interpreters.create("isolated" if isolated else "legacy")
    else:
        interpreter = interpreters.create(isolated=isolated)
    failure = interpreters.run_string(interpreter, f"import sys; sys.path = {sys.path}\\n{source}")
    assert failure is None, failure
    interpreters.destroy(interpreter)
"""


def test_a_subinterpreter_is_refused_and_the_main_one_goes_on(tmp_path):
    attempt = """
    import selfprof
    try:
        with selfprof.labels(harmless="yes"):
            selfprof.start()
    except selfprof.UnsupportedError as error:
        with open("refusals", "a") as file:
            print(error, file=file)
    """
    source = f"""
    in_subinterpreter({textwrap.dedent(attempt)!r}, isolated=True)
    with selfprof.profile("out.pb.gz"):
        in_subinterpreter({textwrap.dedent(attempt)!r}, isolated=False)
        burn(0.2)
    """
    run_program(tmp_path, SUBINTERPRETERS + textwrap.dedent(source))
    assert (tmp_path / "refusals").read_text().count("this is a subinterpreter") == 2
    seen = seconds_in(selfprof.load(tmp_path / "out.pb.gz"), "__main__.burn")
    assert abs(seen - 0.2) <= chance_error(0.2, HZ) / 2


def test_subinterpreters_that_come_and_go_are_sampled_without_harm(tmp_path):
    source = """
    guest = "def guest():\\n for _ in range(300_000): pass\\nguest()"
    def churn():
        while time.thread_time() < 0.5:
            in_subinterpreter(guest, isolated=True)
        truth.append(time.thread_time())
    truth = []
    with selfprof.profile("out.pb.gz", hz=2000, mode="wall"):
        thread = threading.Thread(target=churn, name="churner")
        thread.start()
        thread.join()
    print(truth)
    """
    [truth] = run_program(tmp_path, SUBINTERPRETERS + textwrap.dedent(source))
    part = selfprof.load(tmp_path / "out.pb.gz").filter(labels={"thread": "churner"})
    assert abs(part.cpu_ns / 1e9 - truth) <= chance_error(truth, HZ) / 2
    # Before 3.12, a thread keeps its first state, so the time goes to the line that made the call.
    caller = "__main__.guest" if sys.version_info >= (3, 12) else "__main__.in_subinterpreter"
    assert seconds_in(part, caller) > 0
