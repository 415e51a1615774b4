"""This kernel, gVisor, and a kernel that pretends to be old. `.ci/kernels` boots real old ones."""

import os
import sys
from pathlib import Path

import pytest
from support import run, run_program, shared_library, tool, unavailable

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def checks(tmp_path_factory):
    library = shared_library(tmp_path_factory.mktemp("kernels") / "it.so", HERE / "interrupted.c")
    return [sys.executable, HERE / "kernel_checks.py", library]


@pytest.fixture
def gvisor(tmp_path):
    command = [tool("runsc"), "--root", tmp_path, "--network=none", "--ignore-cgroups", "do"]
    if os.geteuid() != 0 or run(*command, "/bin/true", check=False).returncode:
        unavailable("runsc cannot run here")
    return command


def test_this_kernel_interrupts_no_system_call(checks):
    assert "auto: 0 of 3000 interrupted; timer: 0 of" in run(*checks, "system_calls").stdout


def test_the_core_scenarios_hold_under_gvisor(checks, gvisor):
    result = run(*gvisor, *checks, timeout=280)
    assert "all hold" in result.stdout and "with a warning" in result.stdout
    assert "up to 100 Hz instead: gVisor has no perf events" in result.stderr


def test_the_doctor_offers_no_remedy_that_gvisor_lacks(gvisor):
    advice = run(*gvisor, sys.executable, "-m", "selfprof", "doctor").stdout
    assert "EINTR" in advice and "100 Hz" in advice
    assert "sysctl" not in advice and "mount" not in advice


def test_on_an_old_kernel_only_user_time_is_sampled_unless_timers_are_asked_for(tmp_path):
    source = """
    import ctypes
    ctypes.CDLL(None).personality(0x0020000)  # uname gives 2.6 from now on
    def reading():
        end, buffer = time.thread_time() + 0.5, bytearray(1 << 20)
        with open("/dev/urandom", "rb", buffering=0) as file:
            while time.thread_time() < end:
                file.readinto(buffer)
    found = []
    for clock in ("auto", "timer"):
        with selfprof.profile(clock=clock) as block:
            burn(0.5), reading()
        names = ("burn", "reading", "unsampled")
        parts = [block.profile.filter(focus=it).cpu_ns / 1e9 for it in names]
        found.append([parts, block.profile.notices])
    print(json.dumps(found))
    """
    (auto, (notice,)), (timer, (warning,)) = run_program(tmp_path, source)
    assert auto == pytest.approx([0.5, 0, 0.5], abs=0.2) and "shows as [unsampled]" in notice
    assert timer == pytest.approx([0.5, 0.5, 0], abs=0.2) and "fail with EINTR" in warning
