"""Compares the outcomes of other projects' tests, with and without the profiler. See .ci/suites.

Usage: suites.py [SUITE ...]
"""

import gc
import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

# These count every object or collection of the process, and so see an export that is under way.
# They get none before their end. The others get an export every second.
COUNTING = ["test.test_gc", "greenlet.tests"]
OTHERS = "cprofile finalization monitoring sys_setprofile sys_settrace weakref context"
SUITES = [*COUNTING, *(f"test.test_{it}" for it in OTHERS.split())]
OUTPUTS = ["", "out.pb.gz", "out/"]
# These stress tests of resident memory and of dictionaries take longer than all the rest.
LEFT_OUT = ("test_untracked_memory", "test_threaded_weak")


class Loader(unittest.TestLoader):
    def getTestCaseNames(self, case):
        return [it for it in super().getTestCaseNames(case) if not it.startswith(LEFT_OUT)]


def run_suite(name, output):
    if output:
        import selfprof

        selfprof.start(output, interval=3600 if name in COUNTING else 1)
    loader = Loader()
    tests = loader.discover(name) if name.endswith("tests") else loader.loadTestsFromName(name)
    if name == "greenlet.tests":  # they list all objects many times, but care only for new ones
        gc.freeze()
    result = unittest.TestResult()
    tests.run(result)
    failed = {str(test): text for test, text in result.failures + result.errors}
    if output:
        stats = selfprof.stats()
        is_brief = stats["cpu_ns"] < 2e8  # some suites may end before their first sample
        assert stats["running"] and (stats["samples"] or is_brief) and not stats["failures"], stats
    Path("outcome.json").write_text(json.dumps([result.testsRun, failed]))


def outcome(name, output):
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, __file__, "--run", name, output]
        subprocess.run(command, cwd=folder, check=True, timeout=600)
        return json.loads(Path(folder, "outcome.json").read_text())


def differs(name):
    (count, failed), *profiled = (outcome(name, it) for it in OUTPUTS)
    print(f"{name}: {count} tests, after {sum(os.times()[2:4]):.0f} s of CPU time", flush=True)
    for test, text in failed.items():
        print(f"fails without the profiler: {test}: {text.splitlines()[-1]}", flush=True)
    for output, (_, its_failed) in zip(OUTPUTS[1:], profiled, strict=True):
        for test in its_failed.keys() ^ failed.keys():
            print(f"DIFFERS with {output}: {test}\n{its_failed.get(test, 'it passed')}", flush=True)
    same = all((its_count, set(its)) == (count, set(failed)) for its_count, its in profiled)
    return not same or len(failed) > count // 4


if __name__ == "__main__":
    if sys.argv[1:2] == ["--run"]:
        run_suite(*sys.argv[2:])
    else:
        sys.exit(sum(map(differs, sys.argv[1:] or SUITES)))
