"""The table that leads the terminal report, and whose code counts for it."""

import os
from pathlib import Path

import pytest
from reports.profiles import profile, rows_under, shop

from selfprof._analysis.profile import Profile
from selfprof._model.profile import Frame

SITE = "/venv/lib/python3.12/site-packages"


def at(line, filename="/srv/app.py", name="app.work"):
    return Frame(name, "python", str(filename), line, 1)


def lines_of(cli, data, *flags):
    return rows_under(cli("report", "a.pb.gz", *flags, a=data).out, "Your lines")


def test_it_leads_and_has_each_lines_source_and_what_it_mostly_calls(cli):
    path = Path("app.py").resolve()
    path.write_text("def work():\n    rows = query(1)\n    total = 1 + 1\n")
    wrapper = at(5, f"{SITE}/lib.py", "lib.deprecated.<locals>.wrapper")
    data = profile(
        ([at(2, path), "list", wrapper, "lib.query", "step"], 600),
        ([at(2, path), "lib.other"], 200),
        ([at(3, path)], 150),
        ("lib.idle", 50),
        start_ns=0,
    )
    assert lines_of(cli, data) == [
        "800 ms 80.0% app.py:2 rows = query(1) app.work · 75% in lib.query",
        "150 ms 15.0% app.py:3 total = 1 + 1 app.work",
        "50.0 ms 5.0% not under any line of yours",
    ]
    assert "Your lines" in cli("report", "a.pb.gz").out.split("\n\n")[1]
    assert "query(1)" not in cli("report", "a.pb.gz", "--no-source").out
    older = data._replace(start_ns=os.stat(path).st_mtime_ns - 1)
    assert "lines may have moved: app.py" in lines_of(cli, older)[-1]


def test_a_narrow_terminal_puts_the_calls_under_the_line(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "50")
    assert lines_of(cli, profile(("app.main;lib.query", 100))) == [
        "100 ms 100.0% app.py:2",
        "app.main · 100% in lib.query",
    ]


@pytest.mark.parametrize(
    ("flags", "rows", "last"),
    [
        ([], 11, "400 ms 80.0% … 40 more lines"),
        (["-n20"], 21, "300 ms 60.0% … 30 more lines"),
        (["-n0"], 50, "10.0 ms 2.0% app.py:50 app.work"),
    ],
)
def test_the_limit_applies_and_the_rest_is_counted(cli, flags, rows, last):
    found = lines_of(cli, profile(*(([at(line)], 10) for line in range(1, 51))), *flags)
    assert (len(found), found[-1]) == (rows, last)


def test_a_line_is_one_row_with_its_lambdas_and_files_of_one_name_are_told_apart(cli):
    first, second = "/srv/users/views.py", "/srv/orders/views.py"
    data = profile(
        ([at(3, first), "lib.apply", at(3, first, "app.work.<locals>.<lambda>")], 200),
        ([at(3, first)], 500),
        ([at(3, second)], 300),
    )
    assert lines_of(cli, data) == [
        "700 ms 70.0% users/views.py:3 app.work",
        "300 ms 30.0% orders/views.py:3 app.work",
    ]


def test_a_pools_time_counts_for_the_calling_line(cli):
    data = profile(("app.main;lib.sort;[pool];start;crunch", 100))
    assert lines_of(cli, data) == ["100 ms 100.0% app.py:2 app.main · 100% in lib.sort"]


@pytest.mark.parametrize(
    ("frame", "is_own"),
    [
        (at(8, "/venv/bin/gunicorn", "__main__.<module>"), False),
        (at(18, "/srv/manage.py", "__main__.main"), False),
        (at(1, "<string>", "__main__.<module>"), False),
        (at(3, "<string>", "app.Order.__init__"), False),
        (at(3, "<attrs generated init app.Order>", "app.Order.__init__"), False),
        (at(3, "/clone/selfprof/contrib/wsgi.py", "selfprof.contrib.wsgi.call"), False),
        (at(80, "/home/me/bin/tool", "__main__.<module>"), True),
        (at(3, "/home/me/bin/tool", "__main__.main"), True),
        (at(1, "<stdin>", "__main__.<module>"), True),
    ],
)
def test_launchers_and_generated_code_are_not_yours(cli, frame, is_own):
    found = lines_of(cli, profile(([frame, "lib.run"], 900), ("app.view", 100)))
    assert ("900 ms 90.0% not under any line of yours" not in found) == is_own


def test_a_command_line_is_yours_if_nothing_else_is(cli):
    assert "<string>:1" in lines_of(cli, profile(([at(1, "<string>", "__main__.<module>")], 9)))[0]


@pytest.mark.parametrize("name", ["lib", f"{SITE}/lib.py", "other,lib"])
def test_an_installed_application_can_be_declared_yours(cli, monkeypatch, name):
    data = profile(("lib.main;step", 100))
    assert "`selfprof report --mine lib`" in cli("report", "a.pb.gz", a=data).out
    expected = ["100 ms 100.0% lib.py:2 lib.main · 100% in step"]
    assert lines_of(cli, data, "--mine", name) == expected
    monkeypatch.setenv("SELFPROF_MINE", name)
    assert rows_under(str(Profile(data)), "Your lines") == expected


def test_a_misspelt_declaration_gets_a_note(cli):
    assert "li is declared yours, but" in cli("report", "a.pb.gz", "--mine=li", a=shop()).out
