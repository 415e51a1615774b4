"""Hypercorn kills its other workers as soon as one has ended, so these wait for one another."""

import atexit
import fcntl
import os

running = os.open("running", os.O_CREAT | os.O_RDWR)
fcntl.flock(running, fcntl.LOCK_SH)
atexit.register(fcntl.flock, running, fcntl.LOCK_EX)  # it gives up the shared lock first

from fastapi_app import app  # noqa: E402, F401
