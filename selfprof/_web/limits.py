"""The longest profile that the routes give, and the exception for a history that is busy."""

from selfprof._support.errors import Error

MAX_SECONDS = 300  # how far back a profile can reach


class Busy(Error):
    """Another profile is being made."""
