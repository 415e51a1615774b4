"""Starts selfprof once Python has set up its paths, and before the program's first line."""

import os
import sys

_is_due = True


def after_site() -> None:
    """Later .pth files may add the paths of selfprof's dependencies. `site` may call this twice."""
    site = sys.modules["site"]
    last_step = site.execsitecustomize

    def start_and_go_on() -> None:
        vars(site)["execsitecustomize"] = last_step
        now()
        last_step()

    # A program may call site.addsitedir() long after its start.
    if getattr(site.__spec__, "_initializing", False):
        vars(site)["execsitecustomize"] = start_and_go_on


def now() -> None:
    global _is_due
    value = os.environ.get("SELFPROF_START", "")
    if not _is_due or value.strip().lower() in ("", "0", "false", "no", "off"):
        return
    _is_due = False
    import time

    began_ns, earlier_modules = time.process_time_ns(), set(sys.modules)
    try:
        from selfprof._support.imports import standard_library

        with standard_library():
            from selfprof._launch import startup

            startup.begin(value, began_ns, earlier_modules)
    except Exception as error:
        if sys.stderr:
            print(f"selfprof: process {os.getpid()} is not profiled: {error}", file=sys.stderr)
