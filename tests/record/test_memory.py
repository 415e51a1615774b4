"""Memory sampling finds the right bytes on the right lines, whatever the allocator."""

import sys
import sysconfig

import pytest
from heaps import MB, assert_near, bytes_in, profile_of, run_heap_program, under
from support import TESTS, names, package, run, shared_library, tool, unavailable

import selfprof

FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
ALLOCATORS = [
    "default",
    "debug",
    *([] if FREE_THREADED else ["malloc"]),
    *(["mimalloc"] if sys.version_info >= (3, 13) else []),
]
FORMS = [
    *("malloc", "pointer", "calloc", "realloc", "reallocarray", "aligned_alloc", "posix_memalign"),
    *("new", "nothrow", "aligned_new"),
]


@pytest.fixture(scope="module")
def allocating(tmp_path_factory):
    output = tmp_path_factory.mktemp("allocating") / "liballocating.so"
    source = TESTS / "record" / "allocating.cpp"
    return shared_library(output, source, "-std=c++17", "-Wl,-z,relro,-z,now", compiler="g++")


def preloading(library):
    if library and library not in run("/sbin/ldconfig", "-p").stdout:
        unavailable(f"{library} is not installed")
    return {"LD_PRELOAD": library}


@pytest.mark.parametrize("allocator", ALLOCATORS)
def test_a_leak_stands_out_of_ten_times_as_much_churn(tmp_path, allocator):
    source = """
    def buffers():
        return [bytes(5000) for _ in range(20_000)]

    selfprof.start("memory.pb.gz", memory=True)
    large = buffers()
    for _ in range(10):
        with selfprof.labels(phase="leaking"):
            leak(10)
        churn(100)
    assert selfprof.stop().notices == ()
    """
    profile = profile_of(tmp_path, source, env={"PYTHONMALLOC": allocator})
    slack = 0.08 if allocator == "debug" else 0.02  # its blocks are larger
    assert_near(profile, "__main__.leak", "inuse_space", 100 * MB, slack)
    assert_near(profile, "__main__.churn", "alloc_space", 1000 * MB, slack)
    assert_near(profile, "__main__.buffers", "inuse_space", 100 * MB)
    assert_near(profile, "__main__.buffers", "alloc_space", 100 * MB)
    assert bytes_in(profile, "__main__.churn") == 0
    leaked = [it for it in under(profile, "__main__.leak") if it.values["inuse_space"]]
    assert {(it.labels["phase"], it.labels["thread"]) for it in leaked} == {
        ("leaking", "MainThread")
    }
    assert {it.labels.get("object_type") for it in leaked} - {None} == {"bytes"}
    objects = sum(it.values["inuse_objects"] for it in leaked)
    assert 500 <= bytes_in(profile, "__main__.leak") / objects + 1 <= 560
    assert profile.cpu_ns > 0


def test_a_long_run_is_weighed_rightly_though_its_hooks_are_mostly_away(tmp_path):
    source = """
    from selfprof._record import heap
    heap.FULL_DUTY_SECONDS = 0

    def slowly(function):
        for _ in range(2000):
            function(0.05)
            for _ in itertools.repeat(None, 20_000):
                pass

    selfprof.start("memory.pb.gz", memory=True, hz=250)
    slowly(leak)
    slowly(churn)
    selfprof.stop()
    """
    profile = profile_of(tmp_path, source)
    assert_near(profile, "__main__.leak", "inuse_space", 100 * MB, slack=0.3)
    assert bytes_in(profile, "__main__.churn", "alloc_space") > 0
    assert bytes_in(profile, "__main__.churn") == 0


def test_a_passing_array_shows_at_the_peak_among_a_churn_of_large_ones(tmp_path):
    package("numpy")
    source = """
    selfprof.start("memory.pb.gz", memory=True)
    import numpy

    def temporaries():
        for _ in range(30_000):
            numpy.empty(1 << 20, "u1")

    def passing():
        numpy.empty(200_000_000, "u1")

    temporaries()
    passing()
    temporaries()
    print(selfprof.stats()["memory"]["samples"])
    selfprof.stop()
    """
    samples = run_heap_program(tmp_path, source)
    profile = selfprof.load(tmp_path / "memory.pb.gz")
    assert bytes_in(profile, "__main__.passing", "peak_space") == 200 * MB
    assert bytes_in(profile, "__main__.passing") == 0
    assert bytes_in(profile, "__main__.temporaries", "peak_space") == 0
    assert_near(profile, "__main__.temporaries", "alloc_space", 60_000 << 20)
    assert samples < 10_000
    largest = max(under(profile, "__main__.passing"), key=lambda it: it.values["peak_space"])
    assert "_multiarray_umath" in largest.frames[0].library
    assert names(largest)[:2] == ["__main__.<module>", "__main__.passing"]


