"""A sampling profiler that a Python program runs on itself."""

from selfprof._analysis.loading import load, merge, read_samples
from selfprof._analysis.profile import Profile, Sample
from selfprof._model.profile import Frame
from selfprof._profiler.api import profile, snapshot, start, stats, stop
from selfprof._record.labels import labels
from selfprof._support.errors import Error, FormatError, OptionError, UnsupportedError

__all__ = [
    "Error",
    "FormatError",
    "Frame",
    "OptionError",
    "Profile",
    "Sample",
    "UnsupportedError",
    "labels",
    "load",
    "merge",
    "profile",
    "read_samples",
    "snapshot",
    "start",
    "stats",
    "stop",
]
