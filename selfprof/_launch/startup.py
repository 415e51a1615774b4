"""What the start-up hook does: it obeys a launcher's orders, or else SELFPROF_START=1."""

import os
import sys
from _frozen_importlib_external import PathFinder
from contextlib import suppress

from selfprof._host import endings, multiprocess
from selfprof._launch import command_line, orders
from selfprof._record.support import require_extension
from selfprof._support.errors import Error, OptionError
from selfprof._support.options import resolve

_FIRST_PID = "SELFPROF_FIRST_PID"  # of the process whose output has the plain name
_ERROR_STATUS = 2


def begin(value: str, hooked_ns: int, earlier_modules: set[str]) -> None:
    """`hooked_ns` is the process's CPU clock, and `earlier_modules` what it had, before us."""
    program = command_line.parse(sys.orig_argv[1:])
    try:
        require_extension()
        _describe(program)
        multiprocess.prepare_spawned_worker()
        _obey(value, program.name, hooked_ns)
    except Error as error:
        given = orders.decode(value)
        if not (given and given.launcher == orders.RECORD):
            raise
        orders.report_failure(given.directory, error)
    finally:
        with suppress(OSError):  # the working directory is gone
            _give_names_back(program, earlier_modules)


def _obey(value: str, name: str, hooked_ns: int) -> None:
    given = orders.decode(value)
    if given is None:
        if name != "selfprof":  # a report must not add a profile of itself to those that it reads
            _start_alone(value)
    elif given.launcher == orders.RECORD:
        from selfprof._launch.member import Member

        Member(given.directory, resolve(given.options)).try_to_join(hooked_ns)
    else:
        _run(given, name, hooked_ns)


def _start_alone(value: str) -> None:
    from selfprof._profiler import lifecycle

    if value.strip().lower() not in ("1", "true", "yes", "on"):
        raise OptionError(f"{orders.VARIABLE} must be 1 or 0, not {value!r:.80}")
    is_child = os.environ.setdefault(_FIRST_PID, str(os.getpid())) != str(os.getpid())
    lifecycle.begin(lifecycle.LAUNCHED, resolve({}), is_child=is_child)
    endings.watch(lambda _: lifecycle.end_all())


def _run(given: orders.Orders, name: str, hooked_ns: int) -> None:
    from selfprof._launch import running

    for variable, earlier in given.restore:
        os.environ.pop(variable, None)
        if earlier is not None:
            os.environ[variable] = earlier
    outer = orders.decode(os.environ.get(orders.VARIABLE, ""))
    if outer and outer.launcher == orders.RECORD:
        _obey(outer.encode(), name, hooked_ns)
    try:
        running.Run(given, name)
    except Error as error:
        print(f"selfprof: {error}", file=sys.stderr, flush=True)
        os._exit(_ERROR_STATUS)


def _describe(program: command_line.CommandLine) -> None:
    from selfprof._record import sampler, subscriptions

    subscriptions.name_program(program.name)
    if program.kind == "-m" or program.is_archive:
        import runpy

        for name in ("_run_module_as_main", "_run_code"):
            sampler.hide_code(getattr(runpy, name).__code__)


def _give_names_back(program: command_line.CommandLine, earlier_modules: set[str]) -> None:
    """The program's directory is not on the path yet. Its modules must win over our imports."""
    if sys.flags.safe_path and not program.is_archive:
        return
    folder, ours = program.first_path, sys.modules.keys() - earlier_modules
    was_cached = folder in sys.path_importer_cache
    for name in {it for it in ours if "." not in it} - {"selfprof"}:
        spec = PathFinder.find_spec(name, [folder])
        loaded = getattr(sys.modules[name], "__spec__", None)
        if spec and spec.origin and spec.origin != getattr(loaded, "origin", None):
            for taken in [it for it in ours if it.partition(".")[0] == name]:
                del sys.modules[taken]
    if not was_cached:
        sys.path_importer_cache.pop(folder, None)
