"""Files as other programs and people save them, and files that are not profiles."""

import gzip
import os
import random
import struct
import sys
import threading
import tracemalloc
import zlib

import pytest
from formats import made
from formats.made import SERVICE_COUNTS, counts, encode, service
from support import go_pprof, package, run, run_python, tool

from selfprof import Error, load
from selfprof._formats import detect
from selfprof._formats.pprof import reader, schema
from selfprof._support.errors import FormatError

ZSTD = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"
FOLDED = "main;naïve parse 7\nmain;pack 3\n"


@pytest.fixture
def read(tmp_path):
    def read(content):
        (tmp_path / "file").write_bytes(content)
        return load(tmp_path / "file")

    return read


@pytest.fixture
def plain():
    return gzip.decompress(encode(service()._data, ".pb.gz"))


def test_pprof_is_read_plain_or_in_several_gzip_members(read, plain):
    assert counts(read(plain)) == SERVICE_COUNTS
    assert counts(read(gzip.compress(plain[:50]) + gzip.compress(plain[50:]))) == SERVICE_COUNTS


def test_zstd_is_read(tmp_path, read, plain):
    package(ZSTD)
    (tmp_path / "x.pb").write_bytes(plain)
    run(tool("zstd"), "-q", tmp_path / "x.pb")
    assert counts(load(tmp_path / "x.pb.zst")) == SERVICE_COUNTS
    with pytest.raises(FormatError, match="cut short"):
        read((tmp_path / "x.pb.zst").read_bytes()[:-5])


def test_without_zstd_the_error_says_what_to_install(read, monkeypatch):
    monkeypatch.setitem(sys.modules, ZSTD.partition(".")[0], None)
    with pytest.raises(
        FormatError, match=r"(pip install backports\.zstd, or|installed:) decompress"
    ):
        read(b"\x28\xb5\x2f\xfd\0\0\0")


def test_a_pipe_is_read(tmp_path, plain):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_bytes, args=[plain], daemon=True).start()
    assert counts(load(pipe)) == SERVICE_COUNTS


def test_locations_without_symbols_are_named_by_their_offset(read):
    message = schema.Profile(string_table=[b"", b"samples", b"count", b"/lib/\xff.so"])
    message.sample_type.add(type=1, unit=2)
    message.mapping.add(id=1, memory_start=0x1000, memory_limit=0x2000, filename=3)
    message.location.add(id=9, mapping_id=1, address=0x1010)
    message.location.add(id=4, address=0x5000)
    message.sample.add(location_id=[9, 4], value=[2])
    message.sample.add(value=[1])
    assert counts(read(message.SerializeToString())) == {"0x5000;\\xff.so+0x10": 2, "[no stack]": 1}


@pytest.mark.parametrize(
    "content",
    [
        FOLDED.encode(),
        FOLDED.rstrip().encode(),
        FOLDED.replace("\n", "\r\n").encode("utf-8-sig"),
        FOLDED.replace("\n", "\r").encode(),
        FOLDED.replace("\n", "  \n\n").encode(),
        FOLDED.replace(" 7", "\t7.0").encode(),
        FOLDED.encode("utf-16"),
        FOLDED.encode("utf-16-be"),
        FOLDED.encode("utf-32"),
        f"# made by hand\n{FOLDED}\x1a".encode(),
        "\ufeffmain;naïve parse 7\nmain;pack 1\n\ufeffmain;pack 2\n".encode(),
        gzip.compress(FOLDED.encode(), mtime=0),
    ],
    ids=range(12),
)
def test_folded_stacks_are_read_as_people_save_them(read, content):
    assert counts(read(content)) == {"main;naïve parse": 7, "main;pack": 3}


@pytest.mark.parametrize("count", ["", "1,234", "1.234", "-3", "1e3", "9" * 30])
def test_a_doubtful_count_is_refused_with_its_line(read, count):
    with pytest.raises(FormatError, match="line 3 should end in a space and a whole number"):
        read(f"{FOLDED}main;more {count}\n".encode())


def test_differential_folded_stacks_get_a_notice(read):
    assert "two numbers" in read(b"main;a 10 20\nmain;b 5 0\n").notices[0]
    assert read(b"main;Thread 1 20\nmain;b 5\n").notices == ()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"\n\n", "no stacks"),
        (b'{"profiles": []}', "not a pprof profile"),
        (b"<!DOCTYPE html>\n<title>Error 404", "not a pprof profile"),
        (b"\x89PNG\r\n\x1a\n" + bytes(100), "not a pprof profile"),
        (b"\x7fELF\2\1\1" + bytes(100), "not a pprof profile"),
        (b"\x1f\x8b\x08" + b"junk" * 10, "damaged|cut short"),
        (gzip.compress(made.spooled(made.run_of())), "without compression"),
    ],
    ids=range(8),
)
def test_a_foreign_file_is_refused_by_name(tmp_path, read, content, message):
    with pytest.raises(FormatError, match=message) as caught:
        read(content)
    assert str(tmp_path / "file") in str(caught.value)