@pytest.mark.parametrize("preloaded", ["", "libtcmalloc_minimal.so.4", "libjemalloc.so.2"])
def test_every_form_of_native_allocation_counts_once(tmp_path, allocating, preloaded):
    source = """
    def leaking(function):
        function(25_000, 1)

    def freeing(function):
        function(25_000, 0)

    for form in sys.argv[2:]:
        with selfprof.profile(f"{form}.pb.gz", memory=True):
            function = getattr(library(sys.argv[1]), f"by_{form}")
            leaking(function)
            freeing(function)
    """
    run_heap_program(tmp_path, source, allocating, *FORMS, env=preloading(preloaded))
    for form in FORMS:
        profile = selfprof.load(tmp_path / f"{form}.pb.gz")
        assert_near(profile, f"by_{form}", "alloc_space", 50_000 * 4096)
        assert_near(profile, "__main__.leaking", "inuse_space", 25_000 * 4096)
        assert bytes_in(profile, "__main__.freeing") == 0, form


def test_rust_is_seen(tmp_path):
    (tmp_path / "holder.rs").write_text("""
    #[no_mangle]
    pub extern "C" fn hold_vectors(count: usize) -> usize {
        let all: Vec<Vec<u8>> = (0..count).map(|it| vec![it as u8; 4096]).collect();
        all.iter().map(|it| unsafe { std::ptr::read_volatile(&it[7]) } as usize).sum()
    }
    """)
    run(tool("rustc"), "-O", "--crate-type=cdylib", "holder.rs", cwd=tmp_path)
    source = """
    selfprof.start("memory.pb.gz", memory=True)
    ctypes.CDLL("./libholder.so").hold_vectors(25_000)
    selfprof.stop()
    """
    profile = profile_of(tmp_path, source)
    assert_near(profile, "hold_vectors", "peak_space", 25_000 * 4096)
    assert bytes_in(profile, "hold_vectors") == 0


def test_malloc_is_seen_through_ctypes_and_an_unseen_free_is_made_good(tmp_path):
    source = """
    def prepared(function):
        function.argtypes, function.restype = [ctypes.c_void_p], ctypes.c_void_p
        return function

    unhooked_free = prepared(ctypes.CDLL(None).free)
    selfprof.start("memory.pb.gz", memory=True)
    malloc, free = prepared(ctypes.CDLL(None).malloc), prepared(ctypes.CDLL(None).free)

    def leaking():
        malloc(50_000_000)

    def freeing(release):
        for _ in range(20_000):
            release(malloc(10_000))

    leaking()
    freeing(unhooked_free)
    freeing(free)
    selfprof.stop()
    """
    profile = profile_of(tmp_path, source)
    assert 50 * MB <= bytes_in(profile, "__main__.leaking") < 52 * MB
    assert_near(profile, "__main__.freeing", "alloc_space", 400 * MB)
    assert bytes_in(profile, "__main__.freeing") < 10 * MB


@pytest.mark.parametrize("preloaded", ["", "libjemalloc.so.2"])
def test_failures_and_errno_are_as_without_hooks(tmp_path, allocating, preloaded):
    source = """
    selfprof.start("memory.pb.gz", memory=True)
    loaded = library(sys.argv[1])
    assert loaded.fail_in_every_way(ctypes.c_void_p(loaded.allocate_one(50_000_000))) == 0
    selfprof.stop()
    """
    profile = profile_of(tmp_path, source, allocating, env=preloading(preloaded))
    assert bytes_in(profile, "allocate_one") == 50 * MB  # the failed realloc has left it alone
    assert bytes_in(profile, "fail_in_every_way", "alloc_space") < 200 * MB


def test_a_library_that_the_watcher_has_patched_first_is_named(tmp_path, allocating):
    late_load = shared_library(tmp_path / "liblate_load.so", TESTS / "record" / "late_load.c")
    source = """
    load = ctypes.CDLL(None).load_in_the_middle_of_a_round
    selfprof.start("memory.pb.gz", memory=True)
    load(sys.argv[1].encode())
    library(sys.argv[1]).allocate_one(50_000_000)
    selfprof.stop()
    """
    profile = profile_of(tmp_path, source, allocating, env={"LD_PRELOAD": str(late_load)})
    assert bytes_in(profile, "allocate_one") == 50 * MB


