"""Counts of requests: through files, merges and filters, and in reports and comparisons."""

import random
from pathlib import Path

import pytest
from reports.pages import table
from reports.profiles import MS, START_NS, profile, rows_under
from support import ROOT, go_pprof

import selfprof
from selfprof._analysis.profile import Profile
from selfprof._formats.pprof import requests as comments
from selfprof._model import operations
from selfprof._model.profile import RequestCount
from selfprof._reports.comparison import compare
from selfprof._reports.grouped_comparison import with_groups

FILES = ("diff", "old.pb.gz", "new.pb.gz", "--group-by", "endpoint")


def served(*endpoints, labels=None, second=None, **fields):
    """Each endpoint is a name, a count, and the milliseconds of all its requests."""
    rows, counts = [], []
    for name, number, ms in endpoints:
        its = {"endpoint": name, **(labels or {})}
        if ms:
            rows.append((f"app.main;app.{name}", ms, {**its, "thread": "one"}, second))
        time_ns = 0 if second is None else START_NS + second * 10**9
        counts.append(RequestCount(tuple(sorted(its.items())), number, time_ns))
    return profile(*rows, requests=tuple(counts), **fields)


def shop(**options):
    return served(("search", 100, 4000), ("ping", 3000, 0), **options)


def before(**options):
    return served(("search", 100, 3100), ("list", 1000, 10_000), ("old", 5, 50), **options)


def after(**options):
    """`search` is called less and costs more. `list` only has more traffic."""
    return served(("search", 57, 4218), ("list", 3000, 30_300), ("new", 7, 700), **options)


def test_the_report_gives_each_endpoint_its_count_and_cost(cli):
    assert rows_under(cli("report", "a.pb.gz", a=shop()).out, "Each") == [
        "4.00 s 100.0% 100 40.0 ms 2.00 ms search",
        "0 0.0% 3,000 < 10.0 us ping",
    ]


def test_counts_are_no_samples_and_no_sample_type(cli):
    cli("report", "a.pb.gz", a=shop(), plain=shop()._replace(requests=None))
    assert list(selfprof.load("a.pb.gz").samples()) == list(selfprof.load("plain.pb.gz").samples())
    assert go_pprof("-top", "a.pb.gz").stdout == go_pprof("-top", "plain.pb.gz").stdout


def test_counts_add_up_in_our_merge_and_in_that_of_pprof(cli):
    cli("report", "a.pb.gz", a=shop(), b=shop(start_ns=START_NS + 1), idle=served())
    go_pprof("-proto", "-output=go.pprof", "a.pb.gz", "b.pb.gz", "idle.pb.gz")
    cli("report", "a.pb.gz", "b.pb.gz", "idle.pb.gz", "-o", "ours.pprof")
    for name in "go.pprof", "ours.pprof":
        assert selfprof.load(name).requests == {"search": 200, "ping": 6000}


def test_a_merge_with_uncounted_requests_has_no_counts_and_says_so(cli):
    cli("report", "a.pb.gz", a=shop(), released=shop()._replace(requests=None))
    go_pprof("-proto", "-output=go.pprof", "a.pb.gz", "released.pb.gz")
    cli("report", "released.pb.gz", "a.pb.gz", "-o", "ours.pprof")
    for merged in map(selfprof.load, ("go.pprof", "ours.pprof")):
        assert (merged.requests, merged.cpu_ns) == ({}, 8000 * MS)
        assert "requests are not counted" in merged.notices[0]


@pytest.mark.parametrize("name", ["cpu.pb.gz", "cpu.spool"])
def test_released_files_have_no_counts_and_merge_with_those_that_do(name):
    released = selfprof.load(ROOT / "tests/compatibility/release-587ac8f" / name, dwarf=False)
    assert released._data.requests is None
    assert selfprof.merge([released, Profile(shop())]).requests == {"search": 100, "ping": 3000}


