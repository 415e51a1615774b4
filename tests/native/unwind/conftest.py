import platform
from pathlib import Path

import pytest
from native.unwind.unwinding import Toolchain
from support import run, tool

SANITIZERS = ["-g", "-O1", "-fsanitize=address,undefined", "-fno-sanitize-recover=all"]


@pytest.fixture(scope="session")
def gcc(tmp_path_factory):
    if platform.machine() != "x86_64":
        pytest.skip("these tests run on x86-64, and emulate aarch64")
    return Toolchain(tmp_path_factory.mktemp("gcc"), "gcc")


@pytest.fixture(scope="session")
def sanitized(tmp_path_factory, gcc):
    directory = tmp_path_factory.mktemp("sanitized")
    flags = [*SANITIZERS, "-fsanitize=fuzzer-no-link"]
    return Toolchain(directory, "clang", *flags, env={"ASAN_OPTIONS": "detect_leaks=0"})


@pytest.fixture(scope="session")
def musl(tmp_path_factory, gcc):
    return Toolchain(tmp_path_factory.mktemp("musl"), "musl-gcc")


@pytest.fixture(scope="session")
def aarch64(tmp_path_factory, gcc):
    compiler = "aarch64-linux-gnu-gcc"
    libc = Path(run(tool(compiler), "-print-file-name=libc.so.6").stdout.strip()).resolve()
    toolchain = Toolchain(
        tmp_path_factory.mktemp("aarch64"),
        compiler,
        "-mbranch-protection=standard",
        emulator=[tool("qemu-aarch64"), "-cpu", "max,pauth-impdef=on", "-L", libc.parent.parent],
        env={"SAMPLER_PERIOD": "1511000", "EMULATED": "1"},
    )
    toolchain.libc = libc
    return toolchain


@pytest.fixture
def toolchain(request):
    """The one that an indirect parameter names."""
    return request.getfixturevalue(request.param)
