"""Builds the C core where it can work. Elsewhere the package installs without it."""

import os
import platform
import sys

from setuptools import setup

CAN_SAMPLE = (
    sys.platform == "linux"
    and sys.implementation.name == "cpython"
    and sys.version_info < (3, 16)
    and platform.machine() in ("x86_64", "aarch64")
    and sys.maxsize > 2**32
    and not os.environ.get("SELFPROF_NO_EXTENSION")
)

setup(**({"cffi_modules": ["selfprof/_native/build.py:ffi"]} if CAN_SAMPLE else {}))
