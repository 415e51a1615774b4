"""The spool: raw Recordings, appended as they are made. docs/spool.md specifies the bytes."""

from selfprof._formats.spool.reader import is_spool, read
from selfprof._formats.spool.totals import add_up
from selfprof._formats.spool.writer import Writer

__all__ = ["Writer", "add_up", "is_spool", "read"]
