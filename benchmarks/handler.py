"""What the signal handler costs, under 50 Python frames and about 30 native ones.

The handler times itself, from entry to exit. The kernel's delivery of the signal is not included.
"""

import argparse
import contextlib
import statistics
import sys

import selfprof
from selfprof._native._core import lib

SAMPLES = 5000


def watch_counters():
    """Spin, and note the cost of each sample as it is added to the total."""
    counters, costs = lib.sp_counters(), []
    samples, total = counters.samples, counters.handler_ns
    while len(costs) < SAMPLES:
        if (now := counters.handler_ns) != total:
            if counters.samples == samples + 1:
                costs.append(now - total)
            samples, total = counters.samples, now
    return costs


def nest(depth, callbacks):
    """A chain of distinct functions, of which the outermost few call the next through C."""
    inner = watch_counters
    for number in reversed(range(depth)):
        call = "list(map(inner, [0]))[0]" if number < callbacks else "inner()"
        names = {"inner": inner, "__name__": "chain"}
        exec(f"def function_{number}(_=0):\n    return {call}", names)
        inner = names[f"function_{number}"]
    return inner


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--hz", type=int, default=5000)
    parser.add_argument("--labels", action="store_true", help="inside a block of labels")
    options = parser.parse_args()
    labels = selfprof.labels(job="benchmark") if options.labels else contextlib.nullcontext()
    with selfprof.profile(hz=options.hz, interpreter_frames=True) as run, labels:
        costs = nest(47, callbacks=4)()
    frames = max(run.profile.samples(), key=lambda it: it.count).frames
    python = sum(frame.kind == "python" for frame in frames)
    cuts = statistics.quantiles(costs, n=100)
    print(
        f"Python {sys.version.split()[0]}, {options.hz} Hz, "
        f"{python} Python and {len(frames) - python} native frames: "
        f"median {cuts[49] / 1000:.1f} µs, 99th percentile {cuts[98] / 1000:.1f} µs"
    )


if __name__ == "__main__":
    main()
