"""Profiles of several processes."""

import pytest
from reports.profiles import MS, START_NS, profile, rows_under
from support import go_pprof

from selfprof import load
from selfprof._model.markers import EDGES_NOTICE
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


def test_several_processes_get_a_table_with_what_could_not_be_sampled(cli):
    data = profile(
        ("app.main", 100, {"pid": 7, "command": "app.py"}),
        ("app.work", 400, {"pid": 8, "command": "worker"}),
        ("app.rest", 200, {"pid": 8, "command": "worker"}),
        ("app.work", 50, {"pid": 9}),
        ("[other processes]", 250),
    )
    out = cli("report", "a.pb.gz", a=data).out
    assert rows_under(out, "Process") == [
        "600 ms 60.0% 8 worker",
        "250 ms 25.0% [other processes]",
        "100 ms 10.0% 7 app.py",
        "50.0 ms 5.0% 9",
    ]
    assert "CPU: Python 75.0% · native 0.0% · [other processes] 25.0%" in out
    assert rows_under(cli("report", "a.pb.gz", "-n2").out, "Process")[2] == "150 ms 15.0% … 2 more"
    assert not rows_under(cli("report", "a.pb.gz", "--label=pid=8").out, "Process")


EXECUTOR = "threading.Thread._bootstrap;concurrent.futures.thread._worker;app.job"


@pytest.mark.parametrize(
    ("row", "words"),
    [
        (("start;crunch", 800), "(80.0%) of the CPU time is in pool threads, apart from"),
        ((EXECUTOR, 800), "Record with the option pools"),
        (("[no Python frames]", 800), "Record with the option pools"),
        (("start;crunch", 10), None),
        ((EXECUTOR, 800, {"endpoint": "GET /"}), None),
        (("app.main;[pool];start;crunch", 800), None),
        (("[unsampled]", 800), None),
    ],
)
def test_much_time_in_pool_threads_without_a_caller_names_the_option(cli, row, words):
    out = cli("report", "a.pb.gz", a=profile(("app.main", 200), row)).out
    assert words in out if words else "pools" not in out


def test_a_trifle_of_other_processes_makes_no_table(cli):
    data = profile(("app.main", 2000, {"pid": 1}), ("[other processes]", 1))
    assert "PID" not in cli("report", "a.pb.gz", a=data).out


def test_a_short_record_has_one_note_about_its_edges_and_a_long_wait_has_none(cli):
    rows = ("app.main", 50), ("[unsampled]", 50), ("[selfprof]", 80)
    short = profile(*rows, notices=(EDGES_NOTICE,))
    assert cli("report", "a.pb.gz", a=short).out.count("Note:") == 1
    assert cli("report", "a.pb.gz", a=profile(*rows)).out.count("Note:") == 2
    waiting = profile(*rows, ("app.nap", 9000, {"state": "blocked"}), wall=True)
    assert "Note:" not in cli("report", "a.pb.gz", a=waiting).out
