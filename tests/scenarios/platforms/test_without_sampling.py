"""Systems that cannot sample, imitated. `.ci/packages` has the real thing, where it can be had."""

import os
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from support import run, run_python

import selfprof

HERE = Path(__file__).parent

# The standard library is imported first, since it needs the truth about this system.
PRETENCE = """
import asyncio, hashlib, logging, os, pathlib, platform, random, runpy, signal, ssl, sys, time
import importlib.resources, tempfile, types, urllib.request, google.protobuf.message_factory

def remove(module, names):
    for name in names.split():
        delattr(module, name)

def block(names):
    sys.modules.update(dict.fromkeys(names.split()))

block("cffi _cffi_backend setproctitle")
{}
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
"""
WINDOWS = """
sys.platform = "win32"
remove(os, "O_NONBLOCK O_NOCTTY O_NOFOLLOW O_CLOEXEC O_DIRECTORY O_PATH O_TMPFILE")
remove(os, "pread pwrite pipe2 fchmod fork register_at_fork uname geteuid getuid pathconf sysconf")
remove(os, "set_blocking sched_getaffinity")
remove(signal, "SIGPIPE SIGPROF SIGTSTP SIGHUP SIGWINCH pthread_sigmask")
remove(time, "clock_gettime clock_gettime_ns clock_getres")
block("resource fcntl termios tty pwd grp")
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    directory = tmp_path_factory.mktemp("recorded")
    assert run(sys.executable, HERE / "with_sampling.py", cwd=directory).stdout == "samples\n"
    return directory


@pytest.mark.parametrize(
    ("cause", "pretence"),
    [("this is win32", WINDOWS), ("cannot be loaded", "")],
    ids=["without POSIX", "without cffi"],
)
def test_reports_work_start_says_why_not_and_middleware_warns_once(
    tmp_path, recorded, cause, pretence
):
    shutil.copytree(recorded, tmp_path, dirs_exist_ok=True)
    source = PRETENCE.format(pretence)
    assert run_python(tmp_path, source, HERE / "without_sampling.py", cause).stdout == "reports\n"


@pytest.mark.parametrize(
    ("cause", "owner", "name", "value"),
    [
        ("needs Linux, and this is darwin", sys, "platform", "darwin"),
        ("needs CPython, and this is pypy", sys.implementation, "name", "pypy"),
        ("knows CPython up to 3.15", sys, "version_info", (3, 16, 0)),
        ("64-bit", sys, "maxsize", 2**31 - 1),
        ("this is riscv64", os, "uname", lambda: SimpleNamespace(machine="riscv64")),
    ],
)
def test_start_names_what_is_unsupported(cause, owner, name, value):
    with (
        pytest.raises(selfprof.UnsupportedError, match=cause),
        mock.patch.object(owner, name, value),
    ):
        selfprof.start()
