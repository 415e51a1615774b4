"""Memory in the terminal, in a comparison and in the page."""

import re

import pytest
from heaps import run_heap_program
from reports.pages import table
from support import shared_library

import selfprof
from selfprof._model.profile import (
    CPU,
    MEMORY_TYPES,
    SAMPLES,
    Frame,
    IndexedSample,
    Location,
    ProcessMemory,
    ProfileData,
    Reading,
)
from selfprof._reports import html

MIB = 1 << 20

PROGRAM = """
class Session:
    __slots__ = list("abcdefghijklmnopqrstuvwxyz")

def remember():
    return [Session() for _ in range(60_000)]

def load_once():
    return bytes(40 << 20)

def replace_cache():
    return [bytes(4000) for _ in range(5000)]

def passing():
    bytes(300 << 20)

with selfprof.profile("profiles/", memory=True, interval=0.4):
    with selfprof.profile("run.spool", memory=True):
        table, sessions = load_once(), []
        for step in range(12):
            sessions.append(remember())
            cache = replace_cache()
            if step == 2:
                passing()
            time.sleep(0.2)
"""


@pytest.fixture(scope="module")
def recorded(tmp_path_factory):
    directory = tmp_path_factory.mktemp("recorded")
    run_heap_program(directory, PROGRAM)
    return directory


def section(report, heading):
    (found,) = (it for it in report.split("\n\n") if heading in it.splitlines()[0])
    return [" ".join(line.split()) for line in found.splitlines()[1:]]


@pytest.mark.parametrize("name", ["profiles", "run.spool"])
def test_the_report_has_the_lines_their_types_and_only_the_one_that_grows(cli, recorded, name):
    report = cli("report", recorded / name).out
    rows = "\n".join(section(report, "Memory, by the line"))
    assert re.search(r"^0 300 MiB 300 MiB main.py:\d+ bytes\(300 << 20\)", rows, re.M)
    assert re.search(r"^40.0 MiB 40.0 MiB 40.0 MiB main.py:\d+ return bytes\(40", rows, re.M)
    assert re.search(r"return \[Session\(\) .* Session (8\d|9\d|100)%", rows)
    (growing,) = section(report, "keeps growing")
    assert "return [Session()" in growing
    assert "keeps growing" not in cli("report", recorded / name, "--ignore=remember").out


