"""The C core. Only `selfprof._record` uses it."""
