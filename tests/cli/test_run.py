"""`selfprof run` is as good as `python`, for the program."""

import json
import signal
import subprocess
import sys
import zipapp

import pytest
from support import PRELUDE, ROOT, names, run, seconds_in, tool

import selfprof

WHO_AM_I = """
import json, pickle, sys
class Mine: pass
pickle.dumps(Mine())
main = sys.modules["__main__"]
print(json.dumps([sys.argv, __name__, __file__, sys.path[0], __package__, vars(main) is globals(),
                  __spec__ and __spec__.name, sys.stdin.read()]))
"""


@pytest.fixture(params=["module", "command"])
def launcher(request):
    return [sys.executable, "-m", "selfprof"] if request.param == "module" else [tool("selfprof")]


def selfprof_run(directory, *words, **options):
    command = [sys.executable, "-m", "selfprof", "run", "-o", "out.pb.gz", *words]
    return run(*command, cwd=directory, **options)


@pytest.mark.parametrize("target", ["app/tool.py", "-m app.tool", "-m app", "app", "app.pyz"])
def test_the_program_sees_what_it_would_under_python(tmp_path, target):
    (tmp_path / "app").mkdir()
    for name in ("tool.py", "__main__.py"):
        (tmp_path / "app" / name).write_text(WHO_AM_I)
    zipapp.create_archive(tmp_path / "app", tmp_path / "app.pyz")
    words = [*target.split(), "--hz", "-o", "two words", "--", "-m", "--help"]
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
    (tmp_path / "job.py").write_text(f"{PRELUDE}\nburn(0.1)\nprint(flush=True)\nburn(60)\n")
    command = [sys.executable, "-m", "selfprof", "run", "-o", "out.pb.gz", "job.py"]
    with subprocess.Popen(
        command,
        cwd=tmp_path,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as child:
        child.stdout.readline()
        child.send_signal(signal.SIGINT)
        errors = child.communicate(timeout=60)[1]
    assert child.returncode == -signal.SIGINT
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
    assert title.split()[1:] == ["job.py", "x"]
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
        (["--hz", "0", "job.py"], "--hz must be"),
        (["-o", "absent/x.html", "job.py"], "cannot write"),
    ],
)
def test_mistakes_are_named_before_the_program_runs(tmp_path, words, message):
    (tmp_path / "job.py").write_text("print('ran')")
    result = selfprof_run(tmp_path, *words, check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith(f"selfprof: {message}")


def test_the_readmes_example_shows_python_and_native_work(tmp_path):
    report = selfprof_run(tmp_path, ROOT / "examples" / "mixed.py").stderr
    assert all(name in report for name in ("count_words", "libz", "sqlite3"))


def test_the_doctor_says_what_works():
    lines = run(sys.executable, "-m", "selfprof", "doctor").stdout.splitlines()
    assert any(line.split()[:2] == ["yes", "sampling"] for line in lines)
    for topic in ("tick rate", "perf events", "kernel frames", "native symbols"):
        assert any(topic in line for line in lines)
