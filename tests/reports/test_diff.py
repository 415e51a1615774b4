import random
from collections import Counter
from pathlib import Path

import pytest
from reports.profiles import MS, contended, deep, hostile, profile, row_of, rows_under

from selfprof._model.profile import SAMPLES, Frame, ValueType
from selfprof._reports.alignment import Lines
from selfprof._reports.comparison import compare

FILES = ("diff", "old.pb.gz", "new.pb.gz")


def before():
    return profile(("app.main;app.parse", 1000), ("app.main;app.same", 9000))


def after():
    return profile(("app.main;app.parse", 2000), ("app.main;app.same", 8900))


def test_the_header_names_both_files(cli):
    first, second, *_ = cli(*FILES, old=before(), new=after()).out.splitlines()
    assert first.startswith("Old: old.pb.gz · app.py")
    assert second.startswith("New: new.pb.gz · app.py")


def test_the_table_marks_what_is_within_noise(cli):
    out = cli(*FILES, old=before(), new=after()).out
    assert " ".join(row_of(out, "app.parse")[:8]) == "1.00 s 2.00 s +1.00 s +100.0% app.parse"
    assert " ".join(row_of(out, "app.same")[:9]) == "9.00 s 8.90 s -100 ms -1.1% ~ app.same"


@pytest.mark.parametrize(("threshold", "status"), [("0", 1), ("9.9", 1), ("10.1%", 0)])
def test_the_threshold_is_a_share_of_the_old_total(cli, threshold, status):
    out = cli(*FILES, "--threshold", threshold, old=before(), new=after(), status=status).out
    assert ("app.parse, self: 1.00 s to 2.00 s" in out) == bool(status)


def test_noise_improvement_and_a_renamed_caller_pass_any_threshold(cli):
    new = profile(("app.start;app.parse", 500), ("app.start;app.same", 9300))
    assert "Nothing grew" in cli(*FILES, "--threshold=0", old=before(), new=new).out


def test_a_lambda_that_only_moved_is_no_regression(cli):
    old, new = (
        profile((f"app.main;app.<lambda>:{line}", 5000), ("app.main;app.<lambda>:3", 900))
        for line in (16, 18)
    )
    out = cli(*FILES, "--threshold=0", old=old, new=new).out
    assert row_of(out, "app.<lambda>")[:4] == ["5.00", "s", "5.00", "s"]
    assert row_of(out, "app.<lambda>:3")[:4] == ["900", "ms", "900", "ms"]


def test_lines_that_moved_within_a_function_are_found_by_what_they_call():
    def at(line):
        return Frame("app.<module>", "python", "/srv/app.py", line, 1)

    def side(read, sort, plain):
        rows = ([at(read), "lib.read"], 100), ([at(sort), "lib.sort"], 100), ([at(plain)], 100)
        return profile(*rows)

    lines = Lines(side(5, 6, 7), side(5, 9, 10), 30 * MS)
    assert [lines.place(at(it))[1] for it in (2, 5, 6, 7)] == [2, 5, 9, 10]


def test_growth_spread_over_many_callees_fails_the_threshold(cli):
    old, new = (
        profile(("app.other", other), *((f"app.view;lib.f{n}", each) for n in range(50)))
        for other, each in ((5000, 20), (4000, 40))
    )
    assert "app.view, total" in cli(*FILES, "--threshold=5", old=old, new=new, status=1).out


def test_normalizing_compares_shares(cli):
    longer = profile(("app.main;app.parse", 3000), ("app.main;app.same", 27_000))
    cli(*FILES, "--threshold=1", old=before(), new=longer, status=1)
    assert "multiplied by 3" in cli(*FILES, "--threshold=1", "--normalize").out


def test_normalizing_small_counts_keeps_the_total():
    old, new = (profile(*((f"app.f{n}", 10) for n in range(size))) for size in (100, 140))
    counts = [
        it._replace(value_types=(SAMPLES,), samples=[s._replace(values=(1,)) for s in it.samples])
        for it in (old, new)
    ]
    assert compare(*counts, normalize=True).old.total == 140


