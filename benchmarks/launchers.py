"""What a short process pays under `selfprof record`, and what the idle start-up hook costs.

Usage: python benchmarks/launchers.py [PROCESSES]
"""

import os
import site
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

# Prints the CPU time of each child, in milliseconds.
PARENT = """
import multiprocessing, os, resource, subprocess, sys

def used():
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) * 1000

if __name__ == "__main__":
    way = sys.argv[1]
    for _ in range(int(sys.argv[2])):
        before = used()
        if way == "python -c pass":
            subprocess.run([sys.executable, "-c", "pass"])
        else:
            worker = multiprocessing.get_context(way).Process()
            worker.start()
            worker.join()
        print(used() - before)
"""


def child_ms(folder, launcher, way, count):
    command = [*launcher, sys.executable, "parent.py", way, str(count)]
    output = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
    return statistics.median(map(float, output.split()))


def main():
    count = int(sys.argv[1]) if sys.argv[1:] else 50
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    ours = [sys.executable, "-m", "selfprof"]
    launchers = ([], [*ours, "record", "-q"], [*ours, "run"])
    print(f"{'CPU time of a child':20}{'alone':>10}{'record':>12}{'run':>12}")
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "parent.py").write_text(PARENT)
        for way in "fork", "spawn", "python -c pass":
            alone, *others = (child_ms(folder, it, way, count) for it in launchers)
            print(f"{way:20}{alone:7.1f} ms", *(f"{it - alone:+8.1f} ms" for it in others))
    [hook] = (it for folder in site.getsitepackages() for it in Path(folder).glob("selfprof.pth"))
    seconds = min(timeit.repeat(lambda: exec(hook.read_text()), number=100)) / 100
    print(f"reading and running the idle hook: {seconds * 1e6:.0f} µs")


if __name__ == "__main__":
    main()
