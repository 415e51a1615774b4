"""The exceptions that selfprof raises."""


class Error(Exception):
    """Base of every exception that selfprof raises."""

    __module__ = "selfprof"


class OptionError(Error, ValueError):
    """An option or argument has a value that cannot be used."""

    __module__ = "selfprof"


class FormatError(Error, ValueError):
    """A file is damaged, too large, too new or not a profile."""

    __module__ = "selfprof"


class UnsupportedError(Error):
    """This interpreter or system cannot sample in the way that was asked for."""

    __module__ = "selfprof"
