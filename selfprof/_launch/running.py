"""The session of `selfprof run`. It leaves `start()` free for the program's own use.

Each process writes its own output. So that the closing report can cover the workers, they also
spool into a temporary directory, which the first of them makes.
"""

import sys
from contextlib import suppress
from functools import partial

from selfprof._analysis.encoding import encoder_for
from selfprof._formats.files import write_atomically
from selfprof._formats.spool import reader
from selfprof._formats.spool.totals import add_up
from selfprof._formats.suffixes import PPROF, suffix_of
from selfprof._host import endings, multiprocess
from selfprof._launch import gathering, processes
from selfprof._launch.member import Member
from selfprof._launch.orders import Orders, with_defaults
from selfprof._model import operations
from selfprof._model.profile import CPU, ProfileData
from selfprof._model.recording import Recording
from selfprof._outputs.choice import only_spools
from selfprof._outputs.paths import is_directory, is_url, path_for_process
from selfprof._profiler import lifecycle
from selfprof._record import subscriptions
from selfprof._reports import text
from selfprof._reports.words import amount, counted, printable
from selfprof._support.errors import Error
from selfprof._support.imports import standard_library
from selfprof._support.memo import Memo
from selfprof._support.options import Options, resolve
from selfprof._support.system import open, os, time
from selfprof._support.text import Labels
from selfprof._support.warnings import warn_once
from selfprof._symbols.symbolizer import Symbolizer

_VIEWS = (".html", ".svg", ".txt")
_WORKERS = "the workers of selfprof run"
_REPLACED = "this ends where the program called exec: `selfprof record` follows it from there"

# Children's CPU time that the report leaves out is worth a note once it is over both of these.
_NOTED_NS = 100_000_000
_NOTED_SHARE = 0.05

# A forked child that calls exec or os._exit before it has used this much writes no file.
_TRIFLING_SECONDS = 0.02


