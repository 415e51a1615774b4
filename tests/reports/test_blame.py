"""The tables of who held the GIL or a lock, in the terminal and in the page."""

import pytest
from reports.pages import table
from reports.profiles import profile

from selfprof._reports import text


def blaming(kind, *waits):
    """A thread of ten seconds. A wait is its milliseconds, its holder and the holder's thread."""
    rows = [("app.serve;recv", 10_000 - sum(it[0] for it in waits), {"state": "blocked"})]
    for ms, function, thread in waits:
        labels = {f"{kind}_holder": function, f"{kind}_holder_thread": thread}
        state = "gil" if kind == "gil" else "blocked"
        rows.append(("app.serve", ms, {"state": state, **{k: v for k, v in labels.items() if v}}))
    return profile(*((*row[:2], {**row[2], "thread": "web"}) for row in rows), wall=True)


BYSTANDERS = [
    (3000, None, None),
    (1000, "selfprof._web.history_files._touch", "web2"),
    (1000, "posixpath.join", "selfprof (native)"),
]


@pytest.mark.parametrize("waits", [[(100, "app.crunch", "worker")], BYSTANDERS])
def test_waits_for_the_gil_that_are_slight_or_not_the_programs_have_no_tables(show, waits):
    data = blaming("gil", *waits)
    assert "held the GIL" not in text.render(data, width=120)
    assert show(data).is_hidden("#gil")


def test_the_programs_own_code_leads(show):
    data = blaming("gil", *BYSTANDERS, (500, "app.crunch", "worker"))
    expected = ["app.crunch", "[unknown]", "[selfprof]"]
    lines = text.render(data, width=120).partition("held the GIL\n")[2].splitlines()
    assert [it.split()[3] for it in lines[:3]] == expected
    assert [it.split()[3] for it in table(show(data), "#gil-holders")] == expected


def test_locks_have_tables_of_their_own(show):
    data = blaming("lock", (1500, "app.flush", "writer"))
    assert "app.flush  in writer" in text.render(data, width=120).partition("held a lock")[2]
    page = show(data)
    assert page.is_hidden("#gil")
    assert table(page, "#lock-waiters") == ["1.50 s 15.0% web"]
    assert table(page, "#lock-holders") == ["1.50 s 100.0% app.flush"]