@pytest.mark.parametrize("text", ["", "[1,2]", '[0,0,[["1",{}]]]', "[0,0,[[1,2]]]", "[" * 100_000])
def test_a_damaged_comment_costs_only_the_counts(text):
    data = comments.with_comments(profile(("app.main", 10)), [comments.PREFIX + text])
    assert (data.requests, data.notices) == (None, ("the counts of requests are damaged",))


def test_filters_choose_counts_by_their_labels_and_leave_them_for_a_part(cli):
    both = selfprof.merge(Profile(shop(labels={"version": it})) for it in (1, 2))
    assert both.filter(labels={"version": "2"}).requests == {"search": 100, "ping": 3000}
    assert both.filter(labels={"endpoint": "ping"}).requests == {"ping": 6000}
    assert both.filter(focus="search", labels={"state": "gil"}).requests == both.requests
    out = cli("report", "a.pb.gz", "--thread", "none", a=both._data).out
    assert "requests are not counted by thread" in out
    assert "Each" not in out


def test_the_view_that_got_slower_leads_and_more_traffic_is_no_change(cli):
    out = cli(*FILES, old=before(), new=after()).out
    assert rows_under(out, "Old each") == [
        "31.0 ms 74.0 ms +43.0 ms +138.7% 100 57 search",
        "100 ms new 0 7 new",
        "10.0 ms gone 5 0 old",
        "10.0 ms 10.1 ms +100 us +1.0% ~ 1,000 3,000 list",
    ]
    assert rows_under(out, "Old self") == [
        "1.77 s 4.22 s +2.45 s +138.7% app.search app.py:1",
        "10.00 s 10.10 s +100 ms +1.0% ~ app.list app.py:1",
    ]


def test_the_threshold_passes_more_traffic_and_fails_a_slower_view(cli):
    busier = served(("search", 1000, 31_000), ("list", 2000, 20_000))
    cli(*FILES, "--threshold=0", old=before(), new=busier)
    assert "app.search, self" in cli(*FILES, "--threshold=5", new=after(), status=1).out


def test_noise_follows_the_samples_and_not_the_counts():
    chance = random.Random(1)

    def sampled(number, each_ms):
        hits = sum(chance.random() < 0.05 for _ in range(round(number * each_ms * 2)))
        return operations.group_by(served(("view", number, 10 * hits)), "endpoint")

    def is_real(old, new):
        found = with_groups(compare(old, new), "endpoint", by_request=True)
        assert found.overall().is_real == found.groups[0].change.is_real
        return found.groups[0].change.is_real

    assert sum(is_real(sampled(100, 1), sampled(1000, 1)) for _ in range(200)) <= 3
    assert all(is_real(sampled(100, 10), sampled(300, 20)) for _ in range(10))


def test_without_counts_the_totals_of_each_value_are_compared(cli):
    out = cli(*FILES, old=before()._replace(requests=None), new=after()).out
    assert "totals are compared" in out
    assert "10.00 s 30.30 s +20.30 s +203.0% list" in [
        " ".join(it.split()) for it in out.split("\n")
    ]


def test_two_values_of_a_label_are_compared(cli):
    both = operations.merge([before(labels={"version": 1}), after(labels={"version": 2})])
    sides = ("--old-label", "version=1", "--new-label", "version=2")
    out = cli("diff", "a.pb.gz", *sides, "--group-by=endpoint", a=both).out
    assert out.startswith("Old: a.pb.gz version=1")
    assert "duration" not in out
    assert "of a core" not in out
    assert rows_under(out, "Old each")[0] == "31.0 ms 74.0 ms +43.0 ms +138.7% 100 57 search"
    assert cli("diff", "a.pb.gz", *sides, "a.pb.gz", "--group-by=endpoint").out == out
    assert "two profiles" in cli("diff", "a.pb.gz", *sides[:2], status=2).err


