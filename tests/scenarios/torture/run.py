"""Samples hostile workloads at 5 to 10 kHz on this interpreter, and checks every stack.

It fails on a crash, a hang, EINTR, a function or line that does not exist, an impossible caller, a
wrong label, or samples that do not add up to the CPU time.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections import Counter
from itertools import count
from pathlib import Path
from random import Random

HERE = Path(__file__).parent
ROUND_SECONDS = 600  # after this long, a round has hung
BOOKS_TOLERANCE = 0.1

# The mode and Python's allocator, in turn. The debug allocator poisons what it frees.
SETTINGS = [("cpu", ""), ("wall", "debug"), ("cpu", "debug"), ("wall", ""), ("cpu", "")]


def build(folder):
    common = ["-shared", "-fPIC", "-O1", "-fomit-frame-pointer", "-pthread", "-o"]
    subprocess.run(
        [os.environ.get("CXX", "g++"), HERE / "native.cpp", *common, f"{folder}/native.so", "-ldl"],
        check=True,
    )
    for number, padding in enumerate([24, 4000]):
        source = [f"-DPADDING={padding}", HERE / "plugin.c"]
        subprocess.run(
            [os.environ.get("CC", "gcc"), *source, *common, f"{folder}/plugin{number}.so"],
            check=True,
        )


def run_round(allocator, **arguments):
    """Returns its figures and its faults."""
    command = [sys.executable, HERE / "one_round.py", json.dumps(arguments)]
    environment = {**os.environ, "PYTHONMALLOC": allocator} if allocator else None
    try:
        done = subprocess.run(
            command, env=environment, stdout=subprocess.PIPE, timeout=ROUND_SECONDS
        )
    except subprocess.TimeoutExpired:
        return {}, {"it hung": 1}
    if done.returncode:
        return {}, {f"it ended with status {done.returncode}": 1}
    result = json.loads(done.stdout)
    figures, faults = result["figures"], result["faults"]
    least = (1 - BOOKS_TOLERANCE) * (figures["cpu_ns"] - figures["brief_ns"] - figures["forks_ns"])
    if not least <= figures["accounted_ns"] <= (1 + BOOKS_TOLERANCE) * figures["cpu_ns"]:
        faults["the samples do not add up to the CPU time"] = 1
    return figures, faults


def summary(figures):
    taken, cpu_ns = max(figures["samples"] + figures["waits"], 1), max(figures["cpu_ns"], 1)
    parts = [
        f"{figures['samples']} samples",
        f"{figures['waits']} waits",
        f"{figures['allocations']} allocations",
        f"{figures['accounted_ns'] / cpu_ns:.1%} of the CPU time",
        f"brief native threads {figures['brief_ns'] / cpu_ns:.1%}",
        f"forks {figures['forks_ns'] / cpu_ns:.1%}",
        *(f"{name} {figures[name] / taken:.3%}" for name in figures if name.startswith("[")),
    ]
    return ", ".join(parts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--samples", type=int, default=100_000, help="at least, in all")
    parser.add_argument("--round", type=int, default=40_000, help="samples in each process")
    parser.add_argument("--hz", type=int, help="in place of a random rate")
    parser.add_argument("--mode", choices=["cpu", "wall"], help="by default, both in turn")
    parser.add_argument("--jobs", nargs="*", help="only these workloads, such as: generators exec")
    parser.add_argument("--memory", action="store_true", help="sample allocations too")
    parser.add_argument("--build", metavar="FOLDER", help="only compile the libraries, into here")
    parser.add_argument("--built", metavar="FOLDER", help="use those, where there is no compiler")
    options = parser.parse_args()
    if options.build:
        os.makedirs(options.build)
        return build(options.build)
    random, totals, failed = Random(options.seed), Counter(), False
    with tempfile.TemporaryDirectory() as folder:
        if options.built:
            shutil.copytree(options.built, folder, dirs_exist_ok=True)
        else:
            build(folder)
        for number in count():
            mode, allocator = SETTINGS[number % len(SETTINGS)]
            mode, hz = options.mode or mode, random.randrange(5000, 10_001)
            hz = options.hz or hz
            figures, faults = run_round(
                allocator,
                folder=folder,
                seed=random.getrandbits(32),
                samples=min(options.round, options.samples - totals["samples"]),
                hz=hz,
                mode=mode,
                jobs=options.jobs,
                memory=options.memory,
            )
            totals.update(figures)
            print(f"{hz} Hz, {mode}, {allocator or 'plain'}: {summary(Counter(figures))}")
            for fault, times in faults.items():
                print(f"    FAULT, {times} times: {fault}")
            sys.stdout.flush()
            failed |= bool(faults)
            if not figures or totals["samples"] >= options.samples:
                break
    print(f"{'FAILED' if failed else 'passed'} on {sys.version.split()[0]}: {summary(totals)}")
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
