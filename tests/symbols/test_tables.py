"""Which symbol an address gets, and from which file."""

import os
import random
import re
import shutil
import struct
import time

import pytest
from support import run, run_python, tool
from symbols.recordings import (
    BIAS,
    WINDOW,
    build,
    frame_at,
    functions,
    module_of,
    name_at,
    names_in,
    objcopy,
    recording_of,
    symbolize,
)

from selfprof._model.recording import Module
from selfprof._support.options import resolve
from selfprof._symbols import table
from selfprof._symbols.cache import Cache
from selfprof._symbols.symbolizer import Symbolizer


@pytest.mark.parametrize("linker", ["bfd", "gold", "lld"])
def test_first_and_last_byte_of_each_function_with_any_linker(tmp_path, linker):
    library = build(tmp_path / "libwork.so", f"-fuse-ld={linker}")
    module, extents = module_of(library), functions(library)
    assert "entry.cold" in extents
    for symbol, extent in extents.items():
        expected = symbol.removesuffix(".cold")
        assert name_at(module, extent[0]) == name_at(module, extent[-1]) == expected


def test_stripped_code_never_takes_its_neighbours_name(tmp_path):
    library = build(tmp_path / "libwork.so", "-fno-toplevel-reorder")
    extents = functions(library)
    hot = extents["hot_static"]
    assert extents["unused_export"].start < hot.start < extents["entry"].start
    objcopy("--strip-all", library)
    module = module_of(library)
    data = symbolize([[frame_at(module, it, hot.start)] for it in hot])
    assert {name for [name] in names_in(data)} == {f"libwork.so+{hot.start:#x}"}
    assert name_at(module, extents["entry"][3]) == "entry"
    assert name_at(module, extents["entry"].stop) == f"libwork.so+{extents['entry'].stop:#x}"


def test_a_symbol_without_a_size_needs_the_unwind_tables_word(built, tmp_path):
    start = functions(built)["hot_static"].start
    text = int(re.search(r"\.text +\w+ +(\w+)", run(tool("readelf"), "-SW", built).stdout)[1], 16)
    added = f"--add-symbol=by_hand=.text:{start - text},function"
    objcopy("--strip-symbol=hot_static", added, built, tmp_path / "libwork.so")
    module = module_of(tmp_path / "libwork.so")
    assert name_at(module, start + 9, start) == "by_hand"
    assert name_at(module, start + 9, start + 8) == f"libwork.so+{start + 8:#x}"


def test_the_vdso_is_named_from_its_image(tmp_path):
    with open("/proc/self/maps") as maps, open("/proc/self/mem", "rb", 0) as memory:
        extent = next(line for line in maps if "[vdso]" in line).split()[0]
        start, end = (int(it, 16) for it in extent.split("-"))
        (tmp_path / "vdso").write_bytes(os.pread(memory.fileno(), end - start, start))
    image = (tmp_path / "vdso").read_bytes()
    module = module_of(tmp_path / "vdso", image=image)._replace(path="[vdso]")
    clock = next(v for k, v in functions(tmp_path / "vdso", "-D").items() if "clock_gettime" in k)
    assert name_at(module, clock.start).removeprefix("__kernel_") == "clock_gettime"


def assert_unnamed(module, address, notice, **options):
    data = symbolize([[frame_at(module, address)]], dwarf=True, **options)
    assert names_in(data) == [[f"libwork.so+{address:#x}"]]
    assert len(data.notices) == 1 and notice in data.notices[0]
    assert data.locations[-1].mapping.build_id == module.build_id


@pytest.mark.parametrize("build_id", ["sha1", "none"])
def test_a_replaced_or_deleted_file_is_never_used(tmp_path, build_id):
    library = build(tmp_path / "libwork.so", f"-Wl,--build-id={build_id}")
    module, address = module_of(library), functions(library)["hot_static"].start
    assert name_at(module, address) == "hot_static"
    newer = build(
        tmp_path / "new.so",
        "-g",
        "-Dhot_static=impostor",
        "-Dentry=entri",
        f"-Wl,--build-id={build_id}",
    )
    newer.replace(library)
    assert_unnamed(module, address, "has changed")
    library.unlink()
    assert_unnamed(module, address, "is gone")
    os.mkfifo(library)
    assert_unnamed(module, address, "unreadable")


def test_without_a_build_id_a_file_written_since_is_not_used(tmp_path):
    library = build(tmp_path / "libwork.so", "-Wl,--build-id=none")
    window = WINDOW._replace(start_ns=time.time_ns() - 60 * 10**9, duration_ns=10**9)
    address = functions(library)["entry"].start
    assert_unnamed(module_of(library), address, "has changed", window=window)


