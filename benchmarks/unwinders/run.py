"""selfprof's unwinder beside libunwind and libgcc, on one stack of a real interpreter.

Needs gcc and libunwind's headers. Times are CPU time; a warm figure is the median of 51 batches.
"""

import ctypes
import functools
import json
import re
import shutil
import statistics
import subprocess
import tempfile
from pathlib import Path

HERE = Path(__file__).parent
NATIVE = HERE.parent.parent / "selfprof" / "_native"
PARTS = "unwind/**/* modules/* base/memory base/sandbox"
FLAGS = "-O2 -std=gnu11 -fvisibility=hidden -D_GNU_SOURCE -fno-stack-protector -shared -fPIC"
UNWINDERS = ["selfprof", "libunwind, unw_backtrace", "libunwind, unw_step", "libgcc"]


def build(directory):
    sources = [path for part in PARTS.split() for path in NATIVE.glob(f"{part}.c")]
    output = directory / "compare.so"
    command = ["gcc", *FLAGS.split(), "-iquote", NATIVE, HERE / "compare.c", *sources]
    subprocess.run([*command, "-lunwind", "-o", output], check=True)
    library = ctypes.CDLL(output)
    library.time_refresh.restype = library.time_walks.restype = ctypes.c_double
    library.prepare()
    return library


def time_refreshes(library, directory):
    command = ["gcc", "-shared", "-Wl,--build-id", "-xc", "-", "-o", directory / "small.so"]
    subprocess.run(command, input=b"void function(void) {}", check=True)

    def load(number):
        ctypes.CDLL(shutil.copy(directory / "small.so", directory / f"small{number}.so"))

    for number in range(300):
        load(number)
    first, after_a_load = library.time_refresh(), []
    for number in range(300, 311):
        load(number)
        after_a_load.append(library.time_refresh())
    unchanged = [library.time_refresh() for _ in range(101)]
    print("\nmodules_refresh with 300 libraries, in microseconds")
    print(f"{'first':26}{first / 1000:8.1f}")
    print(f"{'after a load':26}{statistics.median(after_a_load) / 1000:8.1f}")
    print(f"{'nothing changed':26}{statistics.median(unchanged) / 1000:8.1f}")


def time_walks(library):
    frames = ctypes.c_size_t()
    results = [[] for _ in UNWINDERS]
    counts = {}
    for batch in range(52):
        for number, times in enumerate(results):
            times.append(library.time_walks(number, batch > 0, ctypes.byref(frames)))
            counts[number] = frames.value
    print(f"\n{'nanoseconds a frame':26}{'warm':>8}{'first':>8}{'frames':>8}")
    for number, (first, *warm) in enumerate(results):
        print(f"{UNWINDERS[number]:26}{statistics.median(warm):8.1f}{first:8.0f}{counts[number]:8}")


def under_callbacks(action):
    """Call `action` from beneath several C functions that call back into Python."""
    layers = [
        lambda inner: sorted([0], key=lambda _: inner()),
        lambda inner: re.sub("a", lambda _: inner() and "", "a"),
        lambda inner: json.loads("{}", object_hook=lambda _: inner()),
        lambda inner: functools.reduce(lambda *_: inner(), [0, 0]),
    ]
    for layer in layers:
        action = functools.partial(layer, action)
    action()


def main():
    with tempfile.TemporaryDirectory() as name:
        library = build(Path(name))
        time_refreshes(library, Path(name))
        under_callbacks(lambda: time_walks(library))


if __name__ == "__main__":
    main()
