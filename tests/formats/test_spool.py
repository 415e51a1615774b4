"""Reading a spool: whole, in slices, as a stream and while it grows."""

import gc
import json
import threading
import tracemalloc
from itertools import islice
from pathlib import Path

import pytest
from compatibility import surface
from formats import made, writing
from formats.made import MS, PERIOD, SECOND, START, counts, flat, run_of, spool_file, spooled

from selfprof import Error, load, read_samples
from selfprof._formats.spool import layout, reader, totals
from selfprof._model.recording import NamedFrame, NativeFrame, Recording, Row, pack_stack

FIXTURE = Path(__file__).with_name("version1.spool")


def test_the_committed_spool_of_version_1_is_still_read():
    """Never write the fixture again: it stands for the files that users have."""
    assert FIXTURE.read_bytes().startswith(b"\x89SPOOL\r\n\1\0\0\0")
    found = list(reader.read(FIXTURE, expect_end=True))
    assert flat(found) == flat(made.everything())
    windows = [it.window._replace(counts_requests=False) for it in made.everything()]
    assert [it.window for it in found] == windows


def test_the_committed_spool_of_version_2_is_still_read():
    """The core wrote it in wall mode, during one request."""
    profile = load(FIXTURE.with_name("version2.spool"), dwarf=False)
    assert surface.samples_of(FIXTURE.with_name("version2.spool")) == json.loads(
        FIXTURE.with_name("version2.json").read_text()
    )
    assert {it.labels["endpoint"] for it in profile.filter(focus="view").samples()} == {"GET /a"}
    assert profile.filter(labels={"user_state": "CA"}).wall_ns > 0.3e9


def test_a_spool_is_named_without_the_files_it_was_recorded_with():
    profile = load(FIXTURE)
    assert counts(profile) == {
        "app.main;app.naïve": 6,
        "app.main;app.naïve;lib\\udcffwork.so+0x1100;do_syscall_64": 2,
        "app.main;[anonymous code];jitted": 3,
        "[lost]": 4,
        "app.later": 1,
    }
    assert (profile.duration_ns, profile.wall_ns) == (3 * SECOND, 15 * SECOND + PERIOD)
    assert "a notice" in profile.notices


def test_the_readers_environment_does_not_drop_native_frames(monkeypatch):
    expected = counts(load(FIXTURE))
    monkeypatch.setenv("SELFPROF_NATIVE", "0")
    assert counts(load(FIXTURE)) == expected


def test_names_that_come_late_reach_the_rows_before_them(tmp_path):
    frames = [NativeFrame(None, 0xC000, 0, "leaf"), NamedFrame("", "kernel", 1 << 63)]
    rows = [Row(pack_stack([1, 0]), (("own", 1),), (1, PERIOD), START)]
    entries = list(writing.entries(Recording(made.window(0), frames, rows)))
    entries.insert(entries.index(layout.LABEL_SET.pack()) + 1, layout.REQUEST.pack((7,)))
    late = [
        layout.ADDRESS_NAME.pack((0xC000,), [b"jitted"]),
        layout.ADDRESS_NAME.pack((1 << 63,), [b"schedule"]),
        layout.REQUEST_LABELS.pack((7,), [layout.pack_labels((("endpoint", "GET /"), ("own", 2)))]),
    ]
    first, last = (writing.HEADER + layout.pack_record(b"".join(it)) for it in (entries, late))
    path = tmp_path / "x.spool"
    path.write_bytes(first + b"".join(map(writing.segment, run_of(3)[1:])) + last + writing.ENDING)
    for sample in (next(read_samples(path)), next(load(path).samples())):
        assert [it.name for it in sample.frames] == ["schedule", "jitted"]
        assert sample.labels == {"endpoint": "GET /", "own": 1}


def new_stacks(seconds, each=100):
    """Every stack and label set is new, and all share a root of 200 frames."""
    frames = [made.code_frame(f"f{n}") for n in range(400)]
    for second in range(seconds):
        samples = [
            Row(
                pack_stack([200 + n, 200 + second, *range(200)]),
                (("request", second * each + n),),
                (1, PERIOD),
                time_ns=START + second * SECOND + n * MS,
            )
            for n in range(each)
        ]
        yield Recording(made.window(second), frames, samples)