@pytest.mark.parametrize(
    "steps",
    [
        "trace start leak untrace leak stop",
        "start trace leak untrace leak stop",
        "start leak trace leak stop leak untrace leak",
    ],
)
def test_it_works_beside_tracemalloc(tmp_path, steps):
    source = """
    import tracemalloc

    def untrace():
        assert tracemalloc.get_traced_memory()[0] > 49e6
        tracemalloc.stop()

    actions = {
        "start": lambda: selfprof.start("memory.pb.gz", memory=True),
        "stop": selfprof.stop,
        "trace": tracemalloc.start,
        "untrace": untrace,
        "leak": lambda: leak(50),
    }
    for step in sys.argv[1:]:
        actions[step]()
    kept.clear()
    """
    profile = profile_of(tmp_path, source, *steps.split())
    assert profile.notices == ()
    assert_near(profile, "__main__.leak", "inuse_space", 100 * MB, slack=0.3)  # it adds its own


def test_nothing_is_hooked_without_the_option_or_after_stop(tmp_path, allocating):
    source = """
    loaded = library(sys.argv[1])

    def state():
        functions = [(ctypes.c_void_p * 5)() for _ in range(3)]
        for domain, it in enumerate(functions):
            ctypes.pythonapi.PyMem_GetAllocator(domain, it)
        with open("/proc/self/maps") as maps:
            pages = [it.split()[:2] for it in maps if "liballocating" in it]
        return loaded.address_of_malloc(), list(map(list, functions)), pages

    before = state()
    with selfprof.profile() as outer:
        assert state() == before
        with selfprof.profile(memory=True):
            during = state()
            leak(20)
            block = loaded.allocate_one(10_000_000)
        assert state() == before
    # Without position-independent code, malloc's address is that of the program's own stub.
    assert during[0] != before[0] or before[0] < 1 << 32
    assert during[1] != before[1]
    assert during[2] == before[2]
    assert set(next(outer.profile.samples()).values) == {"samples", "cpu"}
    kept.clear()
    loaded.free_one(ctypes.c_void_p(block))
    """
    run_heap_program(tmp_path, source, allocating)


def test_live_blocks_outlast_a_change_of_plan_and_their_code(tmp_path):
    source = """
    import gc
    selfprof.start("memory.pb.gz", memory=True)
    exec("def gone():\\n    return bytes(30_000_000)\\nkept[0] = gone()\\ndel gone")
    gc.collect()
    with selfprof.profile(hz=500, mode="wall"):
        burn(0.05)
    for number in range(10_000):
        exec(f"def made_{number}():\\n    bytes(100_000)\\nmade_{number}()", {})
    selfprof.stop()
    """
    assert bytes_in(profile_of(tmp_path, source), "__main__.gone") // MB == 30


def test_a_free_is_not_lost_to_a_full_ring(tmp_path, allocating):
    source = """
    from selfprof._native._core import lib
    loaded = library(sys.argv[1])
    selfprof.start("memory.pb.gz", memory=True)
    blocks = [loaded.allocate_one(10_000_000) for _ in range(100)]
    selfprof.snapshot()
    lib.sp_own_threads_pause()
    while not lib.sp_counters().lost_ring_full:
        lib.sp_sample_here()
    for block in blocks[1:]:
        loaded.free_one(ctypes.c_void_p(block))
    loaded.allocate_one(ctypes.c_size_t(3 << 30))
    selfprof.stop()
    """
    profile = profile_of(tmp_path, source, allocating)
    assert bytes_in(profile, "allocate_one") // MB == 10
    assert any("samples of memory were lost" in it for it in profile.notices)


def test_the_tables_hold_a_heap_of_any_size(tmp_path, allocating):
    source = """
    loaded = library(sys.argv[1])
    selfprof.start("memory.pb.gz", memory=True)
    for _ in range(50_000):
        assert loaded.allocate_one(1_000_000)
    print(json.dumps(selfprof.stats()["memory"]))
    selfprof.stop()
    """
    stats = run_heap_program(tmp_path, source, allocating)
    assert stats["untracked_bytes"] == stats["lost_bytes"] == 0
    assert_near(selfprof.load(tmp_path / "memory.pb.gz"), "allocate_one", "inuse_space", 50e9)