@pytest.mark.parametrize("periods_ms", [(10, 10), (10, 1), (1, 10)])
def test_chance_is_rarely_taken_for_a_change(periods_ms):
    """Two draws from one program, also at unequal rates. Three sigmas leave 0.27%: 2.7 of these."""
    chance, names = random.Random(1), [f"app.f{number}" for number in range(1000)]

    def draw(period_ms):
        counts = Counter(chance.choices(names, k=100_000 // period_ms))
        return profile(
            *((name, n * period_ms) for name, n in counts.items()), period=period_ms * MS
        )

    sides = map(draw, periods_ms)
    assert sum(it.own.is_real for it in compare(*sides).by_function()) <= 10


def test_noise_follows_the_samples_taken_and_not_the_rate_asked_for():
    old, new = (profile(("app.main", ms))._replace(period=MS // 10) for ms in (100, 150))
    assert not compare(old, new).overall().is_real


def test_wall_compares_with_cpu_by_cpu_time_and_with_wall_without_parked_threads(cli):
    assert "Total cpu: 10.00 s to 4.00 s" in cli(*FILES, old=before(), new=contended()).out
    assert "Total wall: 10.00 s to 10.00 s" in cli(*FILES, old=contended()).out
    assert "Total wall: 100.00 s to 100.00 s" in cli(*FILES, "--parked").out


def test_unlike_profiles_are_refused(cli):
    faults = before()._replace(value_types=(SAMPLES, ValueType("page-faults", "count")))
    assert "cannot compare" in cli(*FILES, old=before(), new=faults, status=2).err


def test_an_empty_profile_cannot_pass_the_threshold(cli):
    result = cli(*FILES, "--threshold=5", old=before(), new=profile(), status=2)
    assert "new.pb.gz has no samples" in result.err


@pytest.mark.parametrize("threshold", ["nan", "-1", "inf", "much"])
def test_a_bad_threshold_is_refused(cli, threshold):
    assert "--threshold: expected 0 to" in cli(*FILES, f"--threshold={threshold}", status=2).err


@pytest.mark.parametrize("suffix", [".txt", ".svg", ".html"])
def test_the_file_is_written_even_over_the_threshold_and_5000_frames_deep(cli, suffix):
    cli(*FILES, "--threshold=5", "-o", f"d{suffix}", old=deep(), new=deep(2000), status=1)
    assert "app.leaf" in Path(f"d{suffix}").read_text()


def test_names_cannot_steer_the_terminal(cli):
    old = profile(("app.main", 10), wall=True)
    out = cli(*FILES, "--threshold=0", old=old, new=hostile(), status=1).out
    assert all(line.isprintable() for line in out.split("\n"))
    assert r"\x1b[2J" in out


def test_the_users_line_is_named_and_the_framework_above_it_is_not(cli):
    def release(line, copy_ms):
        view = Frame("app.view", "python", "/srv/app.py", line, line - 1)
        return profile(
            (["lib.serve", view, "lib.copy", "lib.inner"], copy_ms), ("lib.serve;app.same", 1000)
        )

    out = cli(*FILES, "--threshold=10", old=release(5, 100), new=release(8, 900), status=1).out
    assert rows_under(out, "Your lines") == [
        "100 ms 900 ms +800 ms +800.0% app.py:8 app.view · mostly in lib.copy"
    ]
    assert "lib.copy, total" in out
    assert "lib.serve" not in out


def test_small_changes_that_add_up_only_in_a_framework_fail_the_threshold(cli):
    old = profile(*((f"lib.serve;app.f{it}", 1000) for it in range(4)), ("app.other", 4000))
    new = profile(*((f"lib.serve;app.f{it}", 1500) for it in range(4)), ("app.other", 2000))
    assert "lib.serve, total" in cli(*FILES, "--threshold=10", old=old, new=new, status=1).out
