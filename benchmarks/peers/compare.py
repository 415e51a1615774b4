"""selfprof beside other profilers: cost and accuracy, as Markdown tables and a plot.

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
import tempfile
from pathlib import Path

import profilers
import trial

WORKLOADS = {"calls": "calls", "django": "Django", "numpy": "numpy", "threads": "200 threads"}
RATES = (100, 1000)
CONTROL = "no profiler"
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


def measure(name, arguments, probe):
    python = arguments.python315 if name == "profiling.sampling" else sys.executable
    found = {}

    def run(workload, hz):
        print(f"{name}: {workload} at {hz} Hz", file=sys.stderr)
        settings = {"profiler": name, "workload": workload, "hz": hz, "probe": probe}
        is_quick = name in profilers.OUTSIDE and workload != "accuracy"  # far above the noise
        settings |= {"seconds": 3 if is_quick else arguments.seconds, "interval": arguments.seconds}
        result = python and trial.run(python, **settings)
        samples = name not in (CONTROL, "empty handler")
        return result if result and bool(result["stacks"]) == samples else None

    for workload in arguments.workloads:
        for hz in RATES[:1] if name == CONTROL else RATES:
            if result := run(workload, hz):
                found[f"{workload} {hz}"] = [result[it] for it in ("interrupted", "beside")]
                if (workload, hz) == ("django", 100):
                    found["memory"] = result["memory_mb"]
    if name not in (CONTROL, "empty handler") and (result := run("accuracy", 1000)):
        found["bursts"], found["impossible"] = judge(result)
    return found


def cost(results, name, workload, hz):
    """In percent of a core."""
    both = results[name].get(f"{workload} {hz}")
    return both and sum(both) * 100


def cell(value):
    return "none" if value is None else f"{value:.{1 if value < 20 else 0}f}"


def print_tables(results, workloads):
    names = list(results)
    heads = [WORKLOADS[it] for it in workloads]
    rows = [["% of a core, 100 Hz / 1000 Hz", *heads], ["---"] * (1 + len(heads))]
    for name in names:
        rates = RATES[:1] if name == CONTROL else RATES
        costs = [" / ".join(cell(cost(results, name, it, hz)) for hz in rates) for it in workloads]
        rows.append([name, *costs])
    rows += [[], ["", "error on bursts, points", "impossible stacks, %", "MB on Django"]]
    rows.append(["---"] * 4)
    for name in names:
        if "bursts" in (found := results[name]):
            rows.append([name, *(cell(found.get(it)) for it in ("bursts", "impossible", "memory"))])
    for row in rows:
        print(f"| {' | '.join(row)} |" if row else "")


def plot(results, workloads, path):
    from matplotlib.figure import Figure

    names = [it for it in results if it != CONTROL][::-1]
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    for axes, hz in zip(figure.subplots(1, 2, sharey=True, sharex=True), RATES, strict=True):
        for workload, marker in zip(workloads, "osD^", strict=False):
            costs = [cost(results, name, workload, hz) for name in names]
            costs = [float("nan") if it is None else max(it, 0.1) for it in costs]
            axes.plot(costs, names, marker, label=WORKLOADS[workload], alpha=0.8, markersize=5)
        axes.axhspan(names.index("selfprof") - 0.5, names.index("selfprof") + 0.5, color="0.92")
        axes.set(title=f"{hz} Hz", xscale="log", xlabel="cost, % of a core")
        axes.xaxis.set_major_formatter(lambda value, _: f"{value:g}")
        axes.grid(color="0.85")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--profilers", nargs="+", choices=profilers.ALL, default=profilers.ALL)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--seconds", type=int, default=10, help="of a measurement, and an export")
    parser.add_argument("--python315", help="with Django, gunicorn and numpy: profiling.sampling")
    parser.add_argument("--results", type=Path, help="JSON to update with the profilers that ran")
    parser.add_argument("--plot", help="an image to write")
    arguments = parser.parse_args()
    signal.signal(signal.SIGINT, signal.default_int_handler)  # or children could ignore it
    isolate()
    kept = arguments.results
    results = json.loads(kept.read_text()) if kept and kept.exists() else {}
    with tempfile.NamedTemporaryFile(suffix=".so") as probe:
        source = Path(__file__).with_name("probe.c")
        subprocess.check_call(["cc", "-O2", "-shared", "-fPIC", source, "-o", probe.name])
        for name in dict.fromkeys([CONTROL, *arguments.profilers]):
            results.setdefault(name, {}).update(measure(name, arguments, probe.name))
            if kept:
                kept.write_text(json.dumps(results))
    print_tables(results, arguments.workloads)
    if arguments.plot:
        plot(results, arguments.workloads, arguments.plot)


if __name__ == "__main__":
    main()
