"""The C core, built with sanitizers or with a wrong idea of the interpreter."""

import shutil
import sys
from pathlib import Path

from support import ROOT, TESTS, package, run, run_program, tool

NATIVE = ROOT / "selfprof" / "_native"


def copy_project(directory):
    ignore = shutil.ignore_patterns("*.so", "__pycache__")
    shutil.copytree(ROOT / "selfprof", directory / "selfprof", ignore=ignore)
    for name in ["setup.py", "pyproject.toml", "README.md"]:
        shutil.copy(ROOT / name, directory)


def build(directory, flags):
    """Returns the environment in which the copy is the one imported."""
    package("setuptools")
    command = [sys.executable, "setup.py", "build_ext", "--inplace"]
    run(*command, cwd=directory, env={"SELFPROF_CFLAGS": flags, "CC": tool("gcc")}, timeout=280)
    return {"PYTHONPATH": str(directory)}


def test_the_torture_run_is_clean_under_asan_and_ubsan(tmp_path):
    copy_project(tmp_path)
    env = build(tmp_path, "-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all")
    runtimes = [f"-print-file-name={name}" for name in ("libasan.so", "libstdc++.so")]
    env["LD_PRELOAD"] = " ".join(run(tool("g++"), it).stdout.strip() for it in runtimes)
    env["ASAN_OPTIONS"] = "detect_leaks=0:use_sigaltstack=0"
    where = "from selfprof._native import _core; print(_core.__file__)"
    core = Path(run(sys.executable, "-P", "-c", where, env=env).stdout.strip())
    assert core.is_relative_to(tmp_path)
    assert b"__asan_report" in core.read_bytes()
    torture = [
        sys.executable,
        TESTS / "scenarios/torture" / "run.py",
        "--samples=12000",
        "--round=6000",
        "--hz=2000",  # the sanitizers make the handler several times slower
    ]
    assert "\npassed" in run(*torture, env=env, timeout=280).stdout
    assert "\npassed" in run(*torture, "--memory", env=env, timeout=280).stdout


def test_the_ring_has_no_races_with_many_writers_and_little_room(tmp_path):
    sources = [TESTS / "native" / "programs" / "ring.c", NATIVE / "base/ring.c", "-iquote", NATIVE]
    run(tool("clang"), "-O1", "-g", "-fsanitize=thread", *sources, "-o", tmp_path / "ring")
    # Older sanitizer runtimes cannot cope with the address randomization of newer kernels.
    refusals = run(tool("setarch"), "-R", tmp_path / "ring").stdout
    assert int(refusals) > 0


def test_an_interpreter_with_another_layout_is_refused_before_any_signal(tmp_path):
    copy_project(tmp_path)
    header = tmp_path / "selfprof" / "_native" / "cpython" / "cpython.h"
    signature = "frame_code(const _PyInterpreterFrame *frame) {"
    assert signature in header.read_text()
    shifted = f"{signature} frame = (const void *)((const char *)frame + 8);"
    header.write_text(header.read_text().replace(signature, shifted))
    source = """
    try:
        selfprof.start()
    except selfprof.Error as error:
        print(json.dumps([str(error), selfprof.stats(), open("/proc/self/timers").read()]))
    """
    message, stats, timers = run_program(tmp_path, source, env=build(tmp_path, "-O0 -g0"))
    assert "cannot read the stacks of this Python" in message
    assert not stats["running"]
    assert not timers
