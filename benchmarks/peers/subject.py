"""One workload under one profiler. It reads settings.json, and writes result.json and exits.

The workload has the last core to itself, and the profiler's threads and processes have the first.
"""

import ctypes
import json
import os
import statistics
import time
import traceback

import profilers
import workloads

WARM_UP_SECONDS = 1
SLICE_SECONDS = 0.2
PROBE_NS = 200_000


def thread_seconds(tid):
    return time.clock_gettime(~tid << 3 | 6)


def resident_mb(pid):
    with open(f"/proc/{pid}/statm") as file:
        return int(file.read().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def middle_mean(numbers):
    """The machine's own stalls are rare but long, so the outer quarters are left out."""
    quarter = len(numbers) // 4
    return statistics.mean(sorted(numbers)[quarter : len(numbers) - quarter])


class Meter:
    def __init__(self):
        with open("settings.json") as file:
            self.settings = json.load(file)
        self._library = ctypes.PyDLL(self.settings["probe"])  # some see only the GIL's holder
        self._tallies = [(ctypes.c_int64 * 2).in_dll(self._library, it) for it in ("own", "twins")]
        self._steps, self._due = self._run(), 0.0
        self._cores = sorted(os.sched_getaffinity(0))

    def probe(self):
        self._library.probe(ctypes.c_int64(PROBE_NS))
        return ""

    def go_on(self):
        """Call it between steps of the work, on the main thread."""
        if time.monotonic() >= self._due:
            try:
                self._due = time.monotonic() + next(self._steps)
            except BaseException:
                traceback.print_exc()
                os._exit(1)

    def _run(self):
        settings = self.settings
        yield 0.3
        self._library.start_twin(self._cores[-1])
        self._own = [int(it) for it in os.listdir("/proc/self/task")]
        os.sched_setaffinity(0, self._cores[:1])
        memory = resident_mb("self")
        stop = profilers.ALL[settings["profiler"]](settings["hz"], settings)
        for tid in self._own:
            os.sched_setaffinity(tid, self._cores[-1:])
        started = time.monotonic()
        truth = dict(workloads.cpu_seconds)
        yield WARM_UP_SECONDS
        shares, takes_turns = [], ctypes.c_bool.in_dll(self._library, "takes_turns")
        takes_turns.value, began = settings["workload"] != "accuracy", time.monotonic()
        while time.monotonic() < began + settings["seconds"]:
            for tally in self._tallies:
                tally[:] = 0, 0
            yield SLICE_SECONDS
            own, twins = (missing / max(probed, 1) for probed, missing in self._tallies)
            shares.append(own - twins)
        takes_turns.value = False
        yield 0.2
        began, beside = time.monotonic(), self._seconds_beside()
        # This takes in the second export. The first also loads code and symbols.
        yield settings["interval"] or 1
        result = {
            "interrupted": middle_mean(shares),
            "beside": (self._seconds_beside() - beside) / (time.monotonic() - began),
            "memory_mb": sum(map(resident_mb, ["self", *profilers.outsiders])) - memory,
            "truth": {name: workloads.cpu_seconds[name] - it for name, it in truth.items()},
        }
        began, elapsed = time.process_time(), time.monotonic() - started
        result["stacks"] = stop()
        is_deferred = settings["profiler"] == "vmprof"  # it reads and names all its samples now
        result["deferred"] = is_deferred * (time.process_time() - began) / elapsed
        with open("result.json", "w") as file:
            json.dump(result, file)
        os._exit(0)

    def _seconds_beside(self):
        others = {int(it) for it in os.listdir("/proc/self/task")} - set(self._own)
        outside = [time.clock_gettime(~pid << 3 | 2) for pid in profilers.outsiders]
        return sum(map(thread_seconds, others)) + sum(outside)


def served():
    """For gunicorn."""
    import shop

    meter = Meter()
    shop.hooks["probe"] = meter.probe

    def application(environ, start_response):
        meter.go_on()
        return shop.application(environ, start_response)

    return application


def main():
    meter = Meter()
    step = getattr(workloads, meter.settings["workload"])(meter.probe)
    while True:
        meter.go_on()
        step()


if __name__ == "__main__":
    main()
