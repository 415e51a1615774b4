"""What sampling memory costs on allocation-heavy Python, beside other memory profilers.

Each cell is a process that turns one profiler on and off in turn, and times the same work in both
states by the CPU time of all its threads. Starting, warming up and stopping are not counted. Use a
Python that was built with PGO, since a hook on its allocator costs most there. ddtrace and memray
are measured if they are installed, and the template if Django is.
"""

import argparse
import json
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from importlib.util import find_spec

import selfprof
from selfprof._record import heap

Work = Callable[[], object]


def json_work() -> Work:
    rows = [{"id": n, "name": f"user {n}", "tags": ["a", "b"], "score": n / 7} for n in range(2000)]
    return lambda: json.loads(json.dumps(rows))


class Point:
    def __init__(self, x: float, label: str) -> None:
        self.x, self.label = x, label


def objects_work() -> Work:
    return lambda: [Point(n * 0.5, str(n)) for n in range(10_000)]


def template_work() -> Work:
    from django.conf import settings
    from django.template import Context, Engine

    settings.configure(USE_I18N=False)
    text = "{% for it in rows %}<td>{{ it.name|upper }}</td><td>{{ it.id }}</td>{% endfor %}"
    template = Engine().from_string(text)
    rows = [{"id": n, "name": f"user {n}"} for n in range(200)]
    return lambda: template.render(Context({"rows": rows}))


def buffers_work() -> Work:
    data = bytes(64 << 10)
    return lambda: sum(len(data[: 8192 + n * 37 % 57_000]) for n in range(2000))


@contextmanager
def with_selfprof(memory: bool, full_duty_seconds: int) -> Iterator[None]:
    heap.FULL_DUTY_SECONDS = full_duty_seconds
    with selfprof.profile(memory=memory):
        yield


@contextmanager
def with_ddtrace() -> Iterator[None]:
    from ddtrace.profiling.collector.memalloc import MemoryCollector

    with MemoryCollector():
        yield


@contextmanager
def with_memray(python_allocators: bool) -> Iterator[None]:
    from memray import Tracker

    with (
        tempfile.TemporaryDirectory() as folder,
        Tracker(f"{folder}/trace", trace_python_allocators=python_allocators),
    ):
        yield


@contextmanager
def with_tracemalloc() -> Iterator[None]:
    tracemalloc.start()
    yield
    tracemalloc.stop()


# Each with the package that it needs.
WORKS = {
    "json": ("json", json_work),
    "objects": ("json", objects_work),
    "template": ("django", template_work),
    "buffers": ("json", buffers_work),
}
PROFILERS: dict[str, tuple[str, Callable[[], AbstractContextManager[None]]]] = {
    "selfprof, CPU alone": ("selfprof", lambda: with_selfprof(False, 0)),
    "selfprof, left on": ("selfprof", lambda: with_selfprof(True, 0)),
    "selfprof, short run": ("selfprof", lambda: with_selfprof(True, 10**6)),
    "ddtrace's heap collector": ("ddtrace", with_ddtrace),
    "memray": ("memray", lambda: with_memray(False)),
    "memray, with Python's objects": ("memray", lambda: with_memray(True)),
    "tracemalloc, one frame": ("tracemalloc", with_tracemalloc),
}


def cost_of(work: Work, seconds: float) -> float:
    began, count = time.process_time(), 0
    while (spent := time.process_time() - began) < seconds:
        work()
        count += 1
    return spent / count


def measure(profiler: str, work_name: str, rounds: int, seconds: float) -> list[float]:
    """The percentage that each round adds to the work before and after it."""
    work, added = WORKS[work_name][1](), []
    cost_of(work, seconds)
    before = cost_of(work, seconds)
    for _ in range(rounds):
        with PROFILERS[profiler][1]():
            if "selfprof" in profiler:  # it describes new code, and begins with a burst of stacks
                cost_of(work, 4 * seconds)
            during = cost_of(work, seconds)
        after = cost_of(work, seconds)
        added.append(200 * during / (before + after) - 100)
        before = after
    return added


def cell(profiler: str, work: str, options: argparse.Namespace) -> str:
    flags = [f"--rounds={options.rounds}", f"--seconds={options.seconds}"]
    command = [sys.executable, __file__, *flags, "--cell", profiler, work]
    done = subprocess.run(command, stdout=subprocess.PIPE)
    if done.returncode:
        return "failed"
    low, median, high = statistics.quantiles(json.loads(done.stdout))
    return f"{median:.1f} ± {(high - low) / options.rounds**0.5:.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--seconds", type=float, default=0.2, help="of CPU, in each state a round")
    parser.add_argument("--only", default="", help="the profilers whose names contain this")
    parser.add_argument("--cell", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.cell:
        print(json.dumps(measure(*options.cell, options.rounds, options.seconds)))
        return
    has_pgo = "--enable-optimizations" in (sysconfig.get_config_var("CONFIG_ARGS") or "")
    print(f"Python {sys.version.split()[0]}, {'with' if has_pgo else 'without'} PGO")
    print("The median, and about its standard error.\n")
    works = [name for name, (package, _) in WORKS.items() if find_spec(package)]
    print(f"| % more CPU | {' | '.join(works)} |\n|{'---|' * (len(works) + 1)}")
    for name, (package, _) in PROFILERS.items():
        if options.only in name and find_spec(package):
            cells = " | ".join(cell(name, it, options) for it in works)
            print(f"| {name} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
