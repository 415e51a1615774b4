"""The allocator hooks beside the loader, other patchers, a full ring and a host without signals."""

import pytest
from heaps import MB, assert_near, bytes_in, profile_of, run_heap_program
from support import shared_library

UNHOOKED = "some libraries could not be hooked"

HOLDER = """
#include <stdlib.h>
static void *volatile blocks[100];
void hold(int count, size_t size) { while (count--) blocks[count] = malloc(size); }
void release(int count) { while (count--) free(blocks[count]); }
"""

LAZILY = """
    dlopen = ctypes.CDLL(None).dlopen
    dlopen.restype = ctypes.c_void_p

    def lazily(path):
        return ctypes.CDLL(path, handle=dlopen(path.encode(), os.RTLD_LAZY))
"""


@pytest.fixture
def holder(tmp_path):
    (tmp_path / "holder.c").write_text(HOLDER)
    return shared_library(tmp_path / "holder.so", tmp_path / "holder.c", "-Wl,-z,lazy")


def test_a_lookup_does_not_hold_the_gil_against_a_walk_of_the_loaders_list(tmp_path):
    source = """
    libc, inside = ctypes.CDLL(None), threading.Event()

    @ctypes.CFUNCTYPE(ctypes.c_int)
    def visit():
        inside.set()
        time.sleep(0.3)
        return 1

    selfprof.start(memory=True)
    walker = threading.Thread(target=libc.dl_iterate_phdr, args=(visit, None))
    walker.start()
    inside.wait()
    assert libc.getppid() == os.getppid()
    walker.join()
    selfprof.stop()
    """
    run_heap_program(tmp_path, source, timeout=30)


def test_the_first_calls_of_a_lazily_bound_free_are_seen(tmp_path, holder):
    source = """
    from selfprof._native._core import lib
    loaded = lazily("./holder.so")
    loaded.hold(1, 1)
    selfprof.start("memory.pb.gz", memory=True)
    loaded.hold(10, 40_000_000)
    lib.sp_own_threads_pause()
    loaded.release(9)
    selfprof.stop()
    """
    profile = profile_of(tmp_path, LAZILY + source)
    assert bytes_in(profile, "hold", "alloc_space") == 400 * MB
    assert bytes_in(profile, "hold") == 40 * MB


def test_more_unbound_slots_than_can_be_watched_earn_a_notice(tmp_path, holder):
    source = """
    import shutil
    for number in range(70):
        lazily(shutil.copy("holder.so", f"./holder{number}.so"))
    selfprof.start("memory.pb.gz", memory=True)
    selfprof.stop()
    """
    assert any(UNHOOKED in it for it in profile_of(tmp_path, LAZILY + source).notices)


def test_a_library_that_cannot_be_read_earns_a_notice(tmp_path, holder):
    source = """
    ctypes.CDLL("./holder.so")
    os.truncate("holder.so", 0)
    selfprof.start("memory.pb.gz", memory=True)
    while not selfprof.stats()["memory"]["unhooked_libraries"]:
        time.sleep(0.2)
    selfprof.stop()
    os._exit(0)  # its destructors are gone
    """
    assert any(UNHOOKED in it for it in profile_of(tmp_path, source, timeout=60).notices)


def test_a_lost_free_is_not_hidden_by_a_new_block_at_its_address(tmp_path):
    source = """
    from selfprof._native._core import lib
    selfprof.start("memory.pb.gz", memory=True)
    libc = ctypes.CDLL(None)
    libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]

    def first():
        return libc.malloc(100_000_000)

    import mmap
    ceiling = mmap.mmap(-1, 100_000_000)  # so that the gap which the block leaves ends where it did
    block = first()
    others = [libc.malloc(10_000_000) for _ in range(100)]
    selfprof.snapshot()
    lib.sp_own_threads_pause()
    while not lib.sp_counters().lost_ring_full:
        lib.sp_sample_here()
    for other in others:  # these small records fill what is left
        libc.free(other)
    libc.free(block)
    assert libc.malloc(100_000_000) == block
    selfprof.snapshot()
    libc.free(block)
    selfprof.stop()
    """
    profile = profile_of(tmp_path, source)
    assert bytes_in(profile, "__main__.first", "alloc_space") >= 100 * MB
    assert bytes_in(profile, "__main__.first") < 10 * MB