class Run:
    """Making one starts the session. All that its end needs has been imported by then."""

    def __init__(self, given: Orders, name: str) -> None:
        asked = resolve(with_defaults(given.options, children=True, pools=True))
        is_periodic = bool(asked.output and (is_url(asked.output) or is_directory(asked.output)))
        self._is_continuous = is_periodic or only_spools(asked)
        self._suffix = "" if is_periodic else suffix_of(asked.output or PPROF)
        self._quiet, self._pid = given.quiet, os.getpid()
        self._earlier_children_ns = processes.descendants_cpu_ns()
        # DWARF takes seconds to read. By default that is done once, and never while serving.
        dwarf = resolve(with_defaults(given.options, dwarf=not is_periodic)).dwarf
        self._options = asked._replace(dwarf=dwarf)
        wants_workers = not self._is_continuous and (self._suffix in _VIEWS or not given.quiet)
        self._directory = given.directory if wants_workers else ""

        self._session = lifecycle.begin(lifecycle.LAUNCHED, self._options)
        self._session.options = for_workers = self._session.options._replace(dwarf=asked.dwarf)
        multiprocess.unfollow(lifecycle.LAUNCHED)
        begin = partial(_begin_worker, self._directory, self._pid, name)
        multiprocess.follow(_WORKERS, for_workers, begin)
        _prepare_workers(self._directory, self._pid, for_workers)
        lifecycle.call_at_exit(self._finish)
        endings.watch(self._finish)

    def _finish(self, sudden_end: str = "") -> None:
        """`sudden_end` names the function that is about to end the program, if one is."""
        result = lifecycle.end(lifecycle.LAUNCHED) if os.getpid() == self._pid else None
        if result is not None:
            with standard_library():  # some of its functions import when they are first called
                self._report(result._data, sudden_end)

    def _report(self, own: ProfileData, sudden_end: str) -> None:
        try:
            written = self._session.output.path if self._session.was_written else None
            if not self._options.output:
                written = f"selfprof-{self._pid}{PPROF}"
                write_atomically(written, encoder_for(PPROF)(own))
        except Error as error:
            written = None
            warn_once("exit", f"the profile was not saved: {error}")
        if self._quiet and self._suffix not in _VIEWS:
            data, workers = None, 0
        else:
            data, workers = self._with_children(self._with_heap_history(own, written))
            if sudden_end.startswith("exec"):
                data = data._replace(notices=(*data.notices, _REPLACED))
            is_file = written and self._suffix in _VIEWS and os.path.isfile(written)
            if written and is_file and data is not own:
                write_atomically(written, encoder_for(self._suffix)(data))
        for stream in () if sudden_end else (sys.stdout, sys.stderr):
            with suppress(Exception):  # the program's last words come first, if they can
                stream.flush()
        self._show(None if self._quiet else data, written, workers)

    def _with_heap_history(self, own: ProfileData, written: str | None) -> ProfileData:
        """Only the spool knows what was live earlier, and so which lines keep growing."""
        if not (own.memory and written and only_spools(self._options) and os.path.isfile(written)):
            return own
        with suppress(Error, OSError):
            for window, frames, _ in add_up(reader.blocks_so_far(written, 0, 1 << 63)):
                named = Symbolizer(self._options).symbolize(Recording(window, frames, []))
                levels = tuple(level for it in named.memory for level in it.levels)
                own = own._replace(memory=tuple(it._replace(levels=levels) for it in own.memory))
        return own

    def _with_children(self, own: ProfileData) -> tuple[ProfileData, int]:
        """The profile to show, and the number of workers in it."""
        data, workers = own, gathering.Gathering(self._options, timed=False)
        if self._directory and _is_ours(self._directory):
            try:
                workers.read(self._directory, from_birth=True)
            finally:
                gathering.remove(self._directory)
        if workers.clocks:
            labels = Memo[Labels, Labels](lambda it: gathering.with_command(it, own.command))
            samples = [it._replace(labels=labels[it.labels]) for it in own.samples]
            data = operations.merge([own._replace(samples=samples), workers.profile()])
            data = data._replace(duration_ns=own.duration_ns, command=own.command)
        if CPU in own.value_types:
            left_ns = processes.descendants_cpu_ns() - self._earlier_children_ns - workers.cpu_ns
            if left_ns > max(_NOTED_NS, _NOTED_SHARE * (time.process_time_ns() + workers.cpu_ns)):
                data = data._replace(notices=(*data.notices, self._about_children(left_ns)))
        return data, len(workers.clocks)

    def _about_children(self, cpu_ns: int) -> str:
        notice = f"this leaves out {amount(cpu_ns, CPU.unit)} of CPU time in child processes. "
        if self._is_continuous:
            output = self._session.options.output or ""
            place = self._workers_files() if self._suffix else output
            place = "the same server" if is_url(output) else place
            notice += f"Forked and multiprocessing workers write to {place}. "
        return notice + "`selfprof record` covers all children in one report"

    def _workers_files(self) -> str:
        output = self._session.options.output or f"selfprof-{{pid}}{PPROF}"
        before, _, after = path_for_process(output, is_child=True).rpartition(str(self._pid))
        return f"{before}PID{after}"

    def _show(self, data: ProfileData | None, written: str | None, workers: int) -> None:
        """The program may have replaced, detached or closed `sys.stderr`."""
        if sys.__stderr__ is None:
            return
        with suppress(OSError), open(2, "w", errors="backslashreplace", closefd=False) as stream:
            if data:
                text.show(data, stream)
            if data and workers:
                files = printable(self._workers_files())
                stream.write(f"selfprof: the files of {counted(workers, 'worker')} are {files}\n")
            if written and (data or not self._options.output):
                stream.write(f"selfprof: wrote {printable(written)}\n")


def _prepare_workers(directory: str, main_pid: int, options: Options) -> Member | None:
    """For this process, if it is a worker, and for those that it forks."""

    def end_worker(_: str) -> None:
        if os.getpid() != main_pid and time.process_time() > _TRIFLING_SECONDS:
            lifecycle.end_all()

    endings.watch(end_worker)
    return (
        Member(directory, options, partial(_is_awaited, directory, main_pid)) if directory else None
    )


def _begin_worker(directory: str, main_pid: int, name: str, _: object, options: Options) -> None:
    """Start sampling in a worker that multiprocessing has spawned."""
    if lifecycle.find(lifecycle.LAUNCHED):
        return
    subscriptions.name_program(name)
    try:
        lifecycle.begin(lifecycle.LAUNCHED, options, is_child=True)
    except Exception as error:
        warn_once("child", f"process {os.getpid()} is not profiled: {error}")
        return
    multiprocess.unfollow(lifecycle.LAUNCHED)
    if member := _prepare_workers(directory, main_pid, options):
        member.try_to_join()


def _is_awaited(directory: str, main_pid: int) -> bool:
    """Whether the main process is there to read this one's spool, and to remove it."""
    main = processes.look_at(main_pid)
    if os.getpid() == main_pid or main is None or main.has_ended:
        return False
    with suppress(FileExistsError):
        os.mkdir(directory, 0o700)
    return _is_ours(directory)


def _is_ours(directory: str) -> bool:
    try:
        return os.lstat(directory).st_uid == os.geteuid()
    except OSError:
        return False
