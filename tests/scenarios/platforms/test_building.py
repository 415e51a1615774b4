"""Where the extension is built, and with what."""

import platform
import runpy
import sys
import sysconfig
import tomllib
from unittest import mock

import pytest
from support import ROOT, package, run, tool

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


def builds_extension(system="linux", name="cpython", minor=12, machine="x86_64"):
    with (
        mock.patch.object(package("setuptools"), "setup") as setup,
        mock.patch.multiple(sys, platform=system, version_info=(3, minor, 0)),
        mock.patch.object(sys.implementation, "name", name),
        mock.patch.object(platform, "machine", lambda: machine),
    ):
        runpy.run_path(str(ROOT / "setup.py"))
    return "cffi_modules" in setup.call_args.kwargs


@pytest.mark.parametrize(
    ("system", "name", "minor", "machine", "samples"),
    [
        ("linux", "cpython", 11, "x86_64", True),
        ("linux", "cpython", 15, "aarch64", True),
        ("linux", "cpython", 16, "x86_64", False),
        ("linux", "cpython", 12, "ppc64le", False),
        ("linux", "pypy", 11, "x86_64", False),
        ("darwin", "cpython", 12, "x86_64", False),
        ("win32", "cpython", 12, "AMD64", False),
    ],
)
def test_a_compiler_is_needed_only_where_sampling_works(system, name, minor, machine, samples):
    assert builds_extension(system, name, minor, machine) == samples
    environment = {
        "sys_platform": system,
        "implementation_name": name,
        "python_version": f"3.{minor}",
        "platform_machine": machine,
    }
    listed = PROJECT["build-system"]["requires"] + PROJECT["project"]["dependencies"]
    needed = [
        it.name
        for it in map(package("packaging.requirements").Requirement, listed)
        if not it.marker or it.marker.evaluate(environment)
    ]
    assert (needed.count("cffi"), needed.count("setproctitle")) == ((2, 1) if samples else (0, 0))


@pytest.mark.parametrize(("value", "built"), [("1", False), ("0", True), ("", True)])
def test_the_extension_can_be_left_out(monkeypatch, value, built):
    monkeypatch.setenv("SELFPROF_NO_EXTENSION", value)
    assert builds_extension() == built


def test_the_core_needs_nothing_that_musl_lacks(tmp_path):
    native = ROOT / "selfprof" / "_native"
    sources = ["-iquote", native, *sorted(native.rglob("*.c"))]
    flags = ["-shared", "-fPIC", "-std=gnu11", "-D_GNU_SOURCE", "-Wall", "-Wextra", "-Werror"]
    headers = ["-isystem", sysconfig.get_path("include"), "-isystem", tmp_path]
    multiarch = f"{platform.machine()}-linux-gnu"  # where Debian keeps the real pyconfig.h
    (tmp_path / multiarch).symlink_to(f"/usr/include/{multiarch}")
    # Without Python's library, the linker lists what it cannot find in musl.
    linking = ["-Wl,--no-undefined,--warn-unresolved-symbols", "-o", tmp_path / "core.so"]
    warnings = run(tool("musl-gcc"), *flags, *headers, *sources, *linking, env={"LC_ALL": "C"})
    missing = {
        line.split("`")[-1] for line in warnings.stderr.splitlines() if "undefined r" in line
    }
    assert missing
    assert [name for name in missing if not name.startswith(("Py", "_Py"))] == []
