"""The side of `selfprof record` and the pytest plugin that owns the spools and writes the file."""

import os
import tempfile
from collections.abc import Callable
from typing import Any, Self

from selfprof._analysis.encoding import encoder_for
from selfprof._formats.files import write_atomically
from selfprof._formats.suffixes import FINISHED, suffix_of
from selfprof._launch import attached, command_line, gathering, processes, program
from selfprof._launch.orders import RECORD, Orders, with_defaults
from selfprof._launch.supervisor import Outcome
from selfprof._model import markers, operations
from selfprof._model.profile import ProfileData
from selfprof._outputs.paths import anchored, check_writable, is_url
from selfprof._reports.words import counted, listed
from selfprof._support.errors import Error, OptionError
from selfprof._support.options import DEFINITIONS, resolve
from selfprof._support.text import valid_text

_Progress = Callable[[str], None] | None

_WITH_TIMES = (".html", ".speedscope.json", ".firefox.json")
_NOTED_SHARE = 0.05  # of the tree's CPU time, for [other processes] to be explained
_MAX_NAMES = 6


class Recorder:
    """Making one checks the options and the output. Leaving it removes its directory."""

    def __init__(self, given: dict[str, Any], default_output: str | None) -> None:
        self.options = resolve(with_defaults(given, dwarf=True, pools=True))
        self.output = self.options.output or default_output
        self._path = self.output and _checked(self.output.replace("{pid}", str(os.getpid())))
        try:
            directory = tempfile.mkdtemp(prefix="selfprof-record-")
        except OSError as error:
            raise Error(f"cannot make a temporary directory ({error}): set TMPDIR") from None
        shared = {
            name: value
            for name, value in self.options._asdict().items()
            if DEFINITIONS[name].textual and not (DEFINITIONS[name].secret or DEFINITIONS[name].web)
        }
        self.orders = Orders(RECORD, shared, directory)
        timed = bool(self._path) and suffix_of(self._path or "") in _WITH_TIMES
        self._gathering = gathering.Gathering(self.options, timed=timed)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        gathering.remove(self.orders.directory)

    def environment(self) -> dict[str, str]:
        return program.environment_for(self.orders, restored=False)

    def write(self, data: ProfileData) -> None:
        if self._path:
            write_atomically(self._path, encoder_for(suffix_of(self._path))(data))

    def profile_of_members(self, progress: _Progress = None) -> ProfileData:
        """The profile covers each process only for the time in which it was sampled."""
        self._gathering.read(self.orders.directory, from_birth=False, progress=progress)
        if killed := len(self._gathering.unfinished):
            self._gathering.note(
                f"the last quarter second of {_processes(killed)} may be missing: "
                "killed, or still running"
            )
        return self._gathering.profile(progress)

    def profile_of_attached(self, progress: _Progress) -> ProfileData:
        ours = f"^{attached.__name__}\\.{attached.hold_lease.__name__}$"
        return operations.select(self.profile_of_members(progress), ignore=ours)

    def profile_of_tree(
        self, outcome: Outcome, words: list[str], progress: _Progress
    ) -> ProfileData:
        """Its total is the CPU time of the whole tree."""
        gathered = self._gathering
        gathered.read(self.orders.directory, from_birth=True, progress=progress)
        gathered.add_rest_of(outcome.pid, outcome.own_cpu_ns)
        others_ns = outcome.cpu_ns - gathered.cpu_ns
        gathered.add_other_processes(others_ns, outcome.start_ns + outcome.duration_ns)
        is_much = self.options.event == "cpu" and others_ns > _NOTED_SHARE * outcome.cpu_ns
        self._explain(outcome, is_much=is_much)
        return gathered.profile(progress)._replace(
            start_ns=outcome.start_ns, duration_ns=outcome.duration_ns, command=_name_of(words)
        )

    def _explain(self, outcome: Outcome, *, is_much: bool) -> None:
        gathered = self._gathering
        unsampled = outcome.programs_besides({*gathered.clocks, *gathered.unfinished})
        if pythons := [it for it in unsampled if processes.is_python(it)]:
            gathered.note(
                f"not sampled: {listed(pythons, _MAX_NAMES)}. A Python must have selfprof "
                "installed, inherit SELFPROF_START, and run without -S"
            )
        elif not gathered.clocks:
            gathered.note("the command started no Python that has selfprof installed")
        parts = [listed(unsampled, _MAX_NAMES)] if unsampled else []
        if killed := gathered.unfinished - {outcome.pid, *(it.pid for it in outcome.survivors)}:
            parts.append(f"the last moments of {_processes(len(killed))} that a signal ended")
        if len(gathered.clocks) > 1:
            parts.append(f"the kernel's work of ending {_processes(len(gathered.clocks))}")
        if is_much and parts:
            gathered.note(f"{markers.OTHER_PROCESSES} includes {'; '.join(parts)}")
        if outcome.survivors:
            names = list(dict.fromkeys(it.name for it in outcome.survivors))
            gathered.note(
                f"{_processes(len(outcome.survivors))} outlived the command "
                f"({listed(names, _MAX_NAMES)}): later work is not in this profile"
            )


def _checked(output: str) -> str:
    if is_url(output) or os.path.isdir(output) or not output.lower().endswith(FINISHED):
        raise OptionError(
            f"cannot write {output:.200}: the name must end in {', '.join(FINISHED)}. "
            "For a spool, a directory or a URL, use `selfprof run` or SELFPROF_START=1"
        )
    check_writable(path := anchored(output))
    return path


def _name_of(words: list[str]) -> str:
    """Name a command without its arguments, which may be secret."""
    if processes.is_python(words[0]):
        return valid_text(command_line.parse(words[1:]).name, 200)
    return valid_text(os.path.basename(words[0]), 200)


def _processes(count: int) -> str:
    return counted(count, "process") if count == 1 else f"{count:,} processes"