def made(resident=100 * MIB, allocators=(), pid=1, **functions):
    """Each function has its live bytes, and the bytes of one of its samples."""
    locations = [Location((Frame(it, "python", f"/{it}.py", 1),)) for it in functions]
    samples = [
        IndexedSample(
            (number,),
            (*[("bytes_per_sample", each)] * bool(each), ("pid", pid)),
            (0, size // 64, size, size // 64, size, size, 0),
        )
        for number, (size, each) in enumerate(functions.values())
    ]
    live = sum(size for size, _ in functions.values())
    readings = (
        Reading(1, 15 * MIB, 5 * MIB, 15 * MIB, 0, 0),
        Reading(10**9, resident, 5 * MIB, resident, live, live),
    )
    process = ProcessMemory(pid, pid, 10 * MIB, allocators, readings)
    return ProfileData((SAMPLES, *MEMORY_TYPES, CPU), locations, samples, memory=(process,))


def test_resident_memory_is_accounted_for_and_a_likely_cause_is_named(cli):
    explained = cli("report", "it.pb.gz", it=made(held=(80 * MIB, 0))).out
    assert section(explained, "Resident memory")[-1] == "5.00 MiB 5.00 MiB not explained"
    assert "Note" not in explained
    unknown = cli("report", "it.pb.gz", it=made(held=(20 * MIB, 0))).out
    assert "65.0 MiB (65.0%) of resident memory at the peak is not explained" in unknown
    assert "likely" not in unknown
    arrow = cli("report", "it.pb.gz", it=made(allocators=("pyarrow",), held=(20 * MIB, 0))).out
    assert "likely cause is the allocator that comes with pyarrow" in arrow
    assert "ARROW_DEFAULT_MEMORY_POOL=system" in arrow
    untouched = cli("report", "it.pb.gz", it=made(held=(500 * MIB, 0))).out
    assert section(untouched, "Resident memory")[-1].startswith("-415 MiB -415 MiB counted above")


def test_a_library_with_its_own_allocator_is_noticed_when_it_is_loaded(cli, tmp_path):
    (tmp_path / "stand_in.c").write_text("void nothing(void) {}")
    shared_library(tmp_path / "libarrow.so.1", tmp_path / "stand_in.c")
    source = """
    import mmap
    selfprof.start("memory.pb.gz", memory=True)
    ctypes.CDLL("./libarrow.so.1")
    pool = mmap.mmap(-1, 200 << 20, mmap.MAP_PRIVATE)
    for offset in range(0, len(pool), 4096):
        pool[offset] = 1
    selfprof.stop()
    """
    run_heap_program(tmp_path, source)
    assert "comes with pyarrow" in cli("report", "memory.pb.gz").out


def test_every_report_has_the_peak_of_resident_memory(cli, show):
    def plain(**options):
        data = made(**options)
        return data._replace(value_types=(SAMPLES, CPU), samples=[])

    report = cli("report", "a.pb.gz", a=plain()).out
    assert "peak resident 100 MiB\n" in report
    assert "Resident memory" not in report
    both = cli("report", "a.pb.gz", "b.pb.gz", b=plain(resident=200 * MIB, pid=2)).out
    assert "peak resident 200 MiB (the largest of 2 processes)" in both
    page = show(plain())
    assert "peak resident 100 MiB" in page.inner_text("#facts")
    assert page.is_hidden("#memory")


@pytest.mark.parametrize("sample_type", ["inuse_space", "inuse_objects"])
def test_a_change_is_judged_by_the_weight_of_its_own_samples(cli, sample_type):
    weights = {"exact": 0, "fine": MIB // 2, "coarse": 16 * MIB}
    old, new = (
        made(**{name: (size * MIB, each) for name, each in weights.items()}) for size in (128, 192)
    )
    words = ("diff", "old.pb.gz", "new.pb.gz", f"--sample-type={sample_type}", "--threshold=1")
    report = cli(*words, old=old, new=new, status=1).out
    is_noise = {row.split()[-2]: "~" in row for row in section(report, "Old self")}
    assert is_noise == {"exact": False, "fine": False, "coarse": True}


def test_the_page_shows_memory_over_time_and_leads_to_a_lines_stacks(show, recorded):
    page = show(html.encode(selfprof.load(recorded / "run.spool")._data))
    assert "grows by" in page.inner_text("#memory-lines tbody tr >> nth=0")
    assert page.locator("#memory-lines tr", has_text="grows by").count() == 1
    assert table(page, "#resident")[0].endswith("in all")
    width, shown = page.locator("#memory-canvas").bounding_box()["width"], []
    for share in 0.5, 0.99:
        page.hover("#memory-canvas", position={"x": share * width, "y": 50})
        shown.append(float(re.search(r"([\d.]+) MiB live$", page.inner_text("#tooltip"))[1]))
    assert 40 < shown[0] < shown[1]
    page.click("#memory-lines tr:has-text('passing')")
    assert page.inner_text("#shown").startswith("Showing peak_space")
    assert "300 MiB" in next(it for it in table(page) if "__main__.passing" in it)
    assert page.get_by_label("bytes_per_sample").count() == 0


def test_more_live_than_resident_memory_has_no_row_of_nothing_unexplained(cli):
    out = cli("report", "it.pb.gz", it=made(held=(95 * MIB, 0))).out
    assert section(out, "Resident memory")[-1].startswith("-10.0 MiB -10.0 MiB counted above")
    assert "not explained" not in out
