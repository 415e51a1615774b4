"""`selfprof record` gives one true profile of a tree of processes, and stays out of its way."""

import os
import pty
import signal
import subprocess
import sys
import venv

import pytest
from support import (
    PRELUDE,
    ROOT,
    chance_error,
    interrupt_job,
    names,
    package,
    run,
    seconds_in,
    tool,
    unavailable,
)

import selfprof

RECORD = [sys.executable, "-m", "selfprof", "record", "--no-dwarf", "-o", "out.pb.gz"]


@pytest.fixture(autouse=True)
def no_temporary_file_is_left(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    yield
    assert not list((tmp_path / "tmp").glob("*selfprof*"))


def record(directory, *words, **options):
    return run(*RECORD, *words, cwd=directory, **options)


def loaded(directory):
    return selfprof.load(directory / "out.pb.gz")


TREE = """
import multiprocessing, subprocess, tempfile
tempfile.tempdir = os.path.dirname(os.getcwd())  # the fork server's socket needs a short path
def work(way):
    with selfprof.labels(way=way):
        burn(0.15)
if __name__ == "__main__" and sys.argv[1:]:
    work(sys.argv[1])
elif __name__ == "__main__":
    if os.fork() == 0:
        work("os._exit")
        os._exit(0)
    os.wait()
    for method in "fork", "spawn", "forkserver":
        with multiprocessing.get_context(method).Pool(1) as pool:
            pool.apply(work, [method])
    subprocess.run([sys.executable, "-I", __file__, "isolated"])
    subprocess.run(f"({sys.executable} {__file__} orphan &) | cat", shell=True)
    work("before exec")
    os.execv(sys.executable, [sys.executable, __file__, "after exec"])
"""


def test_every_python_is_sampled_however_it_starts_and_ends(tmp_path):
    (tmp_path / "tree.py").write_text(PRELUDE + TREE)
    record(tmp_path, "--hz", "250", "sh", "-c", f"{sys.executable} tree.py; true")
    profile = loaded(tmp_path)
    ways = ("os._exit", "fork", "spawn", "forkserver", "isolated", "orphan")
    for way in (*ways, "before exec", "after exec"):
        seconds = profile.filter(labels={"way": way}).cpu_ns / 1e9
        assert abs(seconds - 0.15) <= chance_error(0.15, 250) / 2, way
    commands = {it.labels.get("command") for it in profile.samples()}
    assert {"tree.py", "multiprocessing.spawn"} <= commands


def test_the_total_is_the_trees_cpu_time_and_the_duration_is_elapsed(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    (tmp_path / "job.py").write_text(
        "import time\nwhile time.process_time() < 0.4: pass\ntime.sleep(0.3)"
    )
    script = f"""
        date +%s%N
        bare/bin/python job.py & {sys.executable} job.py & {sys.executable} job.py; wait
        date +%s%N; times
    """
    result = record(tmp_path, tool("bash"), "-c", script, env={"LC_ALL": "C"})
    began, ended, *times = result.stdout.split()
    truth = sum(float(it.removeprefix("0m").removesuffix("s")) for it in times)
    profile = loaded(tmp_path)
    assert profile.cpu_ns / 1e9 == pytest.approx(truth, abs=0.02)
    assert 0.39 <= seconds_in(profile, "[other processes]") <= truth - 0.78
    assert 1 <= profile.duration_ns / (int(ended) - int(began)) < 1.5
    assert any(it.startswith("not sampled: bare/bin/python.") for it in profile.notices)


def test_a_pythons_start_and_shutdown_count_as_its_own(tmp_path):
    (tmp_path / "job.py").write_text(
        "import time\n"
        "class Slow:\n"
        "    def __del__(self, clock=time.process_time):\n"
        "        while clock() < 0.5: pass\n"
        "kept = Slow()"
    )
    record(tmp_path, "sh", "-c", f"{sys.executable} job.py; true")
    profile = loaded(tmp_path)
    assert profile.filter(labels={"command": "job.py"}).cpu_ns >= 0.5e9
    assert seconds_in(profile, "[other processes]") < 0.1


def test_a_python_that_cannot_sample_says_so_only_in_the_profile(tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/_cffi_backend.py").write_text("raise ImportError('broken')")
    result = record(tmp_path, "-q", "env", "PYTHONPATH=own", sys.executable, "-c", "pass")
    assert result.stderr == ""
    assert any("was not sampled" in it and "broken" in it for it in loaded(tmp_path).notices)


def test_members_only_spool_and_many_short_ones_add_up(tmp_path):
    (tmp_path / "job.py").write_text(
        "import os, sys\n"
        "for _ in range(100):\n"
        "    os.wait() if os.fork() else os._exit(0)\n"
        "print([it for it in sys.modules if 'protobuf' in it or 'symbolizer' in it])"
    )
    assert record(tmp_path, "job.py").stdout == "[]\n"
    assert len({it.labels.get("pid") for it in loaded(tmp_path).samples()} - {None}) == 101


def test_a_killed_process_loses_at_most_a_quarter_second(tmp_path):
    (tmp_path / "job.py").write_text(f"{PRELUDE}\nburn(0.6)\nos.kill(os.getpid(), 9)")
    assert record(tmp_path, "job.py", check=False).returncode == -signal.SIGKILL
    profile = loaded(tmp_path)
    assert seconds_in(profile, "__main__.burn") > 0.3 and profile.cpu_ns > 0.6e9


COUNTING = """
import signal
got = []
for number in signal.SIGINT, signal.SIGTERM, signal.SIGUSR1:
    signal.signal(number, lambda number, _: got.append(number) or print(number, flush=True))
burn(0.1)
print(os.isatty(0) and os.tcgetpgrp(0) == os.getpgrp(), flush=True)
while signal.SIGTERM not in got:
    time.sleep(0.01)
sys.exit(len(got))
"""


def test_a_signal_arrives_once_from_the_terminal_a_group_kill_or_a_plain_one(tmp_path):
    (tmp_path / "job.py").write_text(PRELUDE + COUNTING)
    terminal, its_end = pty.openpty()
    command = [tool("setsid"), "--ctty", *RECORD, "-q", "job.py"]
    options = {"cwd": tmp_path, "stdin": its_end, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **options) as recorder:
        try:
            assert recorder.stdout.readline() == "True\n"
            for number, send in [
                (signal.SIGINT, lambda _: os.write(terminal, b"\x03")),
                (signal.SIGUSR1, lambda it: os.killpg(recorder.pid, it)),
                (signal.SIGWINCH, recorder.send_signal),
                (signal.SIGTERM, recorder.send_signal),
            ]:
                send(number)
                assert number == signal.SIGWINCH or int(recorder.stdout.readline()) == number
            recorder.wait(60)
        finally:
            recorder.terminate()
    os.close(terminal), os.close(its_end)
    assert recorder.returncode == 3
    assert seconds_in(loaded(tmp_path), "__main__.burn") > 0


def test_ctrl_c_gives_the_report_and_ends_by_its_signal(tmp_path):
    status, errors = interrupt_job(tmp_path, *RECORD)
    assert status == -signal.SIGINT
    assert errors.count("KeyboardInterrupt") == 1 and "__main__.burn" in errors


def test_it_works_as_pid_1(tmp_path):
    inside = [tool("unshare"), "--user", "--map-root-user", "--pid", "--fork", "--mount-proc"]
    if run(*inside, "true", check=False).returncode:
        inside.remove("--mount-proc")  # a container does not let /proc be mounted again
    if run(*inside, "true", check=False).returncode:
        unavailable("this machine allows no PID namespace")
    (tmp_path / "job.py").write_text(
        f"{PRELUDE}\nburn(0.1)\nos.kill(os.getppid(), 15) if os.getppid() == 1 else 0\nburn(30)"
    )
    assert run(*inside, *RECORD, "job.py", cwd=tmp_path, check=False).returncode == 128 + 15
    assert loaded(tmp_path).cpu_ns > 0.1e9


def test_the_command_inherits_what_it_would_have(tmp_path):
    (tmp_path / "script").write_text("grep '^Sig[BI]' /proc/self/status; cat; cat <&3; exit 5")
    (tmp_path / "script").chmod(0o755)
    shell = ["sh", "-c", 'trap "" HUP; exec "$@" 3<script', "sh"]
    plain, recorded = (
        run(*shell, *it, "./script", cwd=tmp_path, input="typed", check=False)
        for it in ([], RECORD)
    )
    assert (recorded.returncode, recorded.stdout) == (5, plain.stdout)
    assert "started no Python" in recorded.stderr


def test_a_process_that_outlives_the_command_is_noted_and_goes_on(tmp_path):
    (tmp_path / "job.py").write_text(
        f"{PRELUDE}\nburn(0.1)\nif os.fork() == 0:\n    input()\n    burn(0.3)\n    print('alive')"
    )
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([*RECORD, "-q", "job.py"], cwd=tmp_path, text=True, **pipes) as recorder:
        assert recorder.wait(60) == 0
        assert recorder.communicate("\n")[0] == "alive\n"
    assert any("1 process outlived" in it for it in loaded(tmp_path).notices)


def test_the_readmes_example_shows_the_workers_and_their_parent(tmp_path):
    report = record(tmp_path, ROOT / "examples/workers.py").stderr
    assert all(name in report for name in ("count_words", "zlib.compress", "sqlite3"))
    assert len({it.labels.get("pid") for it in loaded(tmp_path).samples()} - {None}) >= 3


def test_joblibs_workers_are_covered(tmp_path):
    package("joblib")
    (tmp_path / "work.py").write_text(PRELUDE)
    code = "import joblib, work; joblib.Parallel(2)([joblib.delayed(work.burn)(0.2)] * 2)"
    record(tmp_path, "-c", code)
    assert abs(seconds_in(loaded(tmp_path), "work.burn") - 0.4) <= chance_error(0.4, 100) / 2


def test_each_process_keeps_its_own_memory(tmp_path):
    (tmp_path / "job.py").write_text(
        "import os\n"
        "def small(): return [bytes(4 << 20) for _ in range(5)]\n"
        "def large(): return [bytes(4 << 20) for _ in range(20)]\n"
        "kept = (small(), os.wait()) if os.fork() else (large(), os._exit(0))"
    )
    record(tmp_path, "--memory", "job.py")
    profile = loaded(tmp_path)
    for name, megabytes in ("small", 20), ("large", 80):
        peak = sum(it.values["peak_space"] for it in profile.filter(focus=name).samples())
        assert peak >> 20 == pytest.approx(megabytes, rel=0.25)
    assert len({it.pid for it in profile._data.memory}) == 2


def test_wall_mode_and_labels_reach_every_process(tmp_path):
    (tmp_path / "nap.py").write_text(
        "import os, time\nprint('SELFPROF_MODE' in os.environ)\ntime.sleep(0.3)"
    )
    flags = ["--mode", "wall", "--labels", "run=7"]
    assert record(tmp_path, *flags, "--", "env", sys.executable, "-m", "nap").stdout == "False\n"
    samples = list(loaded(tmp_path).samples())
    assert {it.labels["run"] for it in samples} == {"7"}
    assert sum(it.wall_ns for it in samples if names(it)[0] == "__main__.<module>") > 0.2e9


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "nothing to record"),
        (["no-such-command"], "cannot run no-such-command: No such file"),
        (["-o", "x.spool", "echo", "ran"], "cannot write x.spool: the name must end in"),
        (["-o", "absent/x.html", "echo", "ran"], "cannot write"),
        (["--seconds", "1", "echo", "ran"], "--seconds goes with --pid"),
        (["--pid", "99999999"], "there is no process 99999999"),
    ],
)
def test_mistakes_are_named_before_the_command_runs(tmp_path, words, message):
    result = record(tmp_path, *words, check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith(f"selfprof: {message}")
