"""`selfprof run` is as good as `python`, for the program."""

import json
import os
import py_compile
import re
import shutil
import signal
import subprocess
import sys
import sysconfig
import venv
import zipapp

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
)

import selfprof

WHO_AM_I = """
import json, os, pickle, sys
class Mine: pass
pickle.dumps(Mine())
main = sys.modules["__main__"]
print(json.dumps([sys.argv, __name__, globals().get("__file__"), sys.path, __package__,
                  vars(main) is globals(), __spec__ and __spec__.name, sys.stdin.read(),
                  sorted(globals()), sys.orig_argv[1:], list(sys.flags), dict(os.environ),
                  sys._getframe().f_back is None, repr(pickle.loads(pickle.dumps(os._exit)))]))
"""


@pytest.fixture(params=["module", "command"])
def launcher(request):
    return [sys.executable, "-m", "selfprof"] if request.param == "module" else [tool("selfprof")]


def selfprof_run(directory, *words, **options):
    command = [sys.executable, "-m", "selfprof", "run", "-o", "out.pb.gz", *words]
    return run(*command, cwd=directory, **options)


@pytest.mark.parametrize(
    "target", ["app/tool.py", "-m app.tool", "-mapp", "app", "app.pyz", "tool.pyc", "-c"]
)
def test_the_program_sees_what_it_would_under_python(tmp_path, target):
    (tmp_path / "app").mkdir()
    for name in ("tool.py", "__main__.py"):
        (tmp_path / "app" / name).write_text(WHO_AM_I)
    zipapp.create_archive(tmp_path / "app", tmp_path / "app.pyz")
    py_compile.compile(tmp_path / "app/tool.py", tmp_path / "tool.pyc")
    program = ["-c", WHO_AM_I] if target == "-c" else target.split()
    words = [*program, "-q", "--hz", "-o", "two words", "--", "-m", "--help"]
    expected = run(sys.executable, *words, cwd=tmp_path, input="typed").stdout
    assert json.loads(selfprof_run(tmp_path, *words, input="typed").stdout) == json.loads(expected)


@pytest.mark.parametrize(
    "ending",
    ["pass", "sys.exit(7)", "sys.exit('no')", "1 / 0", "raise selfprof.Error('mine')", "def"],
)
def test_exit_status_and_traceback_are_pythons(tmp_path, ending):
    (tmp_path / "job.py").write_text(f"{PRELUDE}\nburn(0.05)\n{ending}\n")
    expected = run(sys.executable, "job.py", cwd=tmp_path, check=False)
    result = selfprof_run(tmp_path, "--quiet", "job.py", check=False)
    assert (result.returncode, result.stderr) == (expected.returncode, expected.stderr)
    assert (seconds_in(selfprof.load(tmp_path / "out.pb.gz"), "__main__.burn") > 0) == (
        ending != "def"
    )


def test_ctrl_c_ends_the_program_by_its_signal_and_keeps_the_profile(tmp_path):
    command = [sys.executable, "-m", "selfprof", "run", "-o", "out.pb.gz"]
    status, errors = interrupt_job(tmp_path, *command)
    assert status == -signal.SIGINT
    assert errors.count("KeyboardInterrupt") == 1
    assert seconds_in(selfprof.load(tmp_path / "out.pb.gz"), "__main__.burn") >= 0.05


@pytest.mark.parametrize("target", ["job.py", "-m job"])
def test_stacks_begin_at_the_program_and_the_report_is_on_stderr(tmp_path, launcher, target):
    (tmp_path / "job.py").write_text(f"{PRELUDE}\nburn(0.2)\nprint(os.getpid())\n")
    result = run(*launcher, "run", *target.split(), cwd=tmp_path)
    name = f"selfprof-{result.stdout.strip()}.pb.gz"
    assert result.stderr.startswith("job")
    assert "__main__.burn" in result.stderr
    assert result.stderr.endswith(f"selfprof: wrote {name}\n")
    burning = [names(it) for it in selfprof.load(tmp_path / name).samples()]
    assert {tuple(it[:2]) for it in burning if "__main__.burn" in it} == {
        ("__main__.<module>", "__main__.burn")
    }


def test_the_process_has_the_programs_title_and_its_environment(tmp_path):
    (tmp_path / "job.py").write_text(
        "print(open('/proc/self/cmdline').read().strip('\\0 '))\n"
        "print('MARK=kept' in open('/proc/self/environ').read())\n"
    )
    title, kept = selfprof_run(tmp_path, "job.py", "x", env={"MARK": "kept"}).stdout.splitlines()
    assert title.split("\0")[1:] == ["job.py", "x"]
    assert kept == "True"


