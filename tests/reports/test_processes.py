"""Profiles of several processes."""

import pytest
from reports.profiles import MS, START_NS, profile
from support import go_pprof

from selfprof import load
from selfprof._model.operations import merge


def during(start_ms, end_ms):
    start_ns = START_NS + start_ms * MS
    return profile(("app.main", 1000), start_ns=start_ns, duration_ns=(end_ms - start_ms) * MS)


@pytest.mark.parametrize(
    ("spans", "elapsed_ms"),
    [
        ([(0, 4000), (1000, 2000), (1500, 3000)], 4000),
        ([(3000, 5000), (0, 4000)], 5000),
        ([(0, 1000), (9000, 10_000)], 2000),
        ([(0, 1000), (9000, 10_000), (500, 1500)], 2500),
    ],
)
def test_overlaps_count_once_in_the_elapsed_time_and_durations_still_add_up(spans, elapsed_ms):
    merged = merge(during(*span) for span in spans)
    assert merged.covered_ns == elapsed_ms * MS
    assert merged.duration_ns == sum(end - start for start, end in spans) * MS


def test_profiles_without_a_start_do_not_overlap():
    assert merge([during(0, 1000)._replace(start_ns=0)] * 2).covered_ns == 2000 * MS


def test_the_elapsed_time_is_shown_and_outlasts_a_file_and_another_merge(cli):
    cli("report", "a.pb.gz", "b.pb.gz", "-o", "ab.pb.gz", a=during(0, 1000), b=during(0, 1000))
    assert "duration 1.00 s · CPU 2.00 s (200% of a core)" in cli("report", "ab.pb.gz").out
    assert (load("ab.pb.gz").duration_ns, load("ab.pb.gz").notices) == (2000 * MS, ())
    assert "duration 1.50 s" in cli("report", "ab.pb.gz", "c.pb.gz", c=during(500, 1500)).out


def test_an_elapsed_time_that_pprof_has_merged_with_more_is_not_believed(cli):
    both = merge([during(0, 1000)] * 2)
    cli("report", "ab.pb.gz", "c.pb.gz", ab=both, c=during(5000, 9000))
    go_pprof("-proto", "-output=all.pb.gz", "ab.pb.gz", "c.pb.gz")
    assert "duration 6.00 s" in cli("report", "all.pb.gz").out
