"""One process of the torture run. It prints its figures and faults as JSON."""

import ctypes
import faulthandler
import json
import os
import sys
import threading
import warnings
from functools import partial
from itertools import groupby
from random import Random

import workloads
from judge import Judge

import selfprof
from selfprof._formats.spool import reader
from selfprof._formats.spool.decoder import decode_totals
from selfprof._formats.spool.totals import add_up
from selfprof._model.profile import MEMORY_TYPES
from selfprof._model.recording import NativeFrame, unpack_stack
from selfprof._native._core import lib
from selfprof._record import heap, sampler, snapshots
from selfprof._record.subscriptions import Stream, Totals
from selfprof._support.options import Options
from selfprof._support.system import time

exporters = set()


class Recorder(sampler.Client):
    """Spools every sample. Beside that, it has a small table thinned and taken all the time.

    It also takes a dump's snapshot of all threads each time.
    """

    def __init__(self, folder, **options):
        self.options = Options(**options)
        self._path = f"{folder}/{os.getpid()}.spool"
        self._stream, self._totals = (
            Stream(self.options, self._path),
            Totals(self.options, 1 << 18, 1 << 16),
        )
        self.subscriptions = [self._stream, self._totals]
        self._due = time.monotonic() + 0.5

    def due(self):
        return self._due

    def export(self):
        exporters.add(threading.get_native_id())
        self._due = time.monotonic() + 0.5
        decode_totals(self._totals.take_interval())
        if segment := snapshots.take_threads():  # none once sampling has stopped
            decode_totals(segment)

    def __enter__(self):
        sampler.current().subscribe(self)
        self._stream.attach(os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC))
        return self

    def __exit__(self, *exception):
        sampler.current().unsubscribe(self)
        self.added_up = decode_totals(self._totals.take_whole())
        self.recordings = list(reader.read(self._path, expect_end=True))
        (self.spooled,) = add_up(reader.blocks(self._path))
        os.unlink(self._path)

    def judge(self):
        judge, stats = Judge(), selfprof.stats()
        for _, group in groupby(self.recordings, lambda it: id(it.frames)):
            group = list(group)
            judge.add(group[0].frames, [row for it in group for row in it.rows])
        of_table = Judge()
        of_table.add(*self.added_up[1:])
        judge.faults += of_table.faults
        if not judge.figures["samples"] == of_table.figures["samples"] > 0:
            judge.faults["the table and the spool differ in their samples"] += 1
        judge.figures["cpu_ns"] = stats["cpu_ns"]
        unbalanced = stats["cpu_ns"] - stats["unsampled_ns"] + stats["scaled_down_ns"]
        judge.figures["accounted_ns"] = unbalanced
        if self.options.memory:
            self._judge_memory(judge, stats)
        return judge

    def _judge_memory(self, judge, stats):
        judge.figures["allocations"] = stats["memory"]["samples"]
        if not stats["memory"]["samples"]:
            judge.faults["no allocation was sampled"] += 1
        for column, (name, _) in enumerate(MEMORY_TYPES[:-1], 1):
            table, spool = (
                sum(row.values[column] for row in it.rows) for it in (self.added_up, self.spooled)
            )
            # The spool is closed a moment before the table.
            if abs(table - spool) > 4 << 20:
                judge.faults[f"{name} is {table} in the table and {spool} in the spool"] += 1
        for row in self.spooled.rows:
            leaf = self.spooled.frames[unpack_stack(row.stack)[0]]
            path = leaf.module.path if isinstance(leaf, NativeFrame) and leaf.module else ""
            if min(row.values) < 0:
                judge.faults["a value is negative"] += 1
            if row.values[4] and path.endswith(("native.so", "plugin0.so", "plugin1.so")):
                judge.faults[f"a block that {path} has freed is still live"] += 1


def in_child(folder, memory, random):
    with Recorder(folder, hz=10_000, memory=memory) as recorder:
        for job in (workloads.job_generators, workloads.job_exec):
            with selfprof.labels(job=job.__name__):
                job(random)
    return 0 if recorder.recordings else 1


def main(folder, seed, samples, hz, mode, jobs, memory):
    # ASan reports crashes itself, and needs more room than faulthandler's alternate stack has.
    if "ASAN_OPTIONS" not in os.environ:
        faulthandler.enable()
    warnings.simplefilter("ignore", DeprecationWarning)  # of fork in a process with threads
    sys.setrecursionlimit(5000)
    workloads.native = ctypes.CDLL(f"{folder}/native.so")
    workloads.plugins = [os.fsencode(f"{folder}/plugin{number}.so") for number in range(2)]
    workloads.in_child = partial(in_child, folder, memory)
    heap.FULL_DUTY_SECONDS = 0.5
    chosen = [job for job in workloads.JOBS if not jobs or job.__name__[4:] in jobs]
    chosen = [job for job in chosen if memory or job is not workloads.job_allocate]
    random = Random(seed)
    # Only with the eval frames can their places be judged. Without them, the core does other work.
    with Recorder(
        folder, hz=hz, mode=mode, memory=memory, interpreter_frames=mode == "cpu"
    ) as recorder:
        while lib.sp_counters().samples < samples:
            for job in random.sample(chosen, len(chosen)):
                with selfprof.labels(job=job.__name__):
                    job(random)
        stats = selfprof.stats()
    judge = recorder.judge()
    judge.figures["brief_ns"] = ctypes.c_long.in_dll(workloads.native, "brief_threads_ns").value
    judge.figures["forks_ns"] = sum(workloads.forks_ns)
    if mode == "cpu" and not judge.figures["eval frames"]:
        judge.faults["there was no eval frame to judge"] += 1
    # Without a GIL that is rare, but cannot be ruled out: see docs/reference/safety.md.
    if exporters & workloads.finalizing_threads and "t" not in sys.abiflags:
        judge.faults["a finalizer ran on our thread"] += 1
    if workloads.mock_callers:
        judge.faults["a mock was called"] += 1
    if stats["failures"]:
        judge.faults[stats["last_failure"]] += 1
    print(json.dumps({"figures": judge.figures, "faults": judge.faults, "clock": stats["clock"]}))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
