"""Works out which interpreter runs a program, and the environment in which its hook starts us."""

import os
import re
import shlex
import shutil
import site
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from selfprof._launch import command_line
from selfprof._launch.orders import VARIABLE, Orders
from selfprof._launch.processes import is_python
from selfprof._support.errors import Error

_STAND_IN = Path(__file__).parents[2] / "_selfprof_hooks" / "path"
_PROBE = (
    "import sys; hooked = '_selfprof_hooks.start' in sys.modules; "
    "import selfprof._native._core; sys.exit(not hooked)"
)
_PROBE_SECONDS = 60
# pip starts a script with this when the interpreter's path is too long for "#!", or has a space.
_THROUGH_SHELL = re.compile(r"#!/bin/sh\n'''exec' (.+) \"\$0\" \"\$@\"")


def python_command(words: list[str]) -> list[str]:
    """The command line of the interpreter, for a program as `selfprof run` takes it."""
    own = [sys.executable, *command_line.parse(sys.orig_argv[1:]).flags]
    name, *arguments = words
    if name.startswith("-"):
        return [*own, *words]
    is_local = os.path.exists(name) and (not os.path.isdir(name) or _has_main(name))
    path = name if is_local else shutil.which(name)
    if path is None and not os.path.exists(name):
        raise Error(f"cannot open {name}: No such file or directory")
    if path is None or not os.path.isfile(path):  # a directory, or a pipe that we must not drain
        return [*own, *words]
    if is_python(path) and os.access(path, os.X_OK):
        return [os.path.abspath(path), *arguments]
    head = _head_of(path)
    interpreter = _interpreter_in(head)
    is_source = is_local and path.endswith((".py", ".pyw", ".pyc", ".pyz", ".zip"))
    if is_source or (is_local and interpreter and not os.access(path, os.X_OK)):
        return [*own, *words]
    if interpreter:
        return [*interpreter, path, *arguments]
    if is_local and not head.startswith(("#!", "\x7fELF")):
        return [*own, *words]
    raise Error(f"{name} is not a Python program: use `selfprof record {shlex.join(words):.200}`")


def _has_main(directory: str) -> bool:
    return any(
        os.path.isfile(os.path.join(directory, it)) for it in ("__main__.py", "__main__.pyc")
    )


def _head_of(path: str) -> str:
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read(4096))
    except OSError as error:
        raise Error(f"cannot open {path}: {error.strerror}") from None


def _interpreter_in(head: str) -> list[str] | None:
    """The Python that a script's first lines ask for, with its flags."""
    words = head.partition("\n")[0][2:].split() if head.startswith("#!") else []
    if match := _THROUGH_SHELL.match(head):
        with suppress(ValueError):
            words = shlex.split(match[1])
    if words and os.path.basename(words[0]) == "env":
        words = words[2:] if words[1:2] == ["-S"] else words[1:]
    if not words or not is_python(words[0]):
        return None
    return [shutil.which(words[0]) or words[0], *words[1:]]


def environment_for(given: Orders, *, restored: bool) -> dict[str, str]:
    """If `restored`, the hook takes our changes back before the program can see them."""
    environment, changes = _inherited_environment(), {}
    if not _has_hook():
        changes["PYTHONPATH"] = os.pathsep.join(
            filter(None, [str(_STAND_IN), environment.get("PYTHONPATH")])
        )
    if restored:
        restore = tuple((name, environment.get(name)) for name in (VARIABLE, *changes))
        given = given._replace(restore=restore)
    return {**environment, **changes, VARIABLE: given.encode()}


def _inherited_environment() -> dict[str, str]:
    """In the C locale Python sets LC_CTYPE, and one that inherits it leaves its UTF-8 mode off."""
    environment = dict(os.environ)
    with suppress(OSError):
        entries = os.fsdecode(Path("/proc/self/environ").read_bytes()).split("\0")
        environment.pop("LC_CTYPE", None)
        environment.update(it.partition("=")[::2] for it in entries if it.startswith("LC_CTYPE="))
    return environment


def _has_hook() -> bool:
    """Python reads no .pth file on PYTHONPATH, as after `pip install --target`."""
    folders = [*site.getsitepackages(), *([site.USER_SITE] if site.ENABLE_USER_SITE else [])]
    return any(folder and Path(folder, "selfprof.pth").exists() for folder in folders)


def check_hook(command: list[str], environment: dict[str, str]) -> None:
    """Raise Error unless this interpreter, with these flags, would start selfprof."""
    python, flags = command[0], command_line.parse(command[1:]).flags
    if "-S" in flags:
        raise Error(
            "python -S runs no start-up hook: leave that flag out, or call selfprof.start()"
        )
    deafening = [it for it in flags if it in ("-I", "-E", "-s")]
    with suppress(OSError):
        is_beside = os.path.dirname(python) == os.path.dirname(sys.executable)
        if is_beside and os.path.samefile(python, sys.executable) and not deafening:
            return
    try:
        probe = subprocess.run(
            [python, *deafening, "-P", "-c", _PROBE],
            env={**environment, VARIABLE: "0"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_PROBE_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise Error(f"cannot run {python}: {getattr(error, 'strerror', error)}") from None
    if probe.returncode:
        raise Error(
            f"{shlex.join([python, *deafening])} cannot start selfprof: install it for that Python"
        )
