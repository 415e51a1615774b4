"""JIT code and the kernel."""

import os

import pytest
from symbols.recordings import names_in, symbolize

from selfprof._model.recording import NamedFrame, NativeFrame
from selfprof._symbols import perf_map


@pytest.fixture
def map_file(tmp_path, monkeypatch):
    monkeypatch.setattr(perf_map, "PERF_MAP", str(tmp_path / "perf-{pid}.map"))
    return tmp_path / f"perf-{os.getpid()}.map"


def jit(address):
    return NativeFrame(None, address, 0, "leaf")


def namer():
    names = perf_map.VolatileNames()
    return lambda address: names.jit_name(address, os.getpid())


def test_jit_code_is_named_within_its_size_and_only_on_its_own_machine(map_file):
    map_file.write_bytes(b"1000 10 add two\xff\nrubbish\n0x2000 0x10 _Z4worki\n-5 10 bad\n")
    stacks = [[jit(0x100F), jit(0x1010), jit(0x2000)]]
    expected = ["add two\ufffd", "[anonymous code]", "work(int)"]
    assert names_in(symbolize(stacks, offline=False)) == [expected]
    assert names_in(symbolize(stacks, offline=True)) == [["[anonymous code]"] * 3]


def test_a_growing_map_is_followed_and_later_entries_win(map_file):
    name = namer()
    assert name(0x1000) == ""
    with map_file.open("w", buffering=1) as file:
        file.write("1000 10 old\n1000 10 ne")
        file.flush()
        assert name(0x1000) == "old"
        file.write("w\n")
        assert name(0x1000) == "new"
    map_file.write_text("3000 1 anew\n")
    assert (name(0x1000), name(0x3000)) == ("", "anew")


def test_a_huge_map_keeps_its_latest_entries(map_file, monkeypatch):
    monkeypatch.setattr(perf_map, "MAX_JIT_BYTES", 100_000)
    map_file.write_text("".join(f"{16 * it:x} 10 f{it}\n" for it in range(20_000)))
    name = namer()
    assert (name(16), name(16 * 19_999), name(16 * 18_000)) == ("", "f19999", "f18000")


def test_a_map_that_is_a_link_is_ignored(map_file, tmp_path):
    (tmp_path / "other").write_text("1000 10 planted\n")
    map_file.symlink_to(tmp_path / "other")
    assert namer()(0x1000) == ""


def test_pythons_own_trampolines_are_hidden():
    stack = [NamedFrame("py::work:/app.py", "jit", 1), NamedFrame("numba_kernel", "jit", 2)]
    assert names_in(symbolize([stack])) == [["numba_kernel"]]


@pytest.fixture
def kernel_names(tmp_path, monkeypatch):
    def names(text, *addresses):
        (tmp_path / "kallsyms").write_text(text)
        monkeypatch.setattr(perf_map, "KALLSYMS", str(tmp_path / "kallsyms"))
        monkeypatch.setattr(perf_map.VolatileNames, "_kernel", None)
        data = symbolize([[NamedFrame("", "kernel", it) for it in addresses]], offline=False)
        assert not any(location.address for location in data.locations)
        return names_in(data)[0]

    return names


def test_kernel_frames_are_named_from_kallsyms(kernel_names):
    text = """\
ffffffff81000000 T do_syscall_64
ffffffff81000100 t vfs_read.cold
ffffffff81000200 D some_data
ffffffffc0000000 t ext4_read\t[ext4]
"""
    addresses = [
        0xFFFFFFFF << 32 | it for it in (0x81000010, 0x81000100, 0x81000210, 0xC0000005, 0xD << 28)
    ]
    expected = ["do_syscall_64", "vfs_read", "[kernel]", "ext4_read", "[kernel]"]
    assert kernel_names(text, *addresses) == expected


def test_without_privilege_kernel_frames_have_no_names(kernel_names):
    assert kernel_names("0000000000000000 T do_syscall_64\n", 0xFFFFFFFF81000010) == ["[kernel]"]
