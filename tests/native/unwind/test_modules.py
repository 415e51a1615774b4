"""Libraries of every layout, and libraries that come and go."""

import re

import pytest
from native.unwind.unwinding import in_leaf, outcomes, parse
from support import run, tool

CHAIN = ("root", "inner", "middle", "outer")
NO_TABLE = ["-Wl,--no-eh-frame-hdr"]
DEBUG_FRAME = ["-g", "-fno-asynchronous-unwind-tables"]
NO_BUILD_ID = ["-Wl,--build-id=none"]


def library(toolchain, path, *flags):
    return toolchain.compile(path, "-shared", "library.c", "-Wl,--build-id", *flags)


@pytest.fixture(scope="module")
def twins(gcc):
    """Two libraries with the same addresses and different frames."""
    return [
        library(gcc, gcc.directory / f"twin{size}.so", f"-DPADDING={size}") for size in (24, 88)
    ]


@pytest.mark.parametrize(
    "flags",
    [
        ["-fuse-ld=bfd"],
        ["-fuse-ld=gold"],
        ["-fuse-ld=lld"],
        ["-fuse-ld=lld", "-Wl,--no-rosegment"],
        ["-Wl,-z,noseparate-code,-z,max-page-size=0x200000"],
        ["-Wl,--section-start=far=0x400000"],
        ["-Wl,-Ttext-segment=0x10000000"],
        NO_BUILD_ID,
        NO_TABLE,
        NO_TABLE + NO_BUILD_ID,
        DEBUG_FRAME,
        DEBUG_FRAME + NO_TABLE,
        [*DEBUG_FRAME, "-Wa,--gdwarf-cie-version=4"],
        [*DEBUG_FRAME, "-gdwarf64", "-fno-dwarf2-cfi-asm"],
    ],
    ids=" ".join,
)
def test_every_layout_gives_the_same_stacks(gcc, tmp_path, flags):
    path = library(gcc, tmp_path / "library.so", *flags)
    samples = gcc.calls("outer", "step twice", env={"LIBRARY": "./library.so"}, cwd=tmp_path)
    samples = [sample for sample in samples if sample.frames[0].path == str(path)]
    assert outcomes(samples, "outer") == {("root", *CHAIN[i:]) for i in (1, 2, 3)}


@pytest.mark.parametrize("flags", [[], NO_TABLE, NO_TABLE + NO_BUILD_ID], ids=" ".join)
def test_the_data_of_a_replacement_on_disk_is_never_used(gcc, tmp_path, flags):
    path = library(gcc, tmp_path / "library.so", *flags)
    replacement = library(gcc, tmp_path / "new.so", "-DPADDING=88", *flags)
    original = path.read_bytes()
    env = {"LIBRARY": str(path), "REPLACEMENT": str(replacement)}
    output = gcc.run(gcc.calls_program(), "outer", "step twice", env=env)
    assert path.read_bytes() != original
    path.write_bytes(original)  # for the names
    samples = in_leaf(parse(output), "inner")
    if flags:
        assert {frame.function_offset for s in samples for frame in s.frames[:2]} == {2**32 - 1}
    else:
        assert outcomes(samples, "outer") == {CHAIN}


def test_modules_are_described_as_readelf_sees_them(gcc, tmp_path):
    program = gcc.program("loading.c")
    first = library(gcc, tmp_path / "first.so", "-fuse-ld=lld")
    second = library(gcc, tmp_path / "second.so", *NO_BUILD_ID)
    inode = second.stat().st_ino
    expected = []
    for path in (program, first, second):
        text = run(tool("readelf"), "-lnW", path).stdout
        offset, address = re.search(r"LOAD +0x(\w+) 0x(\w+) .* R E", text).groups()
        build_id = "".join(re.findall(r"Build ID: (\w+)", text))
        expected.append([str(path), int(address, 16), int(offset, 16), f"-{build_id}"])

    output = gcc.run(program, "describe", "./first.so", second, cwd=tmp_path)
    *files, vdso = [line.split() for line in output.splitlines()]
    assert [[f[0], int(f[2], 16), int(f[3], 16), f[5]] for f in files] == expected
    assert int(files[2][1]) == inode
    assert vdso[0] == "[vdso]"
    assert int(vdso[4]) > 2048


def test_a_reload_gets_a_new_id_and_old_descriptions_are_capped(sanitized, twins):
    assert sanitized.run(sanitized.program("loading.c"), "reload", *twins) == ""


def test_a_library_in_anothers_place_is_not_taken_for_it(gcc, twins):
    output = gcc.run(gcc.program("loading.c"), "replace", *twins)
    assert output.startswith("same address")
    samples = parse(output)
    assert any(not sample.frames[0].library for sample in samples)
    assert not any("twin" in frame.library for sample in samples for frame in sample.frames)


@pytest.mark.parametrize("toolchain", ["gcc", "sanitized"], indirect=True)
def test_loading_and_unloading_under_signals_gives_only_true_stacks(toolchain, twins):
    samples = toolchain.samples(toolchain.program("loading.c"), "churn", *twins)
    stacks = outcomes(in_leaf(samples, "inner"), "churn")
    assert (*CHAIN, "churn") in stacks
    assert all(stack[1:] == (*CHAIN, "churn")[1 : len(stack)] for stack in stacks)
