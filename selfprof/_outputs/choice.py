"""Picks the output that the options name, and imports all that it will need.

That happens before sampling starts, on the caller's thread. Later, the process may have become a
user who cannot read the installation, and an import on one of our threads could deadlock.
"""

from collections.abc import Callable

from selfprof._analysis.encoding import encoder_for
from selfprof._formats.suffixes import SPOOL, suffix_of
from selfprof._outputs.output import FileOutput, Output, PeriodicOutput
from selfprof._outputs.paths import is_directory, is_url, path_for_process
from selfprof._outputs.spool import SpoolOutput
from selfprof._support.options import Options


def only_spools(options: Options) -> bool:
    output = options.output
    return bool(
        output and not (is_url(output) or is_directory(output)) and suffix_of(output) == SPOOL
    )


def choose_output(options: Options, *, is_child: bool) -> Callable[[], Output]:
    """Returns a function that makes it. Until that is called, no file is touched."""
    output = options.output
    if output is None:
        return Output
    if is_url(output):
        from selfprof._outputs.pyroscope import LONGEST_INTERVAL, Pyroscope

        return lambda: PeriodicOutput(Pyroscope(options), min(options.interval, LONGEST_INTERVAL))
    if is_directory(output):
        from selfprof._outputs.directory import Directory

        folder = path_for_process(output, is_child=False)
        return lambda: PeriodicOutput(Directory(folder, options.max_bytes), options.interval)
    path = path_for_process(output, is_child=is_child)
    if only_spools(options):
        return lambda: SpoolOutput(path, options)
    encoder_for(suffix_of(path))
    return lambda: FileOutput(path)