def peak_bytes(work):
    gc.collect()  # empties the interpreter's free lists, so that every run has to fill them
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_reading_takes_no_more_memory_for_a_longer_spool(tmp_path):
    peaks = []
    for seconds in (5, 15):
        path = spool_file(tmp_path, new_stacks(seconds))
        peaks.append(peak_bytes(lambda it=path: sum(1 for _ in reader.read(it))))
    assert peaks[1] < 1.25 * peaks[0]


@pytest.mark.parametrize(
    ("options", "tenths"),
    [
        ({}, range(30)),
        ({"since": 0.5, "until": 1.5}, range(5, 15)),
        ({"since": -0.5}, range(25, 30)),
        ({"until": -2}, range(10)),
        ({"since": 7}, []),
        ({"thread": "worker"}, range(1, 30, 2)),
        ({"thread": ["worker", "MainThread"], "until": 0.3}, range(3)),
        ({"labels": {"tenant": "acme"}, "since": 2}, range(20, 30, 2)),
    ],
)
def test_slices_by_time_thread_and_label(tmp_path, options, tenths):
    path = spool_file(tmp_path, run_of(3))
    streamed = list(read_samples(path, **options))
    assert [it.time_ns for it in streamed] == [START + n * 100 * MS for n in tenths]
    assert [it.frames[0].name for it in streamed] == [f"app.{'fg'[n % 2]}" for n in tenths]
    assert list(load(path, **options).samples()) == streamed


def test_a_slice_has_its_own_duration_and_an_empty_one_a_notice(tmp_path):
    path = spool_file(tmp_path, run_of(3))
    assert load(path, since=0.5, until=2).duration_ns == 1500 * MS
    assert load(path, since=7).notices == ("the spool has no samples in the chosen time range",)


def test_only_a_spool_can_be_sliced_by_time_or_streamed(tmp_path):
    made.service().write(tmp_path / "x.pb.gz")
    with pytest.raises(Error, match="only a spool can be sliced"):
        load(tmp_path / "x.pb.gz", since=1)
    with pytest.raises(Error, match="not a spool"):
        list(read_samples(tmp_path / "x.pb.gz"))


def test_a_long_spool_gets_coarser_times_and_keeps_its_totals(tmp_path, monkeypatch):
    monkeypatch.setattr(totals, "MAX_TIMED_SAMPLES", 300)
    profile = load(spool_file(tmp_path, run_of(300)))
    assert counts(profile) == {"app.main;app.f": 1500, "app.main;app.g": 1500}
    assert 20 < len(list(profile.samples())) <= 300
    assert "sample times are rounded" in profile.notices[0]


def test_spools_joined_end_to_end_are_one_spool(tmp_path):
    other = [it._replace(window=it.window._replace(pid=42)) for it in run_of(1)]
    (tmp_path / "x.spool").write_bytes(spooled(run_of(2)) + spooled(other))
    profile = load(tmp_path / "x.spool")
    assert (profile.cpu_ns, profile.notices) == (30 * PERIOD, ())


def test_following_waits_for_half_a_record_and_stops_at_the_end(tmp_path):
    path = tmp_path / "x.spool"
    first, second = map(writing.segment, run_of(2))
    with path.open("wb", buffering=0) as file:
        file.write(first + second[:20])
        samples = read_samples(path, follow=True)
        assert len(list(islice(samples, 10))) == 10
        rest = threading.Timer(0.25, file.write, [second[20:] + writing.ENDING])
        rest.start()
        assert [it.time_ns for it in samples] == [START + n * 100 * MS for n in range(10, 20)]
        rest.join()


@pytest.mark.parametrize("in_place", [True, False])
def test_following_goes_on_with_the_next_run_of_the_program(tmp_path, in_place):
    path = spool_file(tmp_path, run_of(1))
    recordings = reader.read(path, follow=True)
    assert next(recordings).window.mode == "cpu"
    if not in_place:
        path.unlink()
    spool_file(tmp_path, made.everything())
    assert [it.window for it in islice(recordings, 3)] == [it.window for it in made.everything()]
