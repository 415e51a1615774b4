import re
import shutil
import sys

import pytest
from support import package, run, tool
from symbols.recordings import (
    PROGRAMS,
    build,
    frame_at,
    frames_in,
    functions,
    module_of,
    names_in,
    objcopy,
    recording_of,
    symbolize,
)

from selfprof._support.options import resolve
from selfprof._symbols import compression, source
from selfprof._symbols.dwarf import reader
from selfprof._symbols.names import readable_name
from selfprof._symbols.symbolizer import Symbolizer


def addr2line(path, addresses, program):
    """For each address, (function, file, line) innermost first."""
    output = run(tool(program), "-afie", path, input="\n".join(map(hex, addresses))).stdout
    answers = []
    for answer in re.split(r"^0x[0-9a-f]+\n", output, flags=re.MULTILINE)[1:]:
        rows = re.findall(r"(.*)\n(.*):(\d+|\?).*\n", answer)
        answers.append([(name, file, int(line.replace("?", "0"))) for name, file, line in rows])
    return answers


def comparable(frames):
    """The outermost name is left out: ours is the symbol's. Line 0 has no file in addr2line."""
    names = [readable_name(name) for name, _, _ in frames[:-1]]
    return names, [(line and file.rpartition("/")[2], line) for _, file, line in frames]


def assert_agrees(path, reference=None, *, program="llvm-addr2line", only="", **options):
    reference = reference or path
    extents = [it for name, it in functions(reference).items() if only in name]
    addresses = sorted({address for extent in extents for address in extent})
    addresses = addresses[:: 1 + len(addresses) // 600]
    module = module_of(path)
    data = symbolize([[frame_at(module, it)] for it in addresses], dwarf=True, **options)
    assert data.notices == ()
    ours = [[(it.system_name, it.filename, it.line) for it in stack] for stack in frames_in(data)]
    theirs = addr2line(reference, addresses, program)
    for address, mine, expected in zip(addresses, ours, theirs, strict=True):
        assert comparable(mine) == comparable(expected), hex(address)
    assert max(map(len, ours)) >= 3, "the fixture must have nested inlines"


@pytest.mark.parametrize(
    ("compiler", "flags"),
    [
        ("gcc", "-gdwarf-4"),
        ("gcc", "-gdwarf-5"),
        ("clang", "-gdwarf-5 -gdwarf64"),
        ("gcc", "-g -flto"),
        ("gcc", "-g -ffunction-sections -Wl,--gc-sections"),
        ("clang", "-gdwarf-4"),
        ("clang", "-gdwarf-5 -ffunction-sections -fuse-ld=lld"),
    ],
)
def test_c_agrees_with_addr2line(tmp_path, compiler, flags):
    library = build(tmp_path / "libwork.so", *flags.split(), compiler=compiler)
    assert_agrees(library)
    if flags == "-gdwarf-4":
        assert_agrees(library, program="addr2line")


@pytest.mark.parametrize(("compiler", "flag"), [("g++", "-gdwarf-4"), ("clang++", "-gdwarf-5")])
def test_cxx_agrees_with_addr2line(tmp_path, compiler, flag):
    flags = flag, "-std=c++17"
    library = build(tmp_path / "libshapes.so", *flags, source="shapes.cc", compiler=compiler)
    assert_agrees(library)


def test_rust_agrees_with_addr2line(tmp_path):
    library = tmp_path / "libtally.so"
    run(tool("rustc"), "--crate-type=cdylib", "-g", "-O", PROGRAMS / "tally.rs", "-o", library)
    assert_agrees(library, only="tally")


def test_arm_code_agrees_with_addr2line(tmp_path):
    library = build(tmp_path / "libwork.so", "-g", compiler="aarch64-linux-gnu-gcc")
    assert_agrees(library)


def stacks_in_hot_static(path, reference=None, **fields):
    module = module_of(path, **fields)
    return [[frame_at(module, it)] for it in functions(reference or path)["hot_static"]]


def test_inlined_frames_have_whole_paths_and_first_lines(built):
    deepest = max(frames_in(symbolize(stacks_in_hot_static(built), dwarf=True)), key=len)
    assert [(it.name, it.filename, it.first_line, it.library) for it in deepest] == [
        ("mix", str(PROGRAMS / "work.h"), 1, str(built)),
        ("mix_twice", str(PROGRAMS / "work.h"), 6, str(built)),
        ("hot_static", str(PROGRAMS / "work.c"), 9, str(built)),
    ]


@pytest.mark.parametrize("method", ["zlib", "zstd"])
def test_compressed_sections(built, tmp_path, method):
    if method == "zstd" and sys.version_info < (3, 14):
        package("backports.zstd")
    objcopy(f"--compress-debug-sections={method}", built, tmp_path / "libwork.so")
    assert_agrees(tmp_path / "libwork.so", built)


def test_without_zstd_the_notice_says_what_to_install(built, tmp_path, monkeypatch):
    monkeypatch.delitem(compression._DECOMPRESSORS, "zstd", raising=False)
    monkeypatch.setitem(sys.modules, "compression.zstd", None)
    monkeypatch.setitem(sys.modules, "backports.zstd", None)
    objcopy("--compress-debug-sections=zstd", built, tmp_path / "libwork.so")
    data = symbolize(stacks_in_hot_static(tmp_path / "libwork.so"), dwarf=True)
    assert names_in(data)[0] == ["hot_static"]
    assert "backports.zstd" in data.notices[0]


def test_entries_that_dwz_moved_to_a_shared_file(built, tmp_path):
    copies = [shutil.copy(built, tmp_path / name) for name in ("liba.so", "libb.so")]
    run(tool("dwz"), "-m", "common.debug", "-r", *copies, cwd=tmp_path)
    assert_agrees(copies[0], built)
    (tmp_path / "common.debug").unlink()
    data = symbolize(stacks_in_hot_static(copies[0]), dwarf=True)
    assert {stack[-1] for stack in names_in(data)} == {"hot_static"}
    assert "gnu_debugaltlink" in data.notices[0]


@pytest.fixture
def units_read(monkeypatch):
    calls, outline = [], reader.outline
    monkeypatch.setattr(reader, "outline", lambda *it: calls.append(it[1]) or outline(*it))
    return calls


def test_only_sampled_units_are_read_and_only_once(tmp_path, units_read):
    (tmp_path / "other.c").write_text("int other(int x) { return x * 3; }")
    stacks = stacks_in_hot_static(build(tmp_path / "libwork.so", "-g", tmp_path / "other.c"))
    symbolizer = Symbolizer(resolve({"dwarf": True}))
    for stack in stacks[:5]:
        assert frames_in(symbolizer.symbolize(recording_of([stack])))[0][0].line
    assert len(units_read) == 1


def test_hidden_frames_cost_no_dwarf(built, units_read):
    symbolize(stacks_in_hot_static(built), dwarf=True, hide="libwork")
    assert units_read == []


def test_when_time_is_up_names_stay_and_a_notice_says_so(built, monkeypatch):
    monkeypatch.setattr(source, "LIVE_SECONDS", 0)
    data = symbolize(stacks_in_hot_static(built), dwarf=True, offline=False)
    assert {(it.name, it.line) for stack in frames_in(data) for it in stack} == {("hot_static", 0)}
    [notice] = data.notices
    assert "libwork.so" in notice and "stopped after" in notice
