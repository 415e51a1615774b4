"""Spools that are cut, damaged, too new or made at random."""

import random
import zlib

import pytest
from formats import made, writing
from formats.made import PERIOD, START, encode, flat, run_of, spool_file, spooled
from support import TESTS, package

from selfprof import load, read_samples
from selfprof._formats.spool import layout, reader, totals
from selfprof._model.recording import Recording, Row, pack_stack
from selfprof._support.errors import FormatError


@pytest.fixture
def path(tmp_path):
    return tmp_path / "x.spool"


def test_cut_at_any_byte_it_opens_up_to_the_cut_with_a_notice(path):
    pieces = [*map(writing.segment, run_of(3)), writing.ENDING]
    whole, ends = b"".join(pieces), [len(b"".join(pieces[:n])) for n in (1, 2, 3)]
    for size in range(len(whole)):
        path.write_bytes(whole[:size])
        profile = load(path)
        assert profile.cpu_ns == 10 * PERIOD * sum(end <= size for end in ends)
        (notice,) = profile.notices
        assert "cut short" in notice
    path.write_bytes(whole)
    assert load(path).notices == ()


def test_streaming_logs_the_notice(path, caplog):
    path.write_bytes(spooled(run_of(2))[:-40])
    assert len(list(read_samples(path))) == 10
    assert "cut short" in caplog.text


def test_a_spool_that_ended_before_its_first_window_is_an_empty_profile(tmp_path):
    profile = load(spool_file(tmp_path, []))
    assert (profile.cpu_ns, profile.notices) == (0, ("the spool has no samples",))


def test_a_change_to_any_byte_is_noticed(path):
    whole = spooled(made.everything())
    for index in range(len(whole)):
        path.write_bytes(
            whole[:index] + bytes([whole[index] ^ 1 << index % 8]) + whole[index + 1 :]
        )
        with pytest.raises(FormatError, match=r"damaged|not a spool"):
            list(reader.read(path))


def test_the_error_says_how_to_recover_what_came_before(path):
    good = writing.segment(run_of(1)[0])
    path.write_bytes(good + bytes(100))
    with pytest.raises(FormatError, match=f"`head -c {len(good)}` recovers"):
        load(path)


def test_a_newer_spool_is_refused_by_version(path):
    path.write_bytes(layout.MAGIC + b"\3\0\0\0" + b"anything")
    with pytest.raises(FormatError, match=r"has version 3.* newer selfprof"):
        load(path)


def with_checksums(payload, version):
    if version == 1:
        deflate = zlib.compressobj(1, wbits=layout.RAW_DEFLATE)
        payload = deflate.compress(payload) + deflate.flush(zlib.Z_SYNC_FLUSH)
    return layout.pack_header(version) + layout.pack_record(bytes(payload))


@pytest.mark.parametrize("version", [1, 2])
def test_fuzzing_behind_the_checksums_gives_a_clear_error_or_a_usable_profile(path, version):
    record = next(layout.payloads_of((TESTS / "formats/version1.spool").read_bytes()))
    payload = zlib.decompressobj(layout.RAW_DEFLATE).decompress(record)
    if version == 2:
        late = layout.REQUEST_LABELS.pack((7,), [layout.pack_labels((("a", "b"),))])
        *entries, window = writing.entries(made.everything()[0])
        payload = b"".join([*entries, layout.REQUEST.pack((7,)), late, window])
    rng, refused = random.Random(1), 0
    for _ in range(1000):
        changed = bytearray(payload)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(changed))
            new = rng.choice([b"\0", b"\1", b"\x7f", b"\xff", rng.randbytes(1), b"\xff" * 8, b""])
            changed[at : at + max(1, len(new))] = new
        path.write_bytes(with_checksums(changed, version))
        try:
            data = load(path, since=rng.choice([None, 0.002, -1]), dwarf=False)._data
        except FormatError:
            refused += 1
            continue
        for suffix in (".folded", ".speedscope.json", ".firefox.json"):
            encode(data, suffix)
    assert 200 < refused < 900


def test_a_record_that_expands_without_end_is_refused(path, monkeypatch):
    monkeypatch.setattr(layout, "MAX_RECORD_BYTES", 1 << 20)
    path.write_bytes(with_checksums(layout.NOTICE.pack((), [bytes(2 << 20)]), 1))
    with pytest.raises(FormatError, match="too large"):
        load(path)


def test_stacks_that_multiply_a_deep_one_are_refused(path):
    def stacks(count, base, shared, frames):
        columns = [writing.column([it] * count) for it in (base, shared, len(frames) // 4)]
        return layout.STACKS.pack((count,), [*columns, b""])

    frame = layout.NAMED_FRAME.pack((0, 0), [b"[f]"])
    deep, copies = stacks(1, 0, 0, bytes(400_000)), stacks(2000, 1, 100_000, b"")
    path.write_bytes(with_checksums(frame + deep + copies, 2))
    with pytest.raises(FormatError, match="too large"):
        load(path)


def test_any_recordings_come_back_as_they_were(path):
    hypothesis, st = package("hypothesis"), package("hypothesis.strategies")
    frames = made.everything()[0].frames
    frame_lists = [frames, frames[::-1]]
    numbers = st.integers(-(1 << 63), (1 << 63) - 1)
    labels = st.dictionaries(st.text(max_size=3), st.text(max_size=3) | numbers, max_size=3)
    samples = st.builds(
        Row,
        st.lists(st.integers(0, len(frames) - 1), max_size=5).map(pack_stack),
        labels.map(lambda it: tuple(sorted(it.items()))),
        st.tuples(numbers, numbers),
        st.integers(0, 10**9).map(lambda ticks: START + ticks * layout.TIME_UNIT_NS),
    )

    def sums(found):
        added = {}
        for it in flat(found):
            known = added.get(it[:2], (0, 0))
            added[it[:2]] = tuple(a + b for a, b in zip(known, it.values, strict=True))
        return added

    @hypothesis.settings(max_examples=60, derandomize=True, database=None, deadline=None)
    @hypothesis.given(st.lists(st.tuples(st.booleans(), st.lists(samples, max_size=9)), max_size=4))
    def check(windows):
        recordings = [
            Recording(made.window(n), frame_lists[which], sorted(some, key=lambda it: it.time_ns))
            for n, (which, some) in enumerate(windows)
        ]
        path.write_bytes(spooled(recordings))
        assert flat(reader.read(path)) == flat(recordings)
        for timed in (False, True):
            assert sums(totals.add_up(reader.blocks(str(path)), timed=timed)) == sums(recordings)

    check()