def test_names_left_on_disk_are_not_read_from_a_replacement(built, tmp_path, monkeypatch):
    monkeypatch.setattr(table, "_MAX_KEPT_NAME_BYTES", 0)
    library = shutil.copy(built, tmp_path)
    module, extents = module_of(library), functions(library)
    symbolizer = Symbolizer(resolve({}), offline=True)

    def name(symbol):
        stacks = [[frame_at(module, extents[symbol].start)]]
        return names_in(symbolizer.symbolize(recording_of(stacks)))[0][0]

    assert name("entry") == "entry"
    (tmp_path / "new").write_bytes(built.read_bytes().replace(b"hot_static", b"hot_stolen"))
    (tmp_path / "new").replace(library)
    assert name("hot_static").startswith("libwork.so+0x")


def test_an_address_that_two_libraries_used_in_turn(built, tmp_path):
    other = build(tmp_path / "libother.so", "-Dhot_static=successor")
    address = functions(built)["hot_static"].start
    modules = module_of(built), module_of(other, generation=1)
    data = symbolize([[frame_at(it, address)] for it in modules])
    assert names_in(data) == [["hot_static"], ["successor"]]


def test_paths_and_symbols_that_are_not_utf8(built, tmp_path):
    library = tmp_path / os.fsdecode(b"lib\xff.so")
    library.write_bytes(built.read_bytes().replace(b"hot_static", b"hot_st\xfftic"))
    module = module_of(library)
    stacks = [[frame_at(module, functions(built)["hot_static"].start), frame_at(module, 3)]]
    data = symbolize(stacks, dwarf=True)
    assert names_in(data) == [["hot_st\ufffdtic", "lib\\udcff.so+0x3"]]
    library.unlink()
    assert symbolize(stacks).notices[0].encode()


def test_damaged_files_cost_names_but_never_samples(built, tmp_path):
    original, module = built.read_bytes(), module_of(built)._replace(path=str(tmp_path / "lib.so"))
    stacks = [[frame_at(module, it)] for it in functions(built)["hot_static"][::8]]
    [sections_at] = struct.unpack_from("<Q", original, 0x28)
    debug_at = original.index(b"GCC: ")
    generator, notices = random.Random(1), 0
    for _ in range(150):
        damaged = bytearray(original)
        area = generator.choice(
            [(0, 64), (sections_at, len(original)), *[(debug_at, sections_at)] * 3]
        )
        for _ in range(generator.choice([1, 5, 50])):
            damaged[generator.randrange(*area)] = generator.choice(
                [0, 255, generator.randrange(256)]
            )
        (tmp_path / "lib.so").write_bytes(damaged)
        data = symbolize(stacks, dwarf=True)
        assert len(data.samples) == len(stacks) and all(all(it) for it in names_in(data))
        assert not any("stopped after" in it for it in data.notices)
        notices += bool(data.notices)
    assert notices > 10


def test_no_descriptor_stays_open(built):
    before = os.listdir("/proc/self/fd")
    stacks = [[frame_at(module_of(built), functions(built)["hot_static"].start)]]
    symbolize(stacks, dwarf=True, offline=False)
    assert os.listdir("/proc/self/fd") == before


def test_without_dwarf_nothing_heavy_is_imported(built, tmp_path):
    module = Module(str(built), module_of(built).build_id, BIAS, BIAS, BIAS + 1, 0)
    program = f"""
        import sys
        before = set(sys.modules)
        from selfprof._support.options import Options
        from selfprof._model.profile import ValueType
        from selfprof._model.recording import *
        from selfprof._symbols.symbolizer import Symbolizer

        frames = [{frame_at(module, functions(built)["entry"].start)!r}]
        recording = Recording({WINDOW!r}, frames, [Row(pack_stack([0]), (), (1, 1))])
        print(Symbolizer(Options()).symbolize(recording).locations[-1].frames[0].name)
        print(*set(sys.modules) - before)
    """
    name, *imported = run_python(tmp_path, program, env={"DEBUGINFOD_URLS": "x"}).stdout.split()
    assert name == "entry"
    assert not {"elftools", "ssl", "socket", "logging", "pathlib", "tempfile"} & set(imported)


def test_a_cache_stays_within_its_cap_and_keeps_what_is_used():
    cache = Cache(100)
    cache.put("used", "kept", 10)
    for key in range(1000):
        cache.put(key, "filler", 10)
        assert cache.get("used") == "kept"
    assert len(cache._newer) + len(cache._older) <= 10
