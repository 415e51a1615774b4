"""The pages at the top of docs/ show what their commands really print.

A page's `console` blocks are typed into one shell, beside a copy of examples/. Only the port and
the number of a core are changed. The lines under a command must be its whole output, apart from
figures and directories, and three dots stand for whatever was left out. So a row that is shown
right under its heading must still lead its table.
"""

import os
import re
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress

import pytest
from support import ROOT, package, tool

PAGES = sorted((ROOT / "docs").glob("*.md"))
PORT = "8000"
STATUS = "exit status of the command: "

# A number and its unit. One that follows a colon is a line of a file, and so it must match.
FIGURE = re.compile(r"(?<![\w:.])[-+]?\d[\d,.:_-]*(?:%| (?:[mun]?s|[KMG]iB|B)\b)?")
DIRECTORY = re.compile(r"(?<!\S)(?:\.\.\.)?/(?:[^\s/]+/)*(?=[^\s/]+\.\w)")


def steps_of(page):
    """Each command, with the lines that are shown under it."""
    session = "".join(re.findall(r"^```console\n(.*?)^```", page.read_text(), re.M | re.S))
    return re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", session, re.M)


@contextmanager
def reserved_port():
    """A server can bind this port too, but the system gives it to nobody else meanwhile."""
    with socket.socket() as holder:
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind(("127.0.0.1", 0))
        yield str(holder.getsockname()[1])


def type_in(directory, commands):
    """Returns the output and the exit status of each command."""
    shutil.copytree(ROOT / "examples", directory / "examples")
    env = {key: value for key, value in os.environ.items() if not key.startswith("SELFPROF_")}
    env |= dict.fromkeys(["TMPDIR", "HOME", "XDG_RUNTIME_DIR"], str(directory))
    env |= {"COLUMNS": "100", "NO_COLOR": "1", "no_proxy": "*", "PYTHONUTF8": "1"}
    env["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), env["PATH"]])
    script = "".join(f'{it}\nlast=$?; echo "{STATUS}$last"; (exit $last)\n' for it in commands)
    script = script.replace("taskset -c 0", f"taskset -c {min(os.sched_getaffinity(0))}")
    with reserved_port() as port, open(directory / "terminal", "w") as terminal:
        shell = subprocess.Popen(
            [tool("bash"), "-c", script.replace(PORT, port)],
            cwd=directory,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=terminal,
            stderr=terminal,
            start_new_session=True,
        )
        try:
            shell.wait(120)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
    text = (directory / "terminal").read_text().replace(f":{port}", f":{PORT}")
    return re.findall(rf"(.*?){STATUS}(\d+)\n", text, re.S)


def words_of(text):
    """Line breaks, empty cells and the mark of noise depend on the figures, so they go too."""
    text = FIGURE.sub("#", DIRECTORY.sub("", text))
    return re.sub(r"#(?:\s+[#~])+", "#", text.replace(" new  ~", " new")).split()


def is_excerpt(shown, printed):
    parts = [r"(?:\S+ )*?" if it == "..." else f"{re.escape(it)} " for it in words_of(shown)]
    return bool(re.fullmatch("".join(parts), "".join(f"{it} " for it in words_of(printed))))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_page_shows_what_its_commands_print(tmp_path, page):
    steps = steps_of(page)
    assert any("selfprof" in command and shown for command, shown in steps)
    for name in "curl", "taskset", "gunicorn", "uvicorn":
        if any(name in command for command, _ in steps):
            tool(name)
    for name in "flask", "fastapi":
        if f"`{name}`" in page.read_text():
            package(name)
    results = type_in(tmp_path, [command for command, _ in steps])
    followers = [command for command, _ in steps[1:]] + [""]
    for (command, shown), (printed, status), follower in zip(
        steps, results, followers, strict=True
    ):
        assert status == "0" or follower == "echo $?", f"$ {command}\n{printed}"
        assert is_excerpt(shown, printed), f"$ {command}\n{printed}"


def test_only_figures_may_differ():
    shown = "...\nCost  Line\n1.2 s  90.1%  job.py:14  work()\n...\n"
    assert is_excerpt(shown, "job.py\n\n  Cost  Line\n950 ms  8%  job.py:14  work()\nmore\n")
    assert not is_excerpt(shown, "Cost  Line\n950 ms  8%  job.py:15  work()\n")
    assert not is_excerpt(shown, "Cost  Line\n2 s  9%  job.py:3  f()\n1 s  8%  job.py:14  work()")