def test_a_cprofile_file_is_named(tmp_path):
    run_python(tmp_path, "import cProfile; cProfile.run('sum(range(9))', 'out.prof')")
    with pytest.raises(FormatError, match=r"cProfile .*flameprof"):
        load(tmp_path / "out.prof")


MAPS = b"00400000-00500000 r-xp 00000000 00:00 0 /nowhere/app\n"


@pytest.mark.parametrize(
    "content",
    [
        *(
            struct.pack(f"{order}11{word}", 0, 3, 0, 10_000, 0, 5, 1, 0x401000, 0, 1, 0) + MAPS
            for order in "<>"
            for word in "IQ"
        ),
        b"heap profile: 1: 64 [1: 64] @ heapprofile\n1: 64 [1: 64] @ 0x401000\n",
        b"goroutine profile: total 1\n1 @ 0x401000\n",
        b"--- mutex:\ncycles/second=1000\nsampling period=1\n90 1 @ 0x401000\n",
    ],
    ids=range(7),
)
def test_an_older_pprof_file_is_named_with_a_command_that_converts_it(tmp_path, read, content):
    with pytest.raises(FormatError, match=r"pprof's older .*`go tool pprof -proto -output new"):
        read(content)
    go_pprof("-proto", "-output", "new.pb.gz", "file", cwd=tmp_path)
    assert len(list(load(tmp_path / "new.pb.gz").samples())) == 1


def austin(mode, *values):
    """As Austin 3.7 writes it."""
    stack = "P7;T0:7;/srv/app.py:<module>:9;/usr/lib/python3.11/json/__init__.py:dumps:231"
    lines = [f"{stack} {value}" for value in values]
    head = f"# austin: 3.7.0\n# interval: 1000\n# mode: {mode}\n"
    return "\n".join([head, *lines, "", "# duration: 5000\n"]).encode()


@pytest.mark.parametrize(
    ("content", "cpu_us", "wall_us"),
    [
        (austin("wall", 1200, 1300), 0, 2500),
        (austin("cpu", 1200, 1300), 2500, 0),
        (austin("full", "1200,0,-64", "1300,1,0"), 1200, 2500),
        (austin("memory", 4096), 0, 0),
    ],
    ids=range(4),
)
def test_austins_microseconds_are_time(read, content, cpu_us, wall_us):
    found = read(content)
    assert (found.cpu_ns, found.wall_ns) == (cpu_us * 1000, wall_us * 1000)
    assert found.duration_ns == 5_000_000
    sample = next(found.samples())
    assert [(it.name, it.line) for it in sample.frames] == [
        ("json.dumps", 231),
        ("app.<module>", 9),
    ]
    assert sample.labels == {"pid": 7, "thread": "0:7"}


@pytest.mark.parametrize(
    ("content", "message"),
    [(austin("wall", "1.5"), "line 5 is not a sample"), (b"MOJ\3\1austin\0", "mojo2austin")],
)
def test_what_else_austin_writes_is_refused(read, content, message):
    with pytest.raises(FormatError, match=message):
        read(content)


def test_pprof_cut_at_any_byte_is_refused(read, plain):
    for whole in (plain, gzip.compress(plain)):
        for size in range(len(whole)):
            with pytest.raises(FormatError):
                read(whole[:size])


def test_damaged_pprof_is_refused_or_usable(read, plain):
    rng, refused = random.Random(1), 0
    for _ in range(600):
        content = bytearray(plain)
        for _ in range(rng.randint(1, 3)):
            content[rng.randrange(len(content))] = rng.choice(
                [0, 1, 0x80, 0xFF, rng.randrange(256)]
            )
        try:
            data = read(content)._data
        except FormatError:
            refused += 1
            continue
        for suffix in (".pb.gz", ".folded", ".speedscope.json", ".firefox.json"):
            encode(data, suffix)
    assert 100 < refused < 600


@pytest.mark.parametrize("kind", ["gzip", "zstd"])
def test_a_bomb_is_refused_without_being_held_in_memory(read, kind):
    compress = zlib.compress if kind == "gzip" else package(ZSTD).compress
    member = compress(bytes(8 << 20), **({"wbits": 31} if kind == "gzip" else {}))
    tracemalloc.start()
    try:
        with pytest.raises(FormatError, match=r"too large: its .* bytes expand to over"):
            read(member * 128)
        assert tracemalloc.get_traced_memory()[1] < 16 << 20
    finally:
        tracemalloc.stop()


def test_size_and_entries_are_limited(read, plain, monkeypatch):
    monkeypatch.setattr(reader, "MAX_ENTRIES", 1000)
    with pytest.raises(FormatError, match="over 1,000 samples"):
        read(plain + b"\x12\0" * 1000)
    monkeypatch.setattr(detect, "MAX_BYTES", 1 << 20)
    with pytest.raises(FormatError, match="too large: it is over 1 MiB"):
        read(b"a 1\n" * 300_000)


def test_a_missing_file_is_an_error_of_ours(tmp_path):
    with pytest.raises(Error, match=r"cannot read .*nowhere.pb.gz: No such file"):
        load(tmp_path / "nowhere.pb.gz")