def test_a_forked_child_has_only_its_own_blocks(tmp_path):
    source = """
    def in_child():
        leak(100)

    selfprof.start("memory.pb.gz", memory=True)
    inherited = bytes(70_000_000)
    if not (child := os.fork()):
        del inherited
        in_child()
        selfprof.stop().write("child.pb.gz")
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    selfprof.stop()
    """
    parent, child = profile_of(tmp_path, source), selfprof.load(tmp_path / "child.pb.gz")
    assert 70 * MB <= bytes_in(parent, "__main__.<module>") < 80 * MB
    assert_near(child, "__main__.in_child", "inuse_space", 100 * MB)
    assert bytes_in(child, "__main__.<module>") - bytes_in(child, "__main__.in_child") < 10 * MB


def test_hooks_come_and_go_while_threads_allocate_load_and_fork(tmp_path, allocating):
    source = TESTS / "record" / "allocating.cpp"
    flags = ["-std=c++17", "-fno-gnu-unique", "-Wl,-z,relro,-z,lazy"]
    plugin = shared_library(tmp_path / "plugin.so", source, *flags, compiler="g++")
    source = """
    import warnings
    warnings.simplefilter("ignore")
    loaded, samples = library(sys.argv[1]), 0
    loaded.begin_churn(path := os.fsencode(sys.argv[2]))
    for number in range(24):
        with selfprof.profile(memory=True, hz=1000):
            churn(2)
            ctypes.CDLL(None).getpid()
            if number % 4 == 0:
                if not (child := os.fork()):
                    loaded.by_malloc(10_000, 0)
                    os._exit(0)
                assert os.waitpid(child, 0)[1] == 0
            samples += selfprof.stats()["memory"]["samples"]
    loaded.end_churn()
    print(samples)
    """
    assert run_heap_program(tmp_path, source, allocating, plugin) > 200


def test_a_lazily_bound_library_is_hooked_once_it_is_bound(tmp_path, allocating):
    (tmp_path / "lazy.c").write_text("""
    #include <stdlib.h>
    void *volatile kept;
    void lazily(size_t size) { kept = malloc(size); }
    """)
    shared_library(tmp_path / "lazy.so", tmp_path / "lazy.c", "-Wl,-z,lazy")
    source = """
    dlopen = ctypes.CDLL(None).dlopen
    dlopen.restype = ctypes.c_void_p
    selfprof.start("memory.pb.gz", memory=True)
    lazily = ctypes.CDLL("lazy", handle=dlopen(b"./lazy.so", os.RTLD_LAZY)).lazily
    while not any(it.frames[0].name == "lazily" for it in selfprof.snapshot().samples()):
        lazily(10_000_000)
        time.sleep(0.05)
    selfprof.stop()
    """
    assert bytes_in(profile_of(tmp_path, source), "lazily") >= 10 * MB


def test_a_library_that_is_bound_to_another_allocator_keeps_it(tmp_path, allocating):
    source = """
    selfprof.start(memory=True)
    loaded = ctypes.CDLL(sys.argv[1], os.RTLD_DEEPBIND)
    loaded.address_of_malloc.restype = ctypes.c_void_p
    loaded.by_malloc(10_000, 0)
    of_glibc = ctypes.cast(ctypes.CDLL("libc.so.6").malloc, ctypes.c_void_p).value
    assert loaded.address_of_malloc() == of_glibc
    selfprof.stop()
    """
    run_heap_program(tmp_path, source, allocating, env=preloading("libjemalloc.so.2"))


def test_under_a_foreign_python_allocator_there_is_a_notice(tmp_path):
    (tmp_path / "foreign.c").write_text("""
    #include <Python.h>
    static PyMemAllocatorEx beneath;
    static void *pass_on(void *context, size_t size) { return beneath.malloc(context, size); }
    void install(void) {
        PyMem_GetAllocator(PYMEM_DOMAIN_OBJ, &beneath);
        PyMemAllocatorEx ours = beneath;
        ours.malloc = pass_on;
        PyMem_SetAllocator(PYMEM_DOMAIN_OBJ, &ours);
    }
    """)
    include = f"-I{sysconfig.get_path('include')}"
    shared_library(tmp_path / "foreign.so", tmp_path / "foreign.c", include)
    source = """
    ctypes.PyDLL("./foreign.so").install()
    selfprof.start("memory.pb.gz", memory=True)
    leak(20)
    burn(0.1)
    selfprof.stop()
    """
    profile = profile_of(tmp_path, source)
    assert any("another tool has replaced Python's allocator" in it for it in profile.notices)
    assert under(profile, "__main__.burn")