@pytest.mark.parametrize(
    ("since", "until", "count", "reach"),
    [
        (2, None, 110, ""),
        (None, -2, 11, ""),
        (-1, None, 100, "4.0 s to 6.0"),
        (1, 3, 11, "0.0 s to 4.0"),
    ],
)
def test_a_range_of_a_directory_has_the_files_that_reach_into_it(
    tmp_path, since, until, count, reach
):
    for step in range(3):  # their names are not in the order of their times
        data = served(("view", 10**step, 10), start_ns=START_NS + step * 2000 * MS)
        Profile(data).write(tmp_path / f"{-step}.pb.gz")
    found = selfprof.load(tmp_path, since=since, until=until)
    assert found.requests == {"view": count}
    assert [reach in it for it in found.notices] == [True] * bool(reach)


def test_a_range_that_cannot_be_had_is_an_error(cli):
    assert "covers 2.0 s, and has no" in cli("report", ".", "--since=5", a=shop(), status=2).err
    Path("b.folded").write_text("main 1\n")
    assert "b.folded does not say when" in cli("report", ".", "--since=1", status=2).err


def test_the_page_follows_its_filters(show):
    page = show(operations.merge([shop(second=1), served(("search", 50, 500), second=3)]))
    assert table(page, "#requests") == [
        "4.50 s 100.0% 150 30.0 ms 1.41 ms search",
        "0 0.0% 3,000 < 10.0 us  ping",
    ]
    page.fill("#since", "2")
    page.press("#since", "Enter")
    page.wait_for_selector("#clear:not([hidden])")
    assert table(page, "#requests") == ["500 ms 100.0% 50 10.0 ms 1.41 ms search"]


def test_the_page_of_a_comparison_has_the_cost_of_one_request(cli, show):
    cli(*FILES, "-o", "diff.html", old=before(), new=after())
    page = show(Path("diff.html").read_bytes())
    assert table(page, "#requests")[0] == "31.0 ms 74.0 ms +43.0 ms +138.7%  100 57 search"
    page.click("#requests tbody tr:last-child")
    assert "10.00 s to 10.10 s (+1.0%, within noise)" in page.inner_text("#shown")


@pytest.mark.parametrize(
    ("old", "new", "is_real"),
    [((30, 206), (60, 152), False), ((2, 10), (200, 0), False), ((2, 40), (200, 0), True)],
)
def test_a_few_samples_on_the_side_with_fewer_requests_are_no_change(old, new, is_real):
    sides = [operations.group_by(served(("view", *it)), "endpoint") for it in (old, new)]
    sides = [it._replace(value_types=it.value_types[1:], samples=cpu_only(it)) for it in sides]
    for pair in sides, sides[::-1]:
        found = with_groups(compare(*pair), "endpoint", by_request=True)
        assert (found.groups[0].change.is_real, found.overall().is_real) == (is_real, is_real)


def cpu_only(data):
    return [it._replace(values=it.values[1:]) for it in data.samples]


def test_the_error_of_an_endpoint_is_its_own_and_a_wait_adds_little(cli, show):
    data = profile(
        ("app.nap", 3000, {"endpoint": "nap", "state": "blocked"}),
        ("app.work", 1000, {"endpoint": "work", "state": "running"}),
        requests=tuple(RequestCount((("endpoint", it),), 10) for it in ("nap", "work")),
        wall=True,
    )
    nap, work = data.samples
    data = data._replace(samples=[nap._replace(values=(10, *nap.values[1:])), work])
    assert rows_under(cli("report", "a.pb.gz", a=data).out, "Each") == [
        "3.00 s 75.0% 10 300 ms 1.58 ms 0 nap",
        "1.00 s 25.0% 10 100 ms 10.0 ms 100 ms work",
    ]
    assert rows_under(cli("report", "a.pb.gz", "--label", "endpoint=work").out, "Each") == [
        "1.00 s 100.0% 10 100 ms 10.0 ms 100 ms work"
    ]
    assert table(show(data), "#requests") == [
        "3.00 s 75.0% 10 300 ms 1.58 ms nap",
        "1.00 s 25.0% 10 100 ms 10.0 ms work",
    ]
