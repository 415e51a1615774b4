"""What selfprof costs when idle, at its start and end, over a long run, and as programs grow.

Each measurement runs in a fresh process. Name some to run only those. The long runs take five
minutes each, or as many as MINUTES says.
"""

import compileall
import ctypes
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
import timeit
from itertools import cycle
from pathlib import Path

sys.path.append(str(Path(__file__).with_name("peers")))

STARTING = """
import ctypes, os, sys, time
for name in os.listdir("."):
    name.endswith(".so") and ctypes.CDLL("./" + name)
began = time.perf_counter()
import selfprof
selfprof.start(*sys.argv[1:])
print(time.perf_counter() - began)
os._exit(sys.stdout.flush() or 0)
"""


def speed():
    """For scale, and to show how steady the machine is."""
    runs = sorted(timeit.repeat("sum(range(10**7))", number=1, repeat=21))
    print(f"sum(range(10**7)): median {runs[10]:.2f} s, from {runs[0]:.2f} to {runs[-1]:.2f}")
    print(f"a system call: {min(timeit.repeat(os.getppid, number=1000, repeat=50)) * 1000:.2f} µs")


def starting():
    def measure(name, *output):
        command = [sys.executable, "-c", STARTING, *output]
        runs = [float(subprocess.check_output(command)) * 1000 for _ in range(41)]
        print(f"{name}: median {statistics.median(runs):.1f} ms, best {min(runs):.1f} ms")

    measure("import and start()")
    measure("with a spool", "out.spool")
    compiler = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", "0.so"]
    subprocess.run(compiler, input=b"void f(void) {}", check=True)
    library = Path("0.so").read_bytes()
    for number in range(1, 300):
        Path(f"{number}.so").write_bytes(library)
    measure("with 300 libraries")


def _idle_share(threads, **options):
    import selfprof

    for _ in range(threads):
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    with selfprof.profile(**options):
        time.sleep(7)
        began = time.process_time()
        time.sleep(15)
        return (time.process_time() - began) / 15


def idle():
    print(f"an idle process: {_idle_share(0):.3%} of a core")


def idle_threads():
    print(f"500 idle threads in wall mode: {_idle_share(500, mode='wall'):.2%} of a core")


def django_shop():
    """Returns a function that serves requests for some seconds."""
    import shop

    def serve(seconds):
        end = time.monotonic() + seconds
        while time.monotonic() < end:
            shop.serve_each_page()

    serve(3)
    return serve


def _resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def stopping():
    import selfprof

    serve = django_shop()
    selfprof.start("out.pb.gz")
    serve(60)
    began = time.perf_counter()
    selfprof.stop()
    print(f"stop() after 60 s of Django: {(time.perf_counter() - began) * 1000:.0f} ms")


def _algebra():
    """SymPy's stacks are deep, and hardly any comes twice."""
    import sympy

    x, y = sympy.symbols("x y")

    def solve(seconds):
        end = time.monotonic() + seconds
        for power in cycle(range(1, 5)):
            sympy.core.cache.clear_cache()
            sympy.integrate(x**power * sympy.sin(x), x)
            sympy.simplify(sympy.expand((x + y) ** power / (x**2 - y**2)))
            if time.monotonic() > end:
                return

    solve(3)
    return solve


def _long_run(name, work, output):
    before = _resident_mb()
    import selfprof

    selfprof.start(output)
    work(3)  # so that each minute takes in one whole export
    for minute in range(int(os.environ.get("MINUTES", 5))):
        handler_ns, began = selfprof.stats()["handler_ns"], time.monotonic()
        beside = time.process_time() - time.thread_time()
        work(60)
        elapsed = time.monotonic() - began
        beside = (time.process_time() - time.thread_time() - beside) / elapsed
        handler = (selfprof.stats()["handler_ns"] - handler_ns) / 1e9 / elapsed
        print(f"{name}, {output}, minute {minute + 1}: +{_resident_mb() - before:.1f} MB", end=", ")
        print(f"threads {beside:.2%}, handler {handler:.2%}", flush=True)


def django():
    _long_run("Django", django_shop(), "out/")


def django_spool():
    _long_run("Django", django_shop(), "out.spool")


def sympy():
    _long_run("SymPy", _algebra(), "out/")


def sympy_spool():
    _long_run("SymPy", _algebra(), "out.spool")


def gil():
    """The CPU time that our threads get while the program waits to have the GIL back."""
    import selfprof

    serve = django_shop()
    selfprof.start("out/", hz=1000, interval=6)  # as many samples as in a minute at 100 Hz
    serve(4.8)
    tasks = Path("/proc/self/task").iterdir()
    (tid,) = [int(it.name) for it in tasks if (it / "comm").read_text() == "selfprof\n"]
    release, waits, last = ctypes.CDLL(None).usleep, [], time.clock_gettime(~tid << 3 | 6)
    while not any(it.endswith(".gz") for it in os.listdir("out")):
        release(50)
        now = time.clock_gettime(~tid << 3 | 6)
        waits.append(now - last)
        last = now
    print(f"longest hold of the GIL, first export included: {max(waits) * 1000:.1f} ms")


def _microseconds_a_sample(work, hz=1000):
    import selfprof

    with selfprof.profile("out.pb.gz", hz=hz):
        work()
        stats, began = selfprof.stats(), time.process_time()
    ending = time.process_time() - began
    own = selfprof.load("out.pb.gz").filter(labels={"thread": "selfprof"}).cpu_ns
    return ((stats["handler_ns"] + own) / 1e9 + ending) / stats["samples"] * 1e6


def growth():
    def spin(seconds=2.0):
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            for _ in range(2000):
                pass

    def deep(levels):
        return deep(levels - 1) if levels else spin()

    def crowded(count):
        done = threading.Event()
        for _ in range(count):
            threading.Thread(target=done.wait).start()
        spin()
        done.set()

    def varied(count):
        names = {"spin": spin}
        exec(compile("spin(0.001)\n" * count, "varied.py", "exec"), names)
        spin(4 - count / 1000)

    _microseconds_a_sample(lambda: spin(0.1))
    for name, work, size in (
        ("frames", deep, 50),
        ("threads", crowded, 50),
        ("stacks", varied, 400),
    ):
        costs = [_microseconds_a_sample(lambda: work(it)) for it in (size, 10 * size)]  # noqa: B023
        print(f"{size} and {10 * size} {name}: {costs[0]:.0f} and {costs[1]:.0f} µs a sample")


MEASUREMENTS = [speed, starting, idle, idle_threads, gil, growth, stopping]
MEASUREMENTS += [django, django_spool, sympy, sympy_spool]


def main():
    compileall.compile_dir(Path(__file__).parent.parent / "selfprof", quiet=1)
    known = {it.__name__: it for it in MEASUREMENTS}
    names = sys.argv[1:] or list(known)
    if not set(names) <= set(known):
        sys.exit(f"the measurements are {', '.join(known)}")
    if len(names) > 1:
        for name in names:
            subprocess.check_call([sys.executable, __file__, name])
        return
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        known[names[0]]()
        sys.stdout.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
