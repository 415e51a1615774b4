"""Kernel frames, and events other than CPU time."""

import os

import pytest
from support import chance_error, go_pprof, names, run_program, seconds_in, unavailable

import selfprof

READING = """
def reading():
    end, buffer = time.thread_time() + 0.4, bytearray(1 << 16)
    with open("/dev/urandom", "rb", buffering=0) as source:
        while time.thread_time() < end:
            source.readinto(buffer)
"""


@pytest.mark.parametrize("output", ["out.pb.gz", "out.spool"])
def test_kernel_frames_lie_under_the_system_call(tmp_path, output):
    if os.geteuid() != 0:
        unavailable("kernel frames need privilege")
    source = "with selfprof.profile(sys.argv[1], hz=1000, kernel=True):\n    reading(); burn(0.2)"
    run_program(tmp_path, READING + source, output)
    profile = selfprof.load(tmp_path / output)
    assert abs(seconds_in(profile, "vfs_read") - 0.4) <= chance_error(0.4, 1000)
    assert abs(seconds_in(profile, "__main__.burn") - 0.2) <= chance_error(0.2, 1000)
    for sample in profile.samples():
        in_kernel = [frame.kind == "kernel" for frame in sample.frames]
        assert in_kernel == sorted(in_kernel, reverse=True)
        assert "vfs_read" not in names(sample) or "__main__.burn" not in names(sample)


def test_without_privilege_kernel_frames_fall_back_with_a_notice(tmp_path):
    with open("/proc/sys/kernel/perf_event_paranoid") as setting:
        if int(setting.read()) < 2:
            pytest.skip("this machine lets everyone sample the kernel")
    source = """
import logging
with selfprof.profile():
    pass
user = os.geteuid()
os.seteuid(user or 65534)
with selfprof.profile(kernel=True) as block:
    os.seteuid(user)
    reading()
block.profile.write("out.pb.gz")
"""
    run_program(tmp_path, READING + source)
    profile = selfprof.load(tmp_path / "out.pb.gz")
    assert any("no kernel frames: permission denied" in notice for notice in profile.notices)
    assert abs(seconds_in(profile, "__main__.reading") - 0.4) <= chance_error(0.4, 100)


def test_page_faults_agree_with_getrusage(tmp_path):
    source = """
    import mmap, resource
    def touch(pages):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        with mmap.mmap(-1, pages * mmap.PAGESIZE, mmap.MAP_PRIVATE) as memory:
            memory.madvise(mmap.MADV_NOHUGEPAGE)
            for page in range(pages):
                memory[page * mmap.PAGESIZE] = 1
        return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before
    def many(): return touch(30_000)
    def few(): return touch(10_000)
    with selfprof.profile("out.pb.gz", event="page-faults"):
        truth = {"many": many(), "burn": burn(0.2) or 0, "few": few()}
    print(json.dumps(truth))
    """
    truth = run_program(tmp_path, source)
    samples = list(selfprof.load(tmp_path / "out.pb.gz").samples())
    for function, faults in truth.items():
        seen = sum(
            it.values["page-faults"] for it in samples if f"__main__.{function}" in names(it)
        )
        assert abs(seen - faults) <= 0.02 * faults + 300  # three periods
    assert "Type: page-faults" in go_pprof("-top", tmp_path / "out.pb.gz").stdout


def test_a_hardware_event_works_or_its_absence_is_named(tmp_path):
    source = """
    try:
        selfprof.start(event="instructions")
    except selfprof.UnsupportedError as error:
        print(json.dumps([str(error), selfprof.stats()["running"]]))
    else:
        burn(0.3)
        print(sum(it.values["instructions"] for it in selfprof.stop().samples()))
    """
    found = run_program(tmp_path, source)
    if isinstance(found, int):
        assert found > 10**7
    else:
        assert found[0].startswith("cannot sample instructions: this machine has no such counter")
        assert not found[1]


def test_two_events_cannot_be_sampled_at_once(tmp_path):
    source = """
    selfprof.start()
    try:
        selfprof.profile(event="page-faults").__enter__()
    except selfprof.Error as error:
        burn(0.1)
        print(json.dumps([str(error), selfprof.stop().filter(focus="burn").cpu_ns]))
    """
    message, cpu_ns = run_program(tmp_path, source)
    assert message == "cannot sample page-faults while cpu is being sampled"
    assert cpu_ns >= 0.05e9
