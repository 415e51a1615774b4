"""How cffi builds the extension. `SELFPROF_CFLAGS` adds compiler and linker flags."""

import os
import shlex
import sysconfig
from pathlib import Path

from cffi import FFI

FOLDER = Path("selfprof/_native")  # setuptools wants paths relative to the project
FLAGS = [
    "-O2",
    "-std=gnu11",
    "-D_GNU_SOURCE",
    "-fvisibility=hidden",
    "-fno-strict-aliasing",  # other programs' structures are read through plain words
    # The handler may call nothing in the C library but a few known functions.
    "-fno-stack-protector",
    "-U_FORTIFY_SOURCE",
]
if sysconfig.get_config_var("Py_GIL_DISABLED"):
    FLAGS.append("-U_CFFI_NO_LIMITED_API")  # cffi defines it twice there
# Lazy binding would enter the loader from the handler, which also must never be unmapped.
LINKER_FLAGS = ["-Wl,-z,now", "-Wl,-z,nodelete"]
EXTRA_FLAGS = shlex.split(os.environ.get("SELFPROF_CFLAGS", ""))

ffi = FFI()
ffi.cdef((FOLDER / "core.h").read_text())
ffi.set_source(
    "selfprof._native._core",
    '#include "base/records.h"',
    sources=sorted(map(str, FOLDER.rglob("*.c"))),
    depends=sorted(map(str, FOLDER.rglob("*.h"))),
    include_dirs=[str(FOLDER)],
    extra_compile_args=FLAGS + EXTRA_FLAGS,
    extra_link_args=LINKER_FLAGS + EXTRA_FLAGS,
    libraries=["pthread", "dl"],
    py_limited_api=False,
)
