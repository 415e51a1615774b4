"""What the spool and the pprof writer cost, on made-up samples.

    python benchmarks/spool.py [--samples 1000000 10000000] [--stacks 6000]

Stacks are 100 frames deep and share their roots, and a few are much hotter than the rest. Each
conversion is `load(spool).write(pprof)` in a new process. Times are CPU times.
"""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from itertools import accumulate
from pathlib import Path

from selfprof import _formats
from selfprof._formats import spool
from selfprof._model.recording import Code, PythonFrame, RawSample, Recording, Window, pack_stack
from selfprof._support.options import Options
from selfprof._symbols.symbolizer import Symbolizer

DEPTH = 100
HZ = 1000
PERIOD_NS = 10**9 // HZ
START_NS = 1_700_000_000 * 10**9
FRAMES = [
    PythonFrame(Code(f"app.m{n // 30}", f"f{n // 3}", f"/srv/app/m{n // 30}.py", n // 3 * 3), n)
    for n in range(3000)
]
LABELS = [(("endpoint", f"GET /{n}"), ("pid", 1), ("thread", "MainThread")) for n in range(20)]

# The peak comes from /proc, since getrusage would count this process's too.
CONVERT = """
import re, sys, time
import selfprof
profile = selfprof.load(sys.argv[1])
profile.write(sys.argv[2])
peak_kb = re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1]
print(time.process_time(), peak_kb, profile.cpu_ns)
"""


def make_stacks(count, rng):
    """Distinct stacks, each with its labels."""
    stacks = [rng.choices(range(len(FRAMES)), k=DEPTH)]
    while len(stacks) < count:
        own = rng.randrange(3, 40)
        stacks.append(rng.choices(range(len(FRAMES)), k=own) + rng.choice(stacks)[own:])
    return [(pack_stack(stack), rng.choice(LABELS)) for stack in stacks]


def window(second):
    return Window(1, "bench", "cpu", "cpu", PERIOD_NS, START_NS + second * 10**9, 10**9)


def write_spool(path, seconds, stacks, rng):
    """Returns the CPU time spent in the writer."""
    heat = list(accumulate(1 / rank for rank in range(1, len(stacks) + 1)))
    writer, spent = spool.Writer(), 0.0
    with open(path, "wb") as file:
        for second in range(seconds):
            start_ns = window(second).start_ns
            samples = [
                RawSample(*it, 1, PERIOD_NS, 0, start_ns + int((n + rng.random()) * PERIOD_NS))
                for n, it in enumerate(rng.choices(stacks, cum_weights=heat, k=HZ))
            ]
            before = time.process_time()
            file.write(writer.encode(Recording(window(second), FRAMES, samples)))
            spent += time.process_time() - before
        file.write(writer.end())
    return spent


def pprof_seconds(stacks):
    samples = [RawSample(*it, 1, PERIOD_NS) for it in stacks]
    data = Symbolizer(Options()).symbolize(Recording(window(0), FRAMES, samples))
    times = []
    for _ in range(7):
        before = time.process_time()
        _formats.encode(data, ".pb.gz")
        times.append(time.process_time() - before)
    return sorted(times)[len(times) // 2]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, nargs="*", default=[1_000_000, 10_000_000])
    parser.add_argument("--stacks", type=int, default=6000)
    arguments = parser.parse_args()
    rng = random.Random(1)
    stacks = make_stacks(arguments.stacks, rng)
    print(f"pprof of {len(stacks):,} stacks: {pprof_seconds(stacks) * 1e3:.0f} ms (median of 7)")
    print("   samples  bytes/sample  write µs/sample  convert s  peak MB")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "bench.spool")
        for wanted in arguments.samples:
            seconds = max(1, wanted // HZ)
            count = seconds * HZ
            writing = write_spool(path, seconds, stacks, rng)
            command = [sys.executable, "-c", CONVERT, path, path.with_suffix(".pb.gz")]
            converting, peak_kb, cpu_ns = map(float, subprocess.check_output(command).split())
            assert cpu_ns == count * PERIOD_NS
            print(
                f"{count:10,} {path.stat().st_size / count:13.2f} {writing / count * 1e6:16.2f} "
                f"{converting:10.2f} {peak_kb / 1000:8.0f}"
            )


if __name__ == "__main__":
    main()
