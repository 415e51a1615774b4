"""A short, seeded libFuzzer run under ASan and UBSan. UNWIND_FUZZ_RUNS makes it longer."""

import os
import re
import struct

from support import run, tool

# Small enough that code and unwind data both lie in the target's first 4 KB.
COMPACT = ["-shared", "-nostdlib", "-Wl,-z,noseparate-code,-z,max-page-size=16,--build-id=none"]


def seeds(path):
    """The library's unwind sections, each after the `struct layout` that the target expects."""
    text = run(tool("readelf"), "-SsW", path).stdout
    sections = {
        name: [int(number, 16) for number in numbers]
        for name, *numbers in re.findall(r"\] (\S+) +\w+ +(\w{16}) (\w+) (\w+)", text)
    }
    functions = re.findall(r"(\w{16}) +(\d+) FUNC", text)
    pcs = sorted({int(start, 16) + int(size) // 2 for start, size in functions})
    image = path.read_bytes()
    for kind, name in enumerate([".eh_frame_hdr", ".eh_frame", ".debug_frame"]):
        if name in sections:
            address, offset, size = sections[name]
            size += sections[".eh_frame"][2] + 8 if kind == 0 else 0
            for first in range(0, len(pcs), 6):
                layout = struct.pack("8H", kind, address, *(pcs * 6)[first : first + 6])
                yield layout + image[offset : offset + size]
    # Code where the unwind data should be, for the reader of machine code.
    address, offset, size = sections[".text"]
    for first in range(0, min(size, 1200), 60):
        layout = struct.pack("8H", 1, address, *range(address + first, address + first + 60, 10))
        yield layout + image[offset : offset + min(size, 2000)]


def test_no_unwind_data_can_crash_or_hang_a_walk(gcc, sanitized, tmp_path):
    corpus = tmp_path / "corpus"
    corpus.mkdir()
    sources = [
        ["assembly_x86_64.S"],
        ["library.c", "-fexceptions"],
        ["library.c", "-g", "-fno-asynchronous-unwind-tables"],
    ]
    for number, source in enumerate(sources):
        library = gcc.compile(tmp_path / f"{number}.so", *COMPACT, *source)
        for index, seed in enumerate(seeds(library)):
            (corpus / f"{number}-{index}").write_bytes(seed)

    fuzzer = sanitized.program("fuzz.c", "-fsanitize=fuzzer", "-Wl,--wrap=modules_acquire")
    runs = os.environ.get("UNWIND_FUZZ_RUNS", "6000")
    options = ["-seed=1", f"-runs={runs}", "-max_len=4096", "-timeout=20", "-print_coverage=1"]
    report = run(fuzzer, *options, corpus, cwd=tmp_path, timeout=None).stderr
    assert f"Done {runs} runs" in report
    covered = set(re.findall(r"^COVERED_FUNC: .* (\w+) /", report, re.MULTILINE))
    assert {"cfi_run", "expression_evaluate", "rule_apply_row", "arch_read_exit"} <= covered
