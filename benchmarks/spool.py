"""How large a spool is, and what converting one to pprof costs.

    python benchmarks/spool.py [--samples 1000000]

It records ten seconds of each workload at 1000 Hz, and joins copies of that file until it has
enough samples. Each conversion is `load(spool).write(pprof)` in a new process, timed by CPU time.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import budgets

import selfprof

SECONDS, HZ = 10, 1000

# The peak comes from /proc, since getrusage would count this process's too.
CONVERT = """
import re, sys, time
import selfprof
selfprof.load("long.spool", dwarf=False).write("long.pb.gz")
print(time.process_time(), re.search(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[1])
"""


def loop(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end:
        sum(number * number for number in range(10_000))


def measure(name, work, wanted):
    with selfprof.profile("short.spool", hz=HZ):
        work(SECONDS)
    content, count = Path("short.spool").read_bytes(), selfprof.stats()["samples"]
    copies = max(1, round(wanted / count))
    Path("long.spool").write_bytes(content * copies)
    seconds, peak_kb = map(float, subprocess.check_output([sys.executable, "-c", CONVERT]).split())
    print(f"{name}: {len(content) / count:.1f} bytes a sample", end="; ")
    print(f"{count * copies:,} samples convert in {seconds:.1f} s and {peak_kb / 1000:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--samples", type=int, default=1_000_000)
    wanted = parser.parse_args().samples
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        measure("a loop", loop, wanted)
        measure("Django", budgets.django_shop(), wanted)


if __name__ == "__main__":
    main()
