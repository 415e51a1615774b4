"""`pytest --selfprof`, in a real pytest."""

import sys

import pytest
from support import PRELUDE, chance_error, package, run, seconds_in

import selfprof

SUITE = """
import pytest
from concurrent.futures import ThreadPoolExecutor
@pytest.fixture
def prepared():
    burn(0.2)
def test_slow(prepared):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(burn, 0.3).result()
def test_forks():
    if os.fork() == 0:
        burn(0.2)
        os._exit(0)
    os.wait()
def test_fails():
    assert not "passes"
"""


def pytest_in(directory, *flags, before=()):
    (directory / "tmp").mkdir()
    command = [*before, sys.executable, "-m", "pytest", "-q", "--basetemp=base", *flags]
    result = run(*command, cwd=directory, check=False, env={"TMPDIR": str(directory / "tmp")})
    assert not list((directory / "tmp").iterdir())
    return result


@pytest.mark.parametrize("flags", [[], ["-n", "2"]])
def test_one_profile_has_every_test_by_name(tmp_path, flags):
    package("xdist")
    (tmp_path / "test_it.py").write_text(PRELUDE + SUITE)
    result = pytest_in(tmp_path, "--selfprof", "--selfprof-output", "out.pb.gz", *flags)
    assert result.returncode == 1 and "1 failed, 2 passed" in result.stdout
    costliest = result.stdout.partition("Costliest tests\n")[2].splitlines()
    assert costliest[0].endswith("  test_it.py::test_slow")
    profile = selfprof.load(tmp_path / "out.pb.gz")
    for name, truth in ("slow", 0.5), ("forks", 0.2):
        own = profile.filter(labels={"test": f"test_it.py::test_{name}"})
        assert abs(seconds_in(own, "test_it.burn") - truth) <= chance_error(truth, 100) / 2


def test_without_its_flag_it_imports_only_its_flags(tmp_path):
    (tmp_path / "test_it.py").write_text(
        "import sys\ndef test():\n"
        "    ours = {it for it in sys.modules if it.lstrip('_').startswith('selfprof')}\n"
        "    assert ours == {'_selfprof_hooks', '_selfprof_hooks.pytest'}"
    )
    result = pytest_in(tmp_path)
    assert result.returncode == 0 and "selfprof" not in result.stdout


def test_a_recorded_pytest_has_no_warning_of_ours(tmp_path):
    (tmp_path / "test_it.py").write_text("def test(): pass")
    record = [sys.executable, "-m", "selfprof", "record", "-q", "--no-dwarf"]
    result = pytest_in(tmp_path, "-W", "error", before=record)
    assert result.returncode == 0 and "warning" not in result.stdout


def test_a_bad_output_is_a_usage_error(tmp_path):
    result = pytest_in(tmp_path, "--selfprof-output", "out.doc")
    assert result.returncode == pytest.ExitCode.USAGE_ERROR
    assert "selfprof: cannot write out.doc" in result.stderr
