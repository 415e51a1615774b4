import io
import re

import pytest
from reports.profiles import MS, contended, deep, hostile, profile, row_of, shop

from selfprof._reports import text
from selfprof._reports.words import amount, columns


def report(data, width=200):
    return text.render(data, width=width)


def test_header_gives_duration_cpu_and_split():
    assert report(shop()).splitlines()[:2] == [
        "app.py · duration 2.00 s · CPU 1.00 s (50% of a core) · 100 samples",
        "CPU: Python 40.0% · native 50.0% · system 10.0%",
    ]


def test_system_time_without_kernel_frames_comes_out_of_native():
    data = profile(("app.main", 500), ("app.main;read", 500), system_ns=300 * MS)
    assert "CPU: Python 50.0% · native 20.0% · system 30.0%" in report(data)


def test_even_one_lost_sample_is_reported():
    data = profile(("app.main", 99_990), ("[lost]", 10), notices=("perf was refused",))
    assert "Note: [lost] 10.0 ms" in report(data)
    assert "Note: perf was refused" in report(data)


def test_recursion_counts_once_in_the_total():
    data = profile(("app.main;app.walk;app.walk;app.walk", 300), ("app.main", 100))
    assert row_of(report(data), "app.walk")[:6] == ["300", "ms", "75.0%", "300", "ms", "75.0%"]
    assert "app.walk  3 deep" in report(data)


def test_tree_shows_branches_and_folds_library_chains():
    chain = ";".join(f"lib.layer{number}" for number in range(30))
    data = profile((f"{chain};app.view;app.a", 600), (f"{chain};app.view;app.b", 400))
    tree = [line[16:] for line in report(data).partition("Call tree\n")[2].splitlines()]
    assert tree == ["lib.layer0", "… 29 frames  lib", "app.view", "├─ app.a", "└─ app.b"]


def test_a_long_signature_loses_its_arguments_before_its_name():
    name = "unsigned long ns::partition<vector<double>, 4>(double*, void (*)(int)) const"
    assert name in report(profile((name, 100)))
    assert row_of(report(profile((name, 100)), 60), "ns::partition<…>(…)")


def test_rows_that_are_left_out_are_added_up():
    data = profile(*((f"app.f{number}", 10) for number in range(100)))
    assert row_of(report(data), "more") == ["850", "ms", "85.0%", "…", "85", "more", "functions"]


def test_gil_blame_names_waiters_and_holders():
    waiters, holders = report(contended()).split("\n\n")[-2:]
    # The suspended task's 2 s are not the thread's own time.
    assert waiters.splitlines()[1].split() == ["2.00", "s", "50.0%", "web"]
    assert [line.split() for line in holders.splitlines()[1:]] == [
        ["1.50", "s", "75.0%", "app.crunch", "in", "cruncher"],
        ["500", "ms", "25.0%", "app.compress", "in", "cruncher"],
    ]
    assert "GIL" not in report(shop())


def test_wall_time_is_split_by_state_without_parked_threads():
    found = report(contended())
    states = "running 40.0% · waiting for the GIL 20.0% · blocked 20.0% · in suspended tasks 20.0%"
    assert f"Wall: {states}" in found
    assert "Left out: 90.00 s of parked threads" in found
    assert "lib.idle" not in found


@pytest.mark.parametrize("width", [1, 20, 40, 80, 120])
@pytest.mark.parametrize("make", [shop, contended, hostile])
def test_lines_fit_the_width(make, width):
    assert max(map(columns, report(make(), width).split("\n"))) <= width


def test_names_cannot_steer_the_terminal():
    colored = text.render(hostile(), width=300, color=True)
    plain = re.sub(r"\x1b\[[0-9;]+m", "", colored)
    assert colored != plain
    assert all(line.isprintable() for line in plain.split("\n"))
    assert r"\x1b[2J\x1b]0;title\x07\x9b31m" in plain


def test_an_ascii_stream_gets_ascii():
    stream = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    text.show(shop(), stream)
    assert b"|- app.search" in stream.buffer.getvalue()


def test_5000_frames_fit_on_a_screen():
    found = report(deep())
    assert len(found.splitlines()) < 30
    assert "app.leaf" in found.partition("Call tree")[2]
    assert "app.recur  4,999 deep" in found


def test_an_empty_profile_says_so():
    assert report(profile()).endswith("No samples.")


@pytest.mark.parametrize(
    ("value", "unit", "words"),
    [
        (999_600_000, "nanoseconds", "1.00 s"),
        (-12_340_000, "nanoseconds", "-12.3 ms"),
        (250, "microseconds", "250 us"),
        (3 << 19, "bytes", "1.50 MiB"),
        (1_234_567, "count", "1,234,567"),
    ],
)
def test_amounts(value, unit, words):
    assert amount(value, unit) == words
