"""The handler among native code that leaves it little room, misleads it, or holds locks."""

import textwrap
from pathlib import Path

import pytest
from scenarios.torture.run import build as build_torture
from support import chance_error, names, run, run_program, seconds_in, shared_library, tool

import selfprof

PROGRAMS = Path(__file__).parent / "programs"
LOADING = """
import ctypes
from ctypes import c_double, c_long, c_void_p
from selfprof._native._core import ffi, lib

folder = sys.argv[1]
hostile, torture = ctypes.CDLL(f"{folder}/hostile.so"), ctypes.CDLL(f"{folder}/native.so")
plugins = [f"{folder}/plugin{number}.so".encode() for number in range(2)]
welcome = c_void_p(int(ffi.cast("uintptr_t", ffi.addressof(lib, "sp_thread_begin"))))
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("libraries")
    tool("g++")
    build_torture(folder)
    for name in ("hostile", "shim"):
        shared_library(folder / f"{name}.so", PROGRAMS / f"{name}.c", "-pthread", "-Wl,-z,now")
    return folder


@pytest.fixture
def program(tmp_path, folder):
    def program(source, *arguments, shim=None):
        env = {} if shim is None else {"LD_PRELOAD": str(folder / "shim.so"), **shim}
        return run_program(tmp_path, LOADING + textwrap.dedent(source), folder, *arguments, env=env)

    return program


def stacks_with(tmp_path, name):
    stacks = [names(sample) for sample in selfprof.load(tmp_path / "out.pb.gz").samples()]
    found = [stack for stack in stacks if name in stack]
    assert found, stacks
    return found


def test_errno_survives_a_handler_whose_reads_fail(program):
    source = """
    with selfprof.profile(hz=5000):
        changes = hostile.count_errno_changes(c_double(0.3))
        print(json.dumps([changes, selfprof.stats()["unwind_stops"]["bad_read"]]))
    """
    changes, failed_reads = program(source)
    assert failed_reads > 20
    assert changes == 0


def test_false_unwind_data_into_a_vanishing_page_leaves_the_python_stack(program, tmp_path):
    source = """
    def caller():
        hostile.mislead_to_a_vanishing_page(c_double(1))
    with selfprof.profile("out.pb.gz", hz=10_000):
        caller()
    """
    program(source)
    for stack in stacks_with(tmp_path, "misleading"):
        assert stack == ["__main__.<module>", "__main__.caller", "[native gap]", "misleading"]


def test_an_alternate_stack_of_any_size_is_never_overrun(program):
    source = """
    kernel_frame = hostile.spin_in_another_handler(c_long(65536), c_double(0))
    results = []
    for room in [*range(max(512, 2048 - kernel_frame), 2800, 128), 8192]:  # 2048 is the least
        with selfprof.profile(hz=5000):
            used = hostile.spin_with_alternate_stack(c_long(kernel_frame + room), c_double(0.03))
            results.append([room, used - kernel_frame, selfprof.stats()["lost"]["small_stack"]])
    print(json.dumps(results))
    """
    results = program(source)
    assert all(lost > 0 for room, _, lost in results if room < 1900)
    assert all(lost == 0 and 0 < used <= 2048 for room, used, lost in results if room > 2500)


def test_a_sample_inside_another_handler_reaches_the_interrupted_code(program, tmp_path):
    source = """
    def caller():
        hostile.spin_in_another_handler(c_long(65536), c_double(0.2))
    with selfprof.profile("out.pb.gz", hz=2000):
        caller()
    """
    program(source)
    order = ["__main__.caller", "spin_with_alternate_stack", "other_handler"]
    for stack in stacks_with(tmp_path, "other_handler"):
        assert [name for name in stack if name in order] == order


def test_a_thread_with_the_smallest_stack_is_sampled(program, tmp_path):
    source = """
    with selfprof.profile("out.pb.gz", hz=5000):
        hostile.spin_on_the_smallest_thread()
    """
    program(source)
    for stack in stacks_with(tmp_path, "spin"):
        assert "spin_a_while" in stack


def test_cancelling_a_thread_cannot_leave_a_handler_unfinished(program, tmp_path):
    source = """
    with selfprof.profile(hz=10_000):
        hostile.cancel_busy_threads(welcome, 400)
    with selfprof.profile("out.pb.gz", hz=1000):
        burn(0.1)
    """
    program(source)
    assert stacks_with(tmp_path, "__main__.burn")


def test_the_handler_neither_allocates_nor_waits_for_the_loader(program):
    source = """
    jobs = [
        lambda: hostile.allocate_on_a_new_thread(welcome),
        lambda: torture.throw_and_catch(100),
        lambda: torture.load_and_unload(plugins[0], 3),  # these have thread-local variables
        lambda: torture.load_and_unload(plugins[1], 3),
    ]
    seen = c_long.in_dll(ctypes.CDLL(None), "signals_seen")
    def repeat(job):
        end = time.thread_time() + 2  # where only timers are allowed
        while seen.value < 15_000 and time.thread_time() < end:
            job()
    with selfprof.profile(hz=10_000):
        threads = [threading.Thread(target=repeat, args=[job]) for job in jobs]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        print(json.dumps([selfprof.stats()["samples"], seen.value]))
    """
    samples, signals = program(source, shim={})
    assert signals >= samples > 500


def test_a_library_never_gets_the_samples_of_one_that_was_in_its_place(program, tmp_path):
    source = """
    with selfprof.profile("out.pb.gz", hz=10_000):
        torture.load_and_unload(plugins[0], 1)
        selfprof.stats()  # from here on, the process is known to unload libraries
        end = time.thread_time() + 1
        while time.thread_time() < end:
            for number, plugin in enumerate(plugins):
                with selfprof.labels(plugin=f"plugin{number}.so"):
                    torture.load_and_unload(plugin, 10)
    """
    program(source)
    found = {
        (sample.labels["plugin"], Path(frame.library).name)
        for sample in selfprof.load(tmp_path / "out.pb.gz").samples()
        for frame in sample.frames
        if Path(frame.library).name.startswith("plugin") and "plugin" in sample.labels
    }
    assert found
    assert all(loaded == shown for loaded, shown in found)


@pytest.mark.parametrize("read_ns", [30_000, 1_000_000])
def test_a_handler_slower_than_the_period_backs_off_and_keeps_the_time(program, tmp_path, read_ns):
    source = """
    sys.setrecursionlimit(10_000)
    def descend(depth):
        return descend(depth - 1) if depth else burn(1.5)
    with selfprof.profile("out.pb.gz", hz=10_000):
        descend(int(sys.argv[2]))
        print(json.dumps(selfprof.stats()))
    """
    stats = program(source, 3000 if read_ns < 10**6 else 0, shim={"SLOW_READS_NS": str(read_ns)})
    assert stats["backed_off"] > 0
    assert stats["handler_ns"] < 0.3 * stats["cpu_ns"]
    profile = selfprof.load(tmp_path / "out.pb.gz")
    # What the last quiet spell held back is [unsampled].
    assert seconds_in(profile, "__main__.burn") >= 0.75 * 1.5 - chance_error(1.5, 10_000)


@pytest.mark.parametrize("order", ["before", "after"])
def test_a_go_library_computes_on_its_small_stacks(tmp_path, go_library, order):
    source = """
    import ctypes
    def load():
        global go
        go = ctypes.CDLL(sys.argv[1])
    def work():
        end = time.thread_time() + 0.15
        while time.thread_time() < end:
            results.add(go.Work(27))
    results = set()
    if sys.argv[2] == "before":
        load()
    selfprof.start("out.pb.gz", hz=10_000)
    if sys.argv[2] == "after":
        load()
    threads = [threading.Thread(target=work) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    selfprof.stop()
    print(json.dumps(list(results)))
    """
    assert run_program(tmp_path, source, go_library, order) == [196418]
    stacks = stacks_with(tmp_path, "main.fibonacci")
    assert any("__main__.work" in stack for stack in stacks)


@pytest.fixture(scope="module")
def go_library(tmp_path_factory):
    library = tmp_path_factory.mktemp("go") / "busy.so"
    command = [tool("go"), "build", "-buildmode=c-shared", "-o", library, PROGRAMS / "busy.go"]
    run(*command, env={"CGO_ENABLED": "1", "CC": tool("gcc")}, timeout=280)
    return library
