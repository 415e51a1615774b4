"""What the endpoint and the history agree on."""

from selfprof._support.errors import Error

MAX_SECONDS = 300  # how far back a profile can reach


class Busy(Error):
    """Another profile is being made."""
