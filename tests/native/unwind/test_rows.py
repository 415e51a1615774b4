"""The CFI interpreter against an independent one, and the cache of its results."""

import re
import sys
from pathlib import Path

import pytest
from support import package, run, tool

X86_64 = ["rax", "rdx", "rcx", "rbx", "rsi", "rdi", "rbp", "rsp", *(f"r{n}" for n in range(8, 16))]
NUMBERS = {
    **{name: number for number, name in enumerate([*X86_64, "rip"])},
    **{f"x{number}": number for number in range(31)},
    "sp": 31,
}


def notation(header, cells, return_column):
    register, sign, offset = re.fullmatch(r"(\w+)([+-]?)(\d*)", cells[0]).groups()
    numbers = [return_column if name == "ra" else NUMBERS.get(name) for name in header]
    columns = zip(numbers, cells[1:], strict=True)
    saved = sorted((n, cell) for n, cell in columns if n is not None and cell != "u")
    cfa = f"{NUMBERS.get(register, register)}{sign}{offset}"
    return " ".join([cfa, *(f"{number}={cell}" for number, cell in saved)])


def readelf_rows(path):
    """Each row's start, end and contents."""
    options = ["--debug-dump=frames-interp", "--debug-dump=no-follow-links"]
    text = run(tool("readelf"), *options, path).stdout
    text = re.sub(r" \(\w+\)", "", text.split("Contents of the .eh_frame section:")[1])
    cies, known = {}, {}
    for entry in text.split("Contents of the")[0].strip().split("\n\n"):
        title, *table = entry.split("\n")
        if " CIE" in title:
            cies[title[:8]] = int(title.split("ra=")[1]), table
        elif match := re.search(r"FDE cie=(\w+) pc=(\w+)\.\.(\w+)", title):
            return_column, initial = cies[match[1]]
            header, *lines = table or [initial[0], match[2] + initial[-1][16:]]
            starts = [min(int(line[:16], 16), int(match[3], 16)) for line in lines]
            ends = [*starts[1:], int(match[3], 16)]
            for start, end, line in zip(starts, ends, lines, strict=True):
                key = header, line[16:], return_column
                if key not in known:
                    known[key] = notation(header.split()[2:], line.split()[1:], return_column)
                if start < end:
                    yield start, end, known[key]


def check_every_row(toolchain, path, *command):
    rows = list(readelf_rows(path))
    assert len(rows) > 10_000
    addresses = "\n".join(f"{(start, end - 1)[i % 2]:x}" for i, (start, end, _) in enumerate(rows))
    found = [line.split(" ", 1) for line in toolchain.run(*command, input=addresses).splitlines()]
    wrong = [
        (ours, theirs)
        for (_, ours), (start, end, row) in zip(found, rows, strict=True)
        if ours != (theirs := f"{start:x} {end:x} {row}")
    ]
    assert wrong[:5] == []
    ordinary = re.compile(r"\w+ \w+ \d+\+\d+( \d+=c-\d+)* (16|30)=c-\d+")
    assert [row for kind, row in found if kind == "slow" and ordinary.fullmatch(row)] == []


def mapped(pattern):
    return re.search(rf"/\S*{pattern}\S*", Path("/proc/self/maps").read_text())


@pytest.mark.parametrize("name", ["libc", "python", "numpy"])
def test_every_row_agrees_with_readelf(gcc, name):
    package("numpy")
    pattern = {"libc": r"/libc[.-]", "python": "/libpython3", "numpy": "/_multiarray_umath"}[name]
    path = Path(match[0] if (match := mapped(pattern)) else sys.executable).resolve()
    script = "import ctypes, numpy, sys; ctypes.CDLL(sys.argv[1]).print_rows(sys.argv[2].encode())"
    library = gcc.program("rows.c", "-shared")
    check_every_row(gcc, path, sys.executable, "-c", script, library, path.name.split(".so")[0])


def test_every_row_of_aarch64_libc_agrees_with_readelf(aarch64):
    check_every_row(aarch64, aarch64.libc, aarch64.program("rows.c"), "libc.so")


def test_the_cache_never_gives_half_of_a_rule(gcc):
    hits = int(gcc.run(gcc.program("cache.c")))
    assert hits > 100_000
