"""selfprof beside other profilers: cost and accuracy, as Markdown tables and a plot.

Each round measures every profiler once, so that the machine's changes of speed fall on all alike.
It runs in a network namespace of its own, so that no agent can reach anything but our sink.
"""

import argparse
import fcntl
import json
import signal
import socket
import struct
import subprocess
import sys
from itertools import product
from pathlib import Path
from statistics import median

import profilers
import trial
from profilers import CONTROL

WORKLOADS = {"calls": "calls", "django": "Django", "numpy": "numpy", "threads": "200 threads"}
RATES = (100, 1000)
FLOORS = (CONTROL, "empty handler")
AT_1000_HZ = ("empty handler", "selfprof", "ddtrace")  # other peers in the process stop at the tick
PARTS = ("interrupted", "beside", "deferred")
SHORT_SECONDS = 5
VMPROF_TRIES = 8  # it often crashes the Django worker within seconds
SIDES = ("left", "right")


def isolate():
    if [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit(subprocess.call(["unshare", "-rn", sys.executable, *sys.argv]))
    with socket.socket() as handle:
        fcntl.ioctl(handle, 0x8914, struct.pack("16sH22x", b"lo", 1))  # SIOCSIFFLAGS, IFF_UP


def judge(result):
    """The error in the share of the bursts, in points, and the percentage of impossible stacks."""

    def weight(*parts):
        stacks = ((";".join(names), it) for names, it in result["stacks"])
        return sum(it for text, it in stacks if all(part in text for part in parts))

    truth = result["truth"]["bursty"] / sum(result["truth"].values())
    seen = weight("bursty") / (weight("bursty") + weight("steady"))
    orphans = sum(weight(f"{it}_inner") - weight(f"{it}_outer", "_inner") for it in SIDES)
    impossible = max(weight("left_", "right_"), orphans)
    return abs(seen - truth) * 100, impossible / weight("steady") * 100


def durations(name, workload, hz):
    """For how many seconds interruptions are counted, and how often the profiler exports."""
    if name in profilers.OUTSIDE and workload != "accuracy":  # far above the noise
        return 2, None
    is_headline = (workload, hz) == ("django", 100)
    usual = 30 if is_headline and name != "vmprof" else SHORT_SECONDS
    interval = profilers.DEFAULT_INTERVALS.get(name)
    if interval and not is_headline:
        interval = SHORT_SECONDS
    return interval or usual, interval if name in profilers.EXPORTING else None


def run(name, workload, hz, arguments):
    print(f"{name}: {workload} at {hz} Hz", file=sys.stderr)
    python = arguments.python315 if name == "profiling.sampling" else sys.executable
    seconds, interval = durations(name, workload, hz)
    settings = {"profiler": name, "workload": workload, "hz": hz, "probe": arguments.probe}
    for _ in range(VMPROF_TRIES if name == "vmprof" else 1):
        result = python and trial.run(python, **settings, seconds=seconds, interval=interval)
        if result and bool(result["stacks"]) == (name not in FLOORS):
            return result
        print("it gave no profile", file=sys.stderr)
    return None


def trials(arguments):
    """What is far above the noise, or has little of it, is measured in the first round only."""
    for number, workload, hz in product(range(arguments.rounds), arguments.workloads, RATES):
        for name in arguments.profilers:
            if (hz == 100 or name in AT_1000_HZ) and not (number and name in profilers.OUTSIDE):
                yield name, workload, hz
    yield from ((name, "accuracy", 1000) for name in arguments.profilers if name not in FLOORS)


def costs(results, name, workload, hz):
    """In percent of a core, for each round that gave a profile.

    The kernel's own interruptions last longer after work that has emptied the caches, so some
    workloads show a cost without any profiler. The median of that is taken off the other rows.
    """
    rounds = results.get(name, {}).get(f"{workload} {hz}", ())
    control = [] if name == CONTROL else costs(results, CONTROL, workload, 100)
    return [sum(it[part] for part in PARTS) * 100 - median(control or [0]) for it in rounds]


def number(value):
    return f"{value:.{2 if value < 2 else 1 if value < 20 else 0}f}"


def cell(values):
    if len(values) < 2:
        return number(values[0]) if values else "none"
    return f"{number(median(values))} ({number(min(values))} to {number(max(values))})"


def print_table(heads, rows):
    for row in heads, ["---"] * len(heads), *rows:
        print(f"| {' | '.join(row)} |")
    print()


def print_tables(results, workloads):
    for hz in RATES:
        rows = [
            [name, *(cell(costs(results, name, it, hz)) for it in workloads)]
            for name in results
            if hz == 100 or name in AT_1000_HZ
        ]
        print_table([f"% of a core at {hz} Hz", *map(WORKLOADS.get, workloads)], rows)
    parts, qualities = [], []
    for name, found in results.items():
        served = found.get("django 100", [])
        parts.append([name, *(cell([it[part] * 100 for it in served]) for part in PARTS)])
        memory = cell([median(it["memory_mb"] for it in served)] if served else [])
        for accuracy in found.get("accuracy 1000", ())[:1]:
            qualities.append([name, *map(number, accuracy["errors"]), memory])
    print_table(["% of a core, Django at 100 Hz", *PARTS], parts)
    print_table(["", "error on bursts, points", "impossible stacks, %", "MB on Django"], qualities)


def plot(results, workloads, path):
    from matplotlib.figure import Figure

    names = [it for it in results if it != CONTROL][::-1]
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for workload, marker in zip(workloads, "osD^", strict=False):
        found = [costs(results, name, workload, 100) for name in names]
        medians = [max(median(it), 0.01) if it else float("nan") for it in found]
        axes.plot(medians, names, marker, label=WORKLOADS[workload], alpha=0.8, markersize=5)
    axes.axhspan(names.index("selfprof") - 0.5, names.index("selfprof") + 0.5, color="0.92")
    axes.set(xscale="log", xlabel="cost at 100 Hz, % of a core")
    axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}")
    axes.grid(color="0.85")
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profilers", nargs="+", choices=profilers.ALL, default=profilers.ALL)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("--python315", help="with Django, gunicorn and numpy: profiling.sampling")
    parser.add_argument("--results", type=Path, help="JSON to which the rounds are added")
    parser.add_argument("--plot", help="an image to write")
    arguments = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # or children could ignore it
    isolate()
    kept = arguments.results
    results = json.loads(kept.read_text()) if kept and kept.exists() else {}
    with trial.built_probe() as probe:
        arguments.probe = probe.name
        for name, workload, hz in trials(arguments):
            rounds = results.setdefault(name, {}).setdefault(f"{workload} {hz}", [])
            if result := run(name, workload, hz, arguments):
                errors = judge(result) if workload == "accuracy" else None
                rounds.append({**result, "stacks": None, "errors": errors})
            if kept:
                kept.write_text(json.dumps(results))
    print_tables(results, arguments.workloads)
    if arguments.plot:
        plot(results, arguments.workloads, arguments.plot)


if __name__ == "__main__":
    main()