def test_small_objects_are_weighed_rightly_once_cpu_samples_stop(tmp_path):
    source = """
    import signal
    from selfprof._record import heap
    heap.FULL_DUTY_SECONDS = 0

    def burn(seconds):  # without the integers that would use up the allowance of stacks
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            for _ in itertools.repeat(None, 100_000):
                pass

    selfprof.start("memory.pb.gz", memory=True)
    burn(0.2)
    ctypes.CDLL(None).pthread_sigmask(signal.SIG_BLOCK, b"\\xff" * 128, None)
    for _ in range(2):
        selfprof.snapshot()
        burn(0.1)
    selfprof.snapshot()
    leak(100)
    selfprof.stop()
    """
    assert_near(profile_of(tmp_path, source), "__main__.leak", "inuse_space", 100 * MB)


# It swaps each copy of one pointer for another in the interpreter's relocated data.
PATCHER = """
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

static void (*real_free)(void *);
void foreign_free(void *block) { real_free(block); }
void prepare(void *function) { real_free = function; }

static int visit(struct dl_phdr_info *object, size_t size, void *argument) {
    void **swap = argument;
    Dl_info interpreter, own;
    dladdr(swap[2], &interpreter);
    if (!dladdr(object->dlpi_phdr, &own) || own.dli_fbase != interpreter.dli_fbase)
        return 0;
    size_t page = getpagesize(), relro_end = 0;
    const ElfW(Phdr) *first = object->dlpi_phdr, *end = first + object->dlpi_phnum;
    for (const ElfW(Phdr) *it = first; it < end; it++)
        if (it->p_type == PT_GNU_RELRO)
            relro_end = (object->dlpi_addr + it->p_vaddr + it->p_memsz) & -page;
    for (const ElfW(Phdr) *it = first; it < end; it++) {
        void **slot = (void **)(object->dlpi_addr + it->p_vaddr);
        for (size_t i = 0; it->p_type == PT_LOAD && it->p_flags & PF_W && i < it->p_filesz / 8; i++)
            if (slot[i] == swap[0]) {
                size_t start = (size_t)&slot[i] & -page;
                mprotect((void *)start, page, PROT_READ | PROT_WRITE);
                slot[i] = swap[1];
                if (start < relro_end)
                    mprotect((void *)start, page, PROT_READ);
            }
    }
    return 1;
}

void rewrite(void *from, void *to, void *in) { dl_iterate_phdr(visit, (void *[]){from, to, in}); }
"""


@pytest.mark.parametrize("comes_first", [False, True])
def test_another_patcher_earns_a_notice_and_the_hooks_return_after_it(tmp_path, comes_first):
    (tmp_path / "patcher.c").write_text(PATCHER)
    shared_library(tmp_path / "patcher.so", tmp_path / "patcher.c")
    source = f"""
    patcher, inside = ctypes.CDLL("./patcher.so"), ctypes.pythonapi.Py_Initialize
    real = ctypes.CDLL("libc.so.6").free
    patcher.prepare(real)
    if {comes_first}:
        with selfprof.profile(memory=True):  # this finds the real functions
            pass
        patcher.rewrite(real, patcher.foreign_free, inside)
    selfprof.start("memory.pb.gz", memory=True)
    patcher.rewrite(ctypes.CDLL("libc.so.6").free, patcher.foreign_free, inside)
    patcher.rewrite(patcher.foreign_free, real, inside)

    def is_free_seen(attempt):
        with selfprof.labels(attempt=attempt):
            bytes(100_000_000)
        own = [it for it in selfprof.snapshot().samples() if it.labels.get("attempt") == attempt]
        return sum(it.values["inuse_space"] for it in own) < 50_000_000

    while not is_free_seen(str(time.monotonic())):
        time.sleep(0.05)
    while not selfprof.stats()["memory"]["unhooked_libraries"]:
        time.sleep(0.05)
    selfprof.stop()
    """
    assert any(UNHOOKED in it for it in profile_of(tmp_path, source, timeout=30).notices)
