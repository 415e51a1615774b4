"""A row of wall time covers the span that ends at its time."""

import pytest
from formats.made import MS, PERIOD, SECOND, START
from formats.writing import spooled

from selfprof import load
from selfprof._model.recording import NamedFrame, Recording, Row, Window, pack_stack, value_types_of

BLOCKED = (("state", "blocked"), ("thread", "pool"))


def waits(path, *rows, name="[no Python frames]"):
    """Of three seconds. A row is the second at which it ends, and its length."""
    window = Window(1, "app", "wall", "cpu", PERIOD, START, 3 * SECOND)
    window = window._replace(value_types=value_types_of("wall", "cpu"))
    made = [
        Row(pack_stack([0]), BLOCKED, (1, 0, round(length * SECOND)), START + round(end * SECOND))
        for end, length in rows
    ]
    path.write_bytes(spooled([Recording(window, [NamedFrame(name, "marker")], made)]))
    return path


@pytest.mark.parametrize(
    ("since", "until", "ends"), [(0.5, 1.25, 1), (1.2, 1.3, 0), (None, 0.1, 0), (0.25, 2.75, 2)]
)
def test_a_slice_has_the_part_of_each_wait_that_lies_in_it(tmp_path, since, until, ends):
    path = waits(tmp_path / "a.spool", (1, 1), (2, 1), (3, 1))
    profile = load(path, since=since, until=until)
    assert profile.duration_ns - MS < profile.wall_ns <= profile.duration_ns
    assert sum(it.count for it in profile.samples()) == ends
    assert max(it.time_ns for it in profile.samples()) < START + until * SECOND


def test_the_waits_of_threads_of_one_name_stay_apart_for_the_timeline(tmp_path):
    path = waits(tmp_path / "a.spool", *[(1, 0.2)] * 3)
    assert [it.wall_ns for it in load(path).samples()] == [200 * MS] * 3


def test_waits_without_a_stack_get_a_notice_unless_they_are_few(tmp_path):
    few = load(waits(tmp_path / "a.spool", (1, 0.1), name="[unsampled]"))
    many = load(waits(tmp_path / "b.spool", (1, 1), (2, 1), name="[unsampled]"))
    assert not few.notices and "some waits are [unsampled]" in many.notices[0]
