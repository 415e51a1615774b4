"""Compares the outcomes of other projects' tests, with and without the profiler. See .ci/suites."""

import json
import subprocess
import sys
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# These count every object or collection of the process, and so see an export that is under way.
# They get the default interval. The others get an export every second.
COUNTING = ["test.test_gc", "greenlet.tests"]
OTHERS = "cprofile finalization monitoring sys_setprofile sys_settrace weakref context"
SUITES = [*COUNTING, *(f"test.test_{it}" for it in OTHERS.split())]
OUTPUTS = ["", "out.pb.gz", "out/"]


def run_suite(name, output):
    if output:
        import selfprof

        selfprof.start(output, interval=60 if name in COUNTING else 1)
    loader = unittest.defaultTestLoader
    tests = loader.discover(name) if name.endswith("tests") else loader.loadTestsFromName(name)
    result = unittest.TestResult()
    tests.run(result)
    failed = {str(test): text for test, text in result.failures + result.errors}
    if output:
        assert selfprof.stats()["samples"] and not selfprof.stats()["failures"]
    Path("outcome.json").write_text(json.dumps([result.testsRun, failed]))


def outcome(name, output):
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(
            [sys.executable, __file__, name, output], cwd=folder, check=True, timeout=600
        )
        return json.loads(Path(folder, "outcome.json").read_text())


def differs(name):
    (count, failed), *profiled = (outcome(name, it) for it in OUTPUTS)
    print(f"{name}: {count} tests, of which {len(failed)} fail without the profiler", flush=True)
    for output, (_, its_failed) in zip(OUTPUTS[1:], profiled, strict=True):
        for test in its_failed.keys() ^ failed.keys():
            print(f"DIFFERS with {output}: {test}\n{its_failed.get(test, 'it passed')}", flush=True)
    same = all((its_count, set(its)) == (count, set(failed)) for its_count, its in profiled)
    return not same or len(failed) > count // 4


if __name__ == "__main__":
    if sys.argv[1:]:
        run_suite(*sys.argv[1:])
    else:
        sys.exit(any(list(ThreadPoolExecutor(2).map(differs, SUITES))))
