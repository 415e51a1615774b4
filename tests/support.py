"""What many tests need: outside tools, child processes and small compiled libraries."""

import json
import os
import shutil
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

TESTS = Path(__file__).parent
ROOT = TESTS.parent


def unavailable(reason):
    """A missing prerequisite fails in CI and skips elsewhere."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def tool(name):
    """The path of a program, from this environment's scripts or PATH."""
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    return shutil.which(name, path=path) or unavailable(f"{name} is not installed")


def package(name):
    try:
        return __import__(name, fromlist=["_"])
    except ImportError:
        return unavailable(f"the package {name} is not installed")


def run(*command, check=True, env=None, timeout=120, **options):
    """Run a command to its end. `env` adds to an environment without SELFPROF_ variables."""
    for word in command:  # a compiler finds its linker by itself, and fails if it cannot
        if str(word).startswith("-fuse-ld="):
            tool(f"ld.{str(word).removeprefix('-fuse-ld=')}")
    inherited = {k: v for k, v in os.environ.items() if not k.startswith("SELFPROF_")}
    result = subprocess.run(
        [str(word) for word in command],
        env={**inherited, **(env or {})},
        capture_output=True,
        text=True,
        errors="backslashreplace",
        timeout=timeout,
        **options,
    )
    if check:
        assert result.returncode == 0, (
            f"exit status {result.returncode}\n{result.stdout[-4000:]}\n{result.stderr[-4000:]}"
        )
    return result


def run_python(directory, source, *arguments, python=sys.executable, **options):
    """Run `source` as main.py in `directory`."""
    script = Path(directory) / "main.py"
    script.write_text(textwrap.dedent(source))
    return run(python, script, *arguments, cwd=directory, **options)


def go_pprof(*arguments, **options):
    """The real `go tool pprof`."""
    return run(tool("go"), "tool", "pprof", *arguments, **options)


def shared_library(output, source, *flags, compiler="gcc"):
    """Compile one source file, optimized and without frame pointers."""
    common = ["-shared", "-fPIC", "-O2", "-fomit-frame-pointer"]
    run(tool(compiler), *common, source, "-o", output, *flags)
    return Path(output)


PRELUDE = """
import json, os, sys, threading, time
import selfprof

def burn(seconds):
    # On a crowded machine, a thread that reads its clock often is seldom running at a tick.
    now = time.thread_time()
    end, turns = now + seconds, 20_000
    while now < end:
        for _ in range(turns):
            pass
        before, now = now, time.thread_time()
        growth = min(end - now, 0.02) * 0.8 / max(now - before, 1e-6)
        turns = max(20_000, int(turns * min(growth, 8)))
"""


def run_program(directory, source, *arguments, **options):
    """Run `source` after PRELUDE. Returns the JSON on its last line of output, if it has any."""
    result = run_python(directory, PRELUDE + textwrap.dedent(source), *arguments, **options)
    return json.loads(result.stdout.splitlines()[-1]) if result.stdout else None


def interrupt_job(directory, *launcher):
    """Run a busy script under `launcher`, and send that SIGINT. Returns its status and stderr."""
    (directory / "job.py").write_text(f"{PRELUDE}\nburn(0.1)\nprint(flush=True)\nburn(60)\n")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*launcher, "job.py"], cwd=directory, text=True, **pipes) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGINT)
        errors = child.communicate(timeout=60)[1]
    return child.returncode, errors


def names(sample):
    """Root first."""
    return [frame.name for frame in reversed(sample.frames)]


def seconds_in(profile, name):
    """Judge by this, and not by `cpu_ns`: balancing makes that right even without a sample."""
    return sum(sample.cpu_ns for sample in profile.samples() if name in names(sample)) / 1e9


def chance_error(seconds, hz):
    """How far sampling may miss a true time: four standard deviations of its count, and 2 more."""
    return (4 * (seconds * hz) ** 0.5 + 2) / hz
