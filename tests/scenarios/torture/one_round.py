"""One process of the torture run. It prints its figures and faults as JSON."""

import ctypes
import faulthandler
import json
import math
import os
import sys
import time
import warnings
from itertools import groupby
from random import Random

import workloads
from judge import Judge

import selfprof
from selfprof._native._core import lib
from selfprof._record import sampler
from selfprof._support.options import Options


class Recorder:
    """Keeps the samples as they come: a profile would thin them and fill in the rest."""

    def __init__(self, **options):
        self.options = Options(**options)
        self.recordings = []
        self.receive = self.recordings.append

    def due(self):
        return math.inf

    def __enter__(self):
        sampler.current().subscribe(self)
        self.cpu_ns = -time.process_time_ns()
        return self

    def __exit__(self, *exception):
        self.cpu_ns += time.process_time_ns()
        sampler.current().unsubscribe(self)

    def judge(self):
        judge = Judge()
        for _, group in groupby(self.recordings, lambda it: id(it.frames)):
            group = list(group)
            judge.add(group[0].frames, [sample for it in group for sample in it.samples])
        judge.figures["cpu_ns"] = self.cpu_ns
        return judge


def in_child(random):
    with Recorder(hz=10_000) as recorder:
        for job in (workloads.job_generators, workloads.job_exec):
            with selfprof.labels(job=job.__name__):
                job(random)
    return 0 if recorder.recordings else 1


def main(folder, seed, samples, hz, mode, jobs):
    faulthandler.enable()
    warnings.simplefilter("ignore", DeprecationWarning)  # of fork in a process with threads
    sys.setrecursionlimit(5000)
    workloads.native = ctypes.CDLL(f"{folder}/native.so")
    workloads.plugins = [os.fsencode(f"{folder}/plugin{number}.so") for number in range(2)]
    workloads.in_child = in_child
    chosen = [job for job in workloads.JOBS if not jobs or job.__name__[4:] in jobs]
    random = Random(seed)
    # Only with the eval frames can their places be judged. Without them, the core does other work.
    with Recorder(hz=hz, mode=mode, interpreter_frames=mode == "cpu") as recorder:
        while lib.sp_counters().samples < samples:
            for job in random.sample(chosen, len(chosen)):
                with selfprof.labels(job=job.__name__):
                    job(random)
        stats = selfprof.stats()
    judge = recorder.judge()
    judge.figures["brief_ns"] = ctypes.c_long.in_dll(workloads.native, "brief_threads_ns").value
    if mode == "cpu" and not judge.figures["eval frames"]:
        judge.faults["there was no eval frame to judge"] += 1
    if stats["failures"]:
        judge.faults[stats["last_failure"]] += 1
    print(json.dumps({"figures": judge.figures, "faults": judge.faults, "clock": stats["clock"]}))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
