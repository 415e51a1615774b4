"""What sampling does to the program's own speed, with its effects on the processor's caches.

Two twins share one core and serve the same Django requests, and one of them is profiled. The result
is how much more CPU time its working thread needs for a request.

Each process has a speed of its own, which differs from the next by as much as sampling costs. Twins
forked from one parent show the same bias in every pair, so each twin is a new interpreter.
"""

import argparse
import multiprocessing
import os
import statistics
import tempfile
import time

import profilers
import shop
import trial
from profilers import CONTROL

CASES = [(CONTROL, 100)]
CASES += [(name, hz) for hz in (100, 1000) for name in ("empty handler", "selfprof")]
WARM_UP_STEPS = 30
spawning = multiprocessing.get_context("spawn")


def work(name, hz, probe, progress):
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[:1])  # where the profiler's threads stay
    profilers.ALL[name](hz, {"probe": probe, "interval": 60})
    os.sched_setaffinity(0, cores[-1:])
    while True:
        shop.serve_each_page()
        progress[:] = progress[0] + 1, time.thread_time()


def slowdown(name, hz, probe, seconds, is_elder):
    """In percent, for one new pair of twins. `is_elder` says if the profiled one starts first."""
    both = [spawning.RawArray("d", 2) for _ in range(2)]
    twins = [
        spawning.Process(target=work, args=(its_name, hz, probe, progress))
        for its_name, progress in zip((name, CONTROL), both, strict=True)
    ]
    for twin in twins if is_elder else reversed(twins):
        twin.start()
    try:
        while min(it[0] for it in both) < WARM_UP_STEPS:
            assert all(it.is_alive() for it in twins), "a twin has failed"
            time.sleep(0.1)
        before = [it[:] for it in both]
        time.sleep(seconds)
        profiled, plain = (
            (now[1] - then[1]) / (now[0] - then[0]) for now, then in zip(both, before, strict=True)
        )
    finally:
        for twin in twins:
            twin.kill()
            twin.join()
    return (profiled / plain - 1) * 100


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=40)
    parser.add_argument("--seconds", type=float, default=3)
    arguments = parser.parse_args()
    found = {case: [] for case in CASES}
    with trial.built_probe() as probe, tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        for number in range(arguments.rounds):
            for case in CASES:
                found[case].append(slowdown(*case, probe.name, arguments.seconds, number % 2))
    for (name, hz), rounds in found.items():
        error = statistics.stdev(rounds) / len(rounds) ** 0.5
        print(f"{name} at {hz} Hz: {statistics.mean(rounds):+.2f}% ± {error:.2f} (standard error)")


if __name__ == "__main__":
    main()
