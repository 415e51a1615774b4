"""Python and native frames, in the order in which they called each other."""

from pathlib import Path

import pytest
from support import chance_error, names, package, run, run_program, seconds_in, shared_library, tool

import selfprof

SANDWICH = """
import ctypes
ctypes.CDLL(None).labs(ctypes.c_long(1))  # under emulation, a first call is slow
selfprof.start("out.pb.gz", hz=2000, **json.loads(sys.argv[2]))
library = ctypes.CDLL(sys.argv[1])  # after the start
time.sleep(0.15)

def innermost():
    library.inner_entry(ctypes.c_long(12_000_000))
def called_back():
    innermost()
def outermost():
    library.outer_entry(callback)

callback = ctypes.CFUNCTYPE(None)(called_back)
end = time.thread_time() + float(sys.argv[3])
while time.thread_time() < end:
    outermost()
"""
ORDER = [
    "__main__.<module>",
    "__main__.outermost",
    "outer_entry",
    "outer_helper",
    "__main__.called_back",
    "__main__.innermost",
    "inner_entry",
    "inner_spin",
]


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    source = Path(__file__).with_name("sandwich.c")
    return shared_library(tmp_path_factory.mktemp("c") / "libsandwich.so", source, "-pthread")


def sandwich(tmp_path, library, options="{}", seconds=0.15):
    run_program(tmp_path, SANDWICH, library, options, seconds)
    return selfprof.load(tmp_path / "out.pb.gz")


def test_python_c_python_c_comes_out_in_that_order(tmp_path, library):
    whole = innermost = 0
    for sample in sandwich(tmp_path, library, seconds=0.6).samples():
        ours = [name for name in names(sample) if name in ORDER]
        assert ours == ORDER[: len(ours)], names(sample)
        if "__main__.innermost" in ours:
            innermost += sample.count
            whole += sample.count * (ours == ORDER and "[native gap]" not in names(sample))
    assert innermost > 100
    assert whole >= 0.98 * innermost  # the rest is in ctypes, on the way to the C function


def test_a_hidden_library_gives_its_time_to_its_callers(tmp_path, library):
    profile = sandwich(tmp_path, library, '{"hide": ["libsandwich"]}')
    assert not any(
        it.library == str(library) for sample in profile.samples() for it in sample.frames
    )
    assert seconds_in(profile, "__main__.innermost") >= 0.15 - chance_error(0.15, 2000)


def test_native_frames_can_be_left_out(tmp_path, library):
    profile = sandwich(tmp_path, library, '{"native": false}')
    assert "native" not in {it.kind for sample in profile.samples() for it in sample.frames}
    heaviest = max(profile.samples(), key=lambda it: it.count)
    assert names(heaviest) == [name for name in ORDER if name.startswith("__main__")]


def test_the_interpreters_own_frames_can_be_shown(tmp_path, library):
    plain, full = (
        names(max(sandwich(tmp_path, library, options).samples(), key=lambda it: it.count))
        for options in ("{}", '{"interpreter_frames": true}')
    )
    assert plain[0] == "__main__.<module>"
    assert full[0] == "_start"
    assert [name for name in full if name in ORDER] == ORDER


def test_a_stripped_function_does_not_take_a_neighbours_name(tmp_path, library):
    stripped = tmp_path / "libstripped.so"
    run(tool("strip"), library, "-o", stripped)
    symbols = dict(
        line.split()[::-2]
        for line in run(tool("nm"), "--defined-only", library).stdout.splitlines()
    )
    heaviest = max(sandwich(tmp_path, stripped).samples(), key=lambda it: it.count)
    expected = f"libstripped.so+{int(symbols['inner_spin'], 16):#x}"
    assert names(heaviest)[-2:] == ["inner_entry", expected]


def test_a_thread_that_never_runs_python_is_sampled(tmp_path, library):
    source = """
    import ctypes
    library = ctypes.CDLL(sys.argv[1])
    with selfprof.profile("out.pb.gz", hz=1000):
        library.run_native_thread(ctypes.c_double(0.6))
    """
    run_program(tmp_path, source, library)
    profile = selfprof.load(tmp_path / "out.pb.gz")
    seen, unseen = seconds_in(profile, "native_worker"), seconds_in(profile, "[unsampled]")
    assert seen >= 0.3  # the rest went by before the scan found it
    assert abs(seen + unseen - 0.6) <= chance_error(0.6, 1000)


LIBRARIES = """
import ctypes, hashlib, re, sqlite3, zlib
import numpy
noise = os.urandom(1 << 18)
numbers, matrix = numpy.random.rand(200_000), numpy.random.rand(300, 300)
records = [{"name": str(i), "values": [i, i / 3]} for i in range(2000)]
database, libc = sqlite3.connect(":memory:"), ctypes.CDLL(None)
compare = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.POINTER(ctypes.c_char)] * 2)(
    lambda a, b: a[0][0] - b[0][0])
query = "with recursive n(i) as (select 1 union all select i + 1 from n where i < 30000) " \\
        "select max(i * i % 97) from n"
work = {
    "sort": lambda: numpy.sort(numbers),
    "matmul": lambda: matrix @ matrix,
    "zlib": lambda: zlib.compress(noise),
    "sqlite3": lambda: database.execute(query).fetchall(),
    "hashlib": lambda: (hashlib.sha512(noise), hashlib.sha256(noise), hashlib.md5(noise)),
    "json": lambda: json.loads(json.dumps(records)),
    "re": lambda: re.findall(rb"(\\w+)\\W(\\d)", noise),
    "ctypes": lambda: libc.qsort(ctypes.create_string_buffer(noise[:2000]), 2000, 1, compare),
}
def drive(name):
    end = time.thread_time() + 0.2
    with selfprof.labels(work=name):
        while time.thread_time() < end:
            work[name]()
with selfprof.profile("out.pb.gz", hz=2000):
    for name in work:
        drive(name)
    print(json.dumps(selfprof.stats()))
"""


def test_real_libraries_unwind_to_the_root_and_keep_their_python_callers(tmp_path):
    package("numpy")
    stats = run_program(tmp_path, LIBRARIES)
    profile = selfprof.load(tmp_path / "out.pb.gz")
    stops = stats["unwind_stops"]
    with_data = sum(stops.values()) - stops["no_info"]  # OpenBLAS has kernels without any
    assert stops["root"] >= 0.99 * with_data, stops
    labelled = [it for it in profile.samples() if "work" in it.labels]
    assert len({it.labels["work"] for it in labelled}) == 8
    for sample in labelled:
        assert names(sample)[:2] == ["__main__.<module>", "__main__.drive"]
    others = [it for it in labelled if it.labels["work"] != "matmul"]
    broken = sum(it.count for it in others if "[native gap]" in names(it))
    assert broken <= 0.01 * sum(it.count for it in others)


def test_an_eval_call_that_is_only_beginning_does_not_take_its_callers_frames(tmp_path):
    source = """
    import ctypes
    compare = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p)(lambda a, b: 0)
    def sort():
        ctypes.CDLL(None).qsort(ctypes.create_string_buffer(2000), 2000, 1, compare)
    with selfprof.profile("out.pb.gz", hz=10_000), selfprof.labels(work="sort"):
        end = time.thread_time() + 1
        while time.thread_time() < end:
            sort()
    """
    run_program(tmp_path, source)
    stacks = map(names, selfprof.load(tmp_path / "out.pb.gz").samples())
    assert {it[0] for it in stacks if "__main__.sort" in it} == {"__main__.<module>"}