def test_the_program_may_start_the_profiler_itself(tmp_path):
    (tmp_path / "job.py").write_text(
        f"{PRELUDE}\nburn(0.1)\nselfprof.start('own.pb.gz')\nburn(0.1)\nselfprof.stop()\n"
    )
    selfprof_run(tmp_path, "job.py")
    own, whole = (selfprof.load(tmp_path / it).cpu_ns for it in ("own.pb.gz", "out.pb.gz"))
    assert 0.1e9 <= own <= whole - 0.1e9


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "nothing to run"),
        (["absent.py"], "cannot open absent.py: No such file or directory"),
        (["sh", "-c", "echo ran"], "sh is not a Python program: use `selfprof record sh -c"),
        ([sys.executable, "-S", "job.py"], "python -S runs no start-up hook"),
        (["--hz", "0", "job.py"], "--hz must be"),
        (["-o", "absent/x.html", "job.py"], "cannot write"),
    ],
)
def test_mistakes_are_named_before_the_program_runs(tmp_path, words, message):
    (tmp_path / "job.py").write_text("print('ran')")
    result = selfprof_run(tmp_path, *words, check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith(f"selfprof: {message}")


def test_a_command_keeps_its_interpreter_its_flags_and_its_pid(tmp_path):
    (tmp_path / "bin").mkdir()
    (tmp_path / "mytool").mkdir()  # as when a project's package has its command's name
    script = tmp_path / "bin/mytool"
    script.write_text(
        f"#!{sys.executable} -O\n{PRELUDE}\nburn(0.1)\n"
        "print(os.getpid(), sys.flags.optimize, sys.flags.utf8_mode, *sys.argv)"
    )
    script.chmod(0o755)
    env = {"PATH": str(script.parent), "LANG": "C", "LC_ALL": "", "LC_CTYPE": ""}
    ours = [sys.executable, "-m", "selfprof", "run", "-q"]
    for command in [
        [*ours, "mytool"],
        [*ours, sys.executable, "-IO", script],
        [sys.executable, "-O", *ours[1:], "--", shutil.copy(script, tmp_path / "bin/copy.py")],
    ]:
        pid, *seen = run(*command, "-q", cwd=tmp_path, env=env).stdout.split()
        assert seen[:2] == ["1", "1"] and seen[2].startswith(str(script.parent))
        assert seen[3:] == ["-q"]
        assert seconds_in(selfprof.load(tmp_path / f"selfprof-{pid}.pb.gz"), "__main__.burn") > 0


def test_a_python_that_lacks_selfprof_is_refused(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    result = selfprof_run(tmp_path, "bare/bin/python", "-c", "print('ran')", check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert "bare/bin/python cannot start selfprof: install it" in result.stderr


def test_it_works_where_the_pth_file_is_not_read_and_leaves_sitecustomize_alone(tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    (tmp_path / "own").mkdir()
    (tmp_path / "own/sitecustomize.py").write_text("MINE = 1")
    (tmp_path / "job.py").write_text(
        f"{PRELUDE}\nburn(0.1)\n"
        "print(sys.modules['sitecustomize'].MINE, sys.path, os.environ['PYTHONPATH'])"
    )
    installed = os.path.dirname(os.path.dirname(selfprof.__file__))
    folders = [tmp_path / "own", installed, sysconfig.get_path("platlib")]
    options = {"cwd": tmp_path, "env": {"PYTHONPATH": os.pathsep.join(map(str, folders))}}
    python = tmp_path / "bare/bin/python"
    expected = run(python, "job.py", **options).stdout
    for command in (["run"], ["record", "--no-dwarf"]):
        result = run(python, "-m", "selfprof", *command, "job.py", **options)
        assert "__main__.burn" in result.stderr
        assert result.stdout == expected or command != ["run"]


def test_the_programs_modules_are_neither_run_nor_displaced(tmp_path, launcher):
    for name in ("heapq", "signal", "token", "google", "struct", "random", "argparse"):
        (tmp_path / f"{name}.py").write_text(f"print('{name}')")
    (tmp_path / "job.py").write_text("import signal, token, google\nsum(range(10**7))")
    result = run(*launcher, "run", "job.py", cwd=tmp_path)
    assert result.stdout.split() == ["signal", "token", "google"]
    assert "__main__.<module>" in result.stderr


@pytest.mark.parametrize(
    ("ending", "status"),
    [
        ("print('never flushed'); os._exit(3)", 3),
        ("os.environ['PATH'] = '/absent:/bin'; os.execvp('false', ['false'])", 1),
        ("os.kill(os.getpid(), 15)", -15),
        ("sys.stdout = type('Tee', (), dict(write=id, flush=lambda _: None))()", 0),
        ("sys.stderr = __import__('io').TextIOWrapper(sys.stderr.detach())", 0),
    ],
)
def test_the_profile_survives_an_odd_end(tmp_path, ending, status):
    (tmp_path / "job.py").write_text(f"{PRELUDE}\nburn(0.1)\n{ending}\n")
    result = selfprof_run(tmp_path, "job.py", check=False, env={"PYTHONUNBUFFERED": ""})
    assert (result.returncode, result.stdout) == (status, "")
    assert ("called exec" in result.stderr) == ("execvp" in ending)
    assert "__main__.burn" in result.stderr
    assert seconds_in(selfprof.load(tmp_path / "out.pb.gz"), "__main__.burn") > 0


def test_uvicorns_sigterm_keeps_the_profile_and_the_server_reads_no_dwarf(tmp_path):
    package("uvicorn")
    (tmp_path / "app.py").write_text(
        f"{PRELUDE}\nasync def app(scope, receive, send):\n"
        "    await receive(); burn(0.1)\n"
        "    await send({'type': 'lifespan.startup.complete'})\n"
        "    print('elftools' in sys.modules, flush=True)\n"
        "    await receive(); await send({'type': 'lifespan.shutdown.complete'})\n"
    )
    command = [tool("selfprof"), "run", "-qo", "out/", tool("uvicorn"), "--port", "0", "app:app"]
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        reads_dwarf = server.stdout.readline()
        server.terminate()
    assert (reads_dwarf, server.returncode) == ("False\n", -signal.SIGTERM)
    assert seconds_in(selfprof.load(tmp_path / "out"), "app.burn") > 0


WORKERS = """
import multiprocessing, subprocess, typing
class Row(typing.NamedTuple):
    seconds: float
def task(_):
    before = time.thread_time()
    burn(0.3)
    return Row(time.thread_time() - before)
if __name__ == "__main__":
    with multiprocessing.get_context(sys.argv[1]).Pool(2) as pool:
        print(sum(it.seconds for it in pool.map(task, range(2), 1)))
    subprocess.run([sys.executable, "-c", "import time\\nwhile time.process_time() < 0.4: pass"])
"""


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_the_report_covers_workers_and_owns_up_to_other_children(tmp_path, method):
    (tmp_path / "job.py").write_text(PRELUDE + WORKERS)
    (tmp_path / "tmp").mkdir()
    env = {"TMPDIR": str(tmp_path / "tmp")}
    result = selfprof_run(tmp_path, "-o", "out.txt", "job.py", method, env=env)
    truth = float(result.stdout)
    for report in result.stderr, (tmp_path / "out.txt").read_text():
        shown = re.search(r"(\d+) ms +[\d.]+% +__(mp_)?main__\.burn  job", report)[1]
        assert abs(int(shown) / 1000 - truth) <= chance_error(truth, 100) / 2
        assert int(re.search(r"leaves out (\d+) ms of CPU time in child", report)[1]) >= 350
    assert f"2 workers are {tmp_path}/out.PID.txt" in result.stderr
    assert len(list(tmp_path.glob("out.*.txt"))) == 2
    assert not list((tmp_path / "tmp").iterdir())


def test_each_data_file_holds_one_process_even_after_os_exit(tmp_path):
    (tmp_path / "job.py").write_text(
        f"{PRELUDE}\nif os.fork() == 0:\n    burn(0.2)\n    os._exit(0)\nprint(os.wait()[0])"
    )
    result = selfprof_run(tmp_path, "job.py")
    assert "__main__.burn" in result.stderr
    assert seconds_in(selfprof.load(tmp_path / "out.pb.gz"), "__main__.burn") == 0
    childs = selfprof.load(tmp_path / f"out.{result.stdout.strip()}.pb.gz")
    assert seconds_in(childs, "__main__.burn") > 0.1


def test_the_readmes_example_shows_python_and_native_work(tmp_path):
    report = selfprof_run(tmp_path, ROOT / "examples" / "mixed.py").stderr
    assert all(name in report for name in ("count_words", "zlib.compress", "sqlite3"))


def test_the_doctor_says_what_works():
    lines = run(sys.executable, "-m", "selfprof", "doctor").stdout.splitlines()
    assert any(line.split()[:2] == ["yes", "sampling"] for line in lines)
    for topic in ("tick rate", "perf events", "kernel frames", "native symbols"):
        assert any(topic in line for line in lines)


def test_the_command_adds_no_profile_of_itself_to_those_that_it_reads(tmp_path, launcher):
    (tmp_path / "a.folded").write_text("main 1\n")
    variables = "SELFPROF_START=1", f"SELFPROF_OUTPUT={tmp_path}/"
    assert "main" in run("env", *variables, *launcher, "report", str(tmp_path)).stdout
    assert os.listdir(tmp_path) == ["a.folded"]


def test_the_closing_report_of_a_spool_says_what_keeps_growing(tmp_path):
    source = "import time\nk = []\nfor _ in range(250): k.append(bytes(2**21)); time.sleep(0.02)"
    words = "run", "--memory", "-o", "x.spool", "-c", source
    assert "keeps growing" in run(sys.executable, "-m", "selfprof", *words, cwd=tmp_path).stderr
