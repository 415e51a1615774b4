"""Builds the C core where it can work. Elsewhere the package installs without it."""

import os
import platform
import sys

from setuptools import Distribution, setup

# selfprof/_record/support.py and the markers in pyproject.toml name the same platforms.
CAN_SAMPLE = (
    sys.platform == "linux"
    and sys.implementation.name == "cpython"
    and sys.version_info < (3, 16)
    and platform.machine() in ("x86_64", "aarch64")
    and sys.maxsize > 2**32
)
WANTED = os.environ.get("SELFPROF_NO_EXTENSION", "") in ("", "0")


class WithEditableData(Distribution):
    """selfprof.pth is a data file, and `pip install -e` asks for those under this other name."""

    has_data = Distribution.has_data_files


setup(
    distclass=WithEditableData,
    **({"cffi_modules": ["selfprof/_native/build.py:ffi"]} if CAN_SAMPLE and WANTED else {}),
)
