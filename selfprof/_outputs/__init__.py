"""Where a session's samples go: a file, a directory, a spool or Pyroscope."""
