"""The start-up hook and attaching, which differ from one interpreter to the next."""

import os
import subprocess
import sys
import time

import pytest
from support import PRELUDE, run, run_python, seconds_in, unavailable

import selfprof

OURS = "import sys; print([it for it in sys.modules if it.lstrip('_').startswith('selfprof')])"


def test_without_its_variable_the_hook_imports_nothing(tmp_path):
    assert run(sys.executable, "-c", OURS, cwd=tmp_path).stdout == "[]\n"
    off = run(sys.executable, "-c", OURS, cwd=tmp_path, env={"SELFPROF_START": "0"})
    assert "'selfprof'" not in off.stdout and not list(tmp_path.iterdir())


def test_selfprof_start_samples_each_python_into_its_own_file(tmp_path):
    source = """
import subprocess
if not sys.argv[1:]:
    subprocess.run([sys.executable, "-I", __file__, "child"])
    selfprof.start(), selfprof.stop()
burn(0.1)
os._exit(0)
"""
    env = {"SELFPROF_START": "1", "SELFPROF_OUTPUT": "out.pb.gz"}
    assert run_python(tmp_path, PRELUDE + source, env=env).stderr == ""
    [childs] = tmp_path.glob("out.*.pb.gz")
    for file in childs, tmp_path / "out.pb.gz":
        assert seconds_in(selfprof.load(file), "__main__.burn") > 0


@pytest.mark.parametrize(
    ("variable", "value", "cause"),
    [
        ("SELFPROF_HZ", "fast", "SELFPROF_HZ must be"),
        ("SELFPROF_OUTPUT", "absent/x.html", "cannot write"),
        ("SELFPROF_START", "please", "SELFPROF_START must be 1 or 0"),
        ("SELFPROF_START", "record:zz", "is not profiled"),
    ],
)
def test_a_bad_option_never_stops_the_program(tmp_path, variable, value, cause):
    result = run_python(tmp_path, "print('ran')", env={"SELFPROF_START": "1", variable: value})
    assert result.stdout == "ran\n"
    assert cause in result.stderr and result.stderr.count("\n") == 1


@pytest.mark.parametrize("command", ["run", "record"])
def test_a_launcher_covers_a_spawned_worker(tmp_path, command):
    source = """
import concurrent.futures, multiprocessing
if __name__ == "__main__":
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        pool.submit(burn, 0.3).result()
"""
    (tmp_path / "job.py").write_text(PRELUDE + source)
    result = run(sys.executable, "-m", "selfprof", command, "--no-dwarf", "job.py", cwd=tmp_path)
    assert "__mp_main__.burn" in result.stderr


@pytest.mark.parametrize("command", ["run", "record"])
def test_a_launcher_puts_a_pools_work_under_its_caller(tmp_path, command):
    source = """
from concurrent.futures import ThreadPoolExecutor
def caller():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(burn, 0.2).result()
caller()
"""
    (tmp_path / "job.py").write_text(PRELUDE + source)
    words = [command, "-q", "--no-dwarf", "-o", "out.pb.gz", "job.py"]
    run(sys.executable, "-m", "selfprof", *words, cwd=tmp_path)
    work = selfprof.load(tmp_path / "out.pb.gz").filter(focus="__main__.burn")
    assert seconds_in(work, "__main__.caller") > 0.1


TARGET = """
import ctypes, os, select, sys
ctypes.CDLL(None).prctl(0x59616D61, ctypes.c_long(-1), 0, 0, 0)  # Yama: anyone may attach
def state():
    threads, files = (len(os.listdir(f"/proc/self/{it}")) for it in ("task", "fd"))
    print(threads, files, sorted(globals()), flush=True)
def spin():
    while not select.select([0], [], [], 0)[0]:
        for _ in range(100_000):
            pass
state(), spin()
while sys.stdin.readline():
    state()
"""


def test_attaching_samples_a_process_and_leaves_it_as_it_was_or_says_why_not(tmp_path):
    (tmp_path / "tmp").mkdir()
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", TARGET], cwd=tmp_path, text=True, **pipes) as it:
        before = it.stdout.readline()
        words = ["record", "--no-dwarf", "-o", "out.pb.gz", "--pid", it.pid, "--seconds", "0.5"]
        options = {"cwd": tmp_path, "check": False, "env": {"TMPDIR": str(tmp_path / "tmp")}}
        result = run(sys.executable, "-m", "selfprof", *words, **options)
        for _ in range(100):  # our threads take a moment to end
            print(file=it.stdin, flush=True)
            if (after := it.stdout.readline()) == before:
                break
            time.sleep(0.05)
        assert (after, it.communicate()[1]) == (before, "")
    assert not os.listdir(tmp_path / "tmp")
    if sys.version_info < (3, 14):
        assert result.returncode == 2
        assert "3.14 or later" in result.stderr and "selfprof record COMMAND" in result.stderr
    elif "permission denied" in result.stderr:
        unavailable("this machine does not let one process attach to another")
    else:
        assert seconds_in(selfprof.load(tmp_path / "out.pb.gz"), "__main__.spin") > 0, result.stderr
