"""Hosts that patch the standard library, shadow it, or are frozen into one file."""

import sys
import textwrap

import pytest
from support import package, run, run_program, run_python, seconds_in, tool

import selfprof

PATCHES = {
    "mocks": """
        import builtins, contextlib, pkgutil
        from unittest import mock
        names = '''
        time.time time.time_ns time.monotonic time.monotonic_ns time.strftime time.gmtime time.sleep
        os.getpid os.urandom os.stat os.getcwd os.makedirs os.replace os.scandir os.open os.fstat
        os.path.basename os.path.exists os.path.realpath os.path.join builtins.open io.open
        '''.split()
        patch = contextlib.ExitStack()
        mocks = [patch.enter_context(mock.patch(it)) for it in names]
        def calls(): return [it for it, its in zip(names, mocks) if its.called]
        """,
    "freezegun": """
        import freezegun
        patch, calls = freezegun.freeze_time("2020-01-01").__enter__() and NOTHING, list
        """,
    "pyfakefs": """
        from pyfakefs.fake_filesystem_unittest import Patcher
        patch = Patcher().__enter__()
        def calls(): return [it for it in patch.fs.listdir("/") if it not in ("tmp", "dev")]
        """,
    "eventlet": """
        import warnings
        warnings.simplefilter("ignore")
        import eventlet
        patch, calls = eventlet.monkey_patch() or NOTHING, list
        """,
}
WHILE_PATCHED = """
import contextlib, posix
NOTHING, folder = contextlib.nullcontext(), os.path.abspath("out")
class Real:
    listdir = posix.listdir
def spin():
    for _ in range(2_000_000):
        pass
def start():
    selfprof.start(folder + "/", interval=0.1, mode="wall")
if sys.argv[1] == "before": start()
{}
if sys.argv[1] == "after": start()
before = len(Real.listdir(folder))
while len(Real.listdir(folder)) < before + 4:
    spin()
found = calls()
selfprof.stop()
posix.write(1, json.dumps([found, selfprof.stats()["failures"]]).encode())
posix._exit(0)
"""


@pytest.mark.parametrize(
    ("patcher", "moment"),
    [*((it, "before") for it in PATCHES), ("freezegun", "after"), ("eventlet", "after")],
)
def test_patches_are_not_called_and_neither_stop_nor_divert_the_output(tmp_path, patcher, moment):
    if patcher != "mocks":
        package(patcher)
    source = WHILE_PATCHED.format(textwrap.dedent(PATCHES[patcher]))
    assert run_program(tmp_path, source, moment, timeout=60) == [[], 0]
    assert not list(tmp_path.glob("out/selfprof-2020*"))
    profile = selfprof.load(tmp_path / "out").filter(focus="__main__.spin")
    assert seconds_in(profile, "__main__.spin") > 0.02
    assert {it.labels["thread"] for it in profile.samples()} == {"MainThread"}


def test_a_file_with_a_standard_modules_name_is_neither_run_nor_displaced(tmp_path):
    loaded = "import sys, selfprof as it; it.start('x.html', dwarf=True), it.load"
    loaded += "; print(*sys.modules)"
    early = run(sys.executable, "-c", "import sys; print(*sys.modules)").stdout.split()
    ours = set(run(sys.executable, "-c", loaded, cwd=tmp_path).stdout.split()) - set(early)
    names = sorted(it for it in ours & sys.stdlib_module_names if not it.startswith("_"))
    names = [it for it in names if it not in sys.builtin_module_names]
    for name in names:
        (tmp_path / f"{name}.py").write_text("print(__name__)")
    source = """
    import signal
    import selfprof
    with selfprof.profile("out.html", dwarf=True) as block:
        sum(range(5_000_000))
    block.profile.write("out.pb.gz"), str(block.profile)
    assert selfprof.load("out.pb.gz").cpu_ns
    print("then")
    import typing, signal
    """
    assert len(names) > 20 and {"signal", "typing"} <= set(names)
    assert run_python(tmp_path, source).stdout.split() == ["signal", "then", "typing"]


def test_a_program_frozen_by_pyinstaller_profiles_itself(tmp_path):
    source = """
    import selfprof, zlib
    def work():
        for _ in range(30):
            zlib.compress(bytes(range(256)) * 10_000)
    with selfprof.profile("out/", interval=0.1), selfprof.profile("out.spool"):
        with selfprof.profile("out.html") as block:
            work()
    print(block.profile, selfprof.stats()["failures"])
    """
    (tmp_path / "job.py").write_text(textwrap.dedent(source))
    flags = [
        "--log-level=ERROR",
        "--paths",
        selfprof.__path__[0] + "/..",
    ]  # for an editable install
    tool("objdump")
    run(tool("pyinstaller"), *flags, "job.py", cwd=tmp_path, timeout=280)
    result = run(tmp_path / "dist/job/job", cwd=tmp_path)
    assert (
        "__main__.work" in result.stdout and result.stdout.split()[-1] == "0" and not result.stderr
    )
    assert "<script" in (tmp_path / "out.html").read_text()
    for output in ("out", "out.spool"):
        assert seconds_in(selfprof.load(tmp_path / output, dwarf=False), "__main__.work") > 0
