"""Holds recorded stacks against the source of the program that ran."""

import functools
import linecache
import os
import re
from collections import Counter
from itertools import pairwise
from types import CodeType

import workloads

from selfprof._model import label_keys, markers
from selfprof._model.recording import NamedFrame, NativeFrame, PythonFrame, unpack_stack

MADE = re.compile(r"<made (\d{9})>")


def source_of(filename):
    if made := MADE.fullmatch(filename):
        return workloads.made_source(int(made[1]))
    if filename.startswith("<frozen "):
        module = filename[8:-1].replace(".", "/")
        filename = f"{os.path.dirname(os.__file__)}/{module}.py"
    return "".join(linecache.getlines(filename))


@functools.lru_cache(1000)
def lines_by_function(filename):
    found, codes = {}, [compile(source_of(filename), filename, "exec")]
    for code in codes:
        codes += [it for it in code.co_consts if isinstance(it, CodeType)]
        lines = found.setdefault((code.co_qualname, code.co_firstlineno), {0})
        lines.update(line for _, _, line in code.co_lines())
    return found


def exists(frame):
    code = frame.code
    if code.filename == "<string>":  # the constructor of a named tuple
        return code.module.startswith("namedtuple_")
    return frame.line in lines_by_function(code.filename).get((code.qualname, code.first_line), ())


def is_ours(frame):
    return frame.code.filename == workloads.__file__ or bool(MADE.fullmatch(frame.code.filename))


def can_call(caller, callee):
    """`caller` is None at the root. Calls into other files are not judged."""
    if not is_ours(callee):
        return True
    outermost, *nested = callee.code.qualname.split(".<locals>.")
    name = outermost.split(".")[0]
    if caller is None or not is_ours(caller):
        return name.startswith("root_of_") or (name.startswith("job_") and caller is not None)
    if nested:
        return caller.code.qualname == outermost
    lines = source_of(caller.code.filename).splitlines()
    line = lines[caller.line - 1] if caller.line else ""
    return re.search(r"\bexec\(" if name == "<module>" else rf"\b{name}\b", line) is not None


def describe(frame):
    return f"{frame.code.qualname} ({frame.code.filename}:{frame.line})" if frame else "nothing"


class Judge:
    def __init__(self):
        self.figures = Counter()
        self.faults = Counter()

    def add(self, frames, samples):
        """The samples of recordings that share one table of frames."""
        calls, seen = Counter(), set()
        kept = {i for i, it in enumerate(frames) if isinstance(it, PythonFrame)}
        marker = {it.name: i for i, it in enumerate(frames) if isinstance(it, NamedFrame)}
        cut = marker.get(markers.TRUNCATED, -1)
        jobs = {
            i: name
            for i in kept
            if (name := frames[i].code.qualname.split(".")[0]).startswith("job_")
        }
        evals = {
            i for i, it in enumerate(frames) if isinstance(it, NativeFrame) and it.role == "eval"
        }
        # With its creator's frames on the stack, this clears a new thread's labels.
        clearing = {i for i in kept if frames[i].code.qualname.endswith("start_without_labels")}
        kept.add(cut)
        for sample in samples:
            stack = unpack_stack(sample.stack)
            members = set(stack)
            seen |= members
            python = list(filter(kept.__contains__, stack))
            calls.update(set(pairwise([*python, None])))
            labels, count = dict(sample.labels), sample.values[0]
            if labels.get(label_keys.STATE, "running") != "running":
                self.figures["waits"] += count
            else:
                self.figures["samples"] += count
            for name in (markers.PARTIAL, markers.NATIVE_GAP, markers.LOST):
                self.figures[name] += count * (marker.get(name) in members)
            for job in {jobs[i] for i in members & jobs.keys()} - {labels.get("job")}:
                # A greenlet's labels and its frames change hands a few instructions apart.
                if "job" in labels or not (job == "job_greenlets" or members & clearing):
                    self.faults[f"{job} has the label {labels.get('job')}"] += 1

        for index in seen & kept - {cut}:
            if not exists(frames[index]):
                self.faults[f"invented: {describe(frames[index])}"] += 1
        self.figures["eval frames"] += len(seen & evals)
        for index in seen & evals:
            if (module := frames[index].module) and not module.interpreter:
                self.faults[f"Python frames were placed in {module.path}"] += 1
        for (callee, caller), count in calls.items():
            if cut not in (callee, caller):
                callee, caller = frames[callee], None if caller is None else frames[caller]
                if not can_call(caller, callee):
                    self.faults[f"{describe(caller)} cannot call {describe(callee)}"] += count
