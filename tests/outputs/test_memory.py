"""Memory in every output, and its levels through merges."""

import signal
import sys

import pytest
from heaps import MB, PRELUDE, bytes_in, run_heap_program, under
from outputs.test_pyroscope import recording
from support import PRELUDE as COMMON
from support import go_pprof, run, run_program

import selfprof
from selfprof._model.profile import CPU, MEMORY_TYPES

# Blocks of this size are sure to be sampled, so the figures are exact.
STEPS = """
def hold():
    kept[next(places)] = bytes(20_000_000)

def spike():
    bytes(300_000_000)

def steps(pause):
    for step in range(5):
        hold()
        if step == 1:
            spike()
        pause()
"""


def megabytes(profile, name):
    return [
        bytes_in(profile, f"__main__.{name}", f"{it}_space") // (10 * MB) * 10
        for it in ("alloc", "inuse", "peak")
    ]


def assert_steps(profile, processes=1):
    assert megabytes(profile, "hold") == [it * processes for it in (100, 100, 40)]
    assert megabytes(profile, "spike") == [it * processes for it in (300, 0, 300)]


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    directory = tmp_path_factory.mktemp("outputs")
    source = """
from contextlib import ExitStack
with ExitStack() as stack:
    for output in "one.pb.gz", "one.spool", "intervals/", *sys.argv[1:]:
        stack.enter_context(selfprof.profile(output, memory=True, interval=0.2))
    steps(lambda: time.sleep(0.3))
"""
    others = [
        "one.html",
        "one.svg",
        "one.txt",
        "one.folded",
        "one.firefox.json",
        "one.speedscope.json",
    ]
    run_heap_program(directory, STEPS + source, *others)
    return directory


@pytest.mark.parametrize("name", ["one.pb.gz", "one.spool", "intervals"])
def test_a_file_a_spool_and_a_directory_agree(outputs, name):
    profile = selfprof.load(outputs / name)
    assert_steps(profile)
    assert profile.notices == ()


def test_all_five_types_open_in_pprof_and_cpu_is_the_default(outputs):
    assert "Type: cpu" in go_pprof("-top", outputs / "one.pb.gz").stdout
    for name, _ in MEMORY_TYPES:
        report = go_pprof("-top", "-nodefraction=0", f"-sample_index={name}", outputs / "one.pb.gz")
        assert "__main__.hold" in report.stdout, name


def test_intervals_merge_in_any_order_and_in_stages(outputs, tmp_path):
    parts = [selfprof.load(it) for it in sorted((outputs / "intervals").iterdir())]
    assert len(parts) > 4
    assert_steps(selfprof.merge(parts[::-1]))
    selfprof.merge(parts[::2]).write(tmp_path / "even.pb.gz")
    selfprof.merge(parts[1::2]).write(tmp_path / "odd.pb.gz")
    assert_steps(selfprof.load(tmp_path))
    whole = selfprof.load(outputs / "one.pb.gz")
    assert_steps(selfprof.merge([whole.filter(focus="hold"), whole.filter(ignore="hold")]))


def test_levels_that_pprof_has_added_up_get_a_notice(outputs, tmp_path):
    go_pprof("-proto", f"-output={tmp_path}/sum.pb.gz", *(outputs / "intervals").iterdir())
    assert "too high" in " ".join(selfprof.load(tmp_path / "sum.pb.gz").notices)


def test_a_part_of_a_spool_has_what_was_live_at_its_end(outputs):
    times = [
        it.time_ns
        for it in under(selfprof.load(outputs / "one.spool"), "__main__.hold")
        if it.values["alloc_space"] >= 20 * MB
    ]
    start_ns = selfprof.load(outputs / "one.spool")._data.start_ns
    since = (sorted(times)[3] - start_ns) / 1e9 - 0.01
    late = selfprof.load(outputs / "one.spool", since=since)
    assert megabytes(late, "hold") == [40, 100, 100]
    assert megabytes(late, "spike") == [0, 0, 0]


def test_processes_add_up_even_if_they_have_one_pid(outputs, tmp_path):
    source = """
selfprof.start("profiles/", memory=True, interval=0.2)
child = os.fork()
steps(lambda: time.sleep(0.1))
selfprof.stop()
if child:
    os.wait()
"""
    run_heap_program(tmp_path, STEPS + source)
    assert_steps(selfprof.load(tmp_path / "profiles"), processes=2)
    one = selfprof.load(outputs / "one.pb.gz")._data
    twin = one._replace(memory=(one.memory[0]._replace(identity=1),))
    assert_steps(selfprof.merge(map(selfprof.Profile, [one, twin])), processes=2)


def test_a_flight_recorder_has_what_was_live_before_a_kill(tmp_path):
    source = """
import signal
selfprof.start("run.spool", memory=True, max_bytes="64K", hz=1000)
hold()
def names():
    for number in range(300):
        name = f"made_{next(places)}"
        exec(f"def {name}(): bytes(1_000_000)\\n{name}()", {})
first = os.stat("run.spool").st_ino
while os.stat("run.spool").st_ino == first:
    names()
    time.sleep(0.2)
hold()
while megabytes_in_spool() < 40:
    time.sleep(0.1)
os.kill(os.getpid(), signal.SIGKILL)
"""
    reading = """
def megabytes_in_spool():
    samples = selfprof.load("run.spool", dwarf=False).filter(focus="__main__.hold").samples()
    return sum(it.values["inuse_space"] for it in samples) / 1e6
"""
    (tmp_path / "main.py").write_text(COMMON + PRELUDE + STEPS + reading + source)
    assert run(sys.executable, "main.py", cwd=tmp_path, check=False).returncode == -signal.SIGKILL
    profile = selfprof.load(tmp_path / "run.spool")
    assert any("dropped" in it for it in profile.notices)
    assert megabytes(profile, "hold")[1] == 40


def test_pyroscope_gets_the_types_of_a_go_heap_profile(tmp_path):
    with recording() as server:
        source = f"selfprof.start('{server.url}', memory=True)\nsteps(int)"
        run_heap_program(tmp_path, STEPS + source)
    heap, cpu = (it.data for it in server.pushes)
    assert (heap.value_types, heap.period_type) == (MEMORY_TYPES[:4], ("space", "bytes"))
    assert cpu.value_types[-1] == CPU
    assert bytes_in(selfprof.Profile(heap), "__main__.hold") // MB == 100
    assert {key for it in heap.samples for key, _ in it.labels} == {"pid", "thread"}


@pytest.mark.parametrize("output", ["run.pb.gz", "run.spool"])
def test_peak_resident_memory_is_there_without_the_option_and_is_not_the_parents(tmp_path, output):
    ballast = b"x" * (400 * MB)
    run_program(
        tmp_path, "selfprof.start(sys.argv[1])\nb'x' * 200_000_000\nselfprof.stop()", output
    )
    (process,) = selfprof.load(tmp_path / output)._data.memory
    assert process.last.resident < 200 * MB < process.peak_resident < 300 * MB < len(ballast)


@pytest.mark.parametrize("command", ["run", "record"])
def test_the_launchers_take_the_flag(tmp_path, command):
    (tmp_path / "main.py").write_text(COMMON + PRELUDE + STEPS + "steps(int)")
    program = ["main.py"] if command == "run" else [sys.executable, "main.py"]
    run(
        sys.executable,
        "-m",
        "selfprof",
        command,
        "--memory",
        "-o",
        "out.pb.gz",
        *program,
        cwd=tmp_path,
    )
    assert_steps(selfprof.load(tmp_path / "out.pb.gz"))
