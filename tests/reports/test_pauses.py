"""The tables of stalls and of pauses for garbage collection, in the terminal and in the page."""

from reports.pages import table
from reports.profiles import HOSTILE, profile

from selfprof._model.profile import Frame
from selfprof._reports import text

LOOP = "lib.run;lib.step"


def stalled(*others):
    """Two stalls of 300 ms and one of 200 ms, with a collection, among tasks that wait for long."""

    def stall(endpoint, reached, **more):
        return {"endpoint": endpoint, "stall": "yes", "stall_ms": reached, **more}

    collection = {"gc_pause": "yes", "gc_pause_ms": 20, "gc_pause_head_ms": 10}
    return profile(
        (f"{LOOP};app.report;lib.read", 20, stall("GET /report", 50, stall_head_ms=40)),
        (f"{LOOP};app.report;lib.read", 500, stall("GET /report", 300, state="blocked")),
        (f"{LOOP};cart.add", 10, stall("GET /cart", 50, stall_head_ms=40, **collection)),
        (f"{LOOP};cart.add", 150, stall("GET /cart", 200)),
        ("lib.run;lib.select", 1000, {"state": "blocked"}),
        ("[awaiting];app.fetch", 900_000, {"endpoint": "GET /", "state": "blocked"}),
        *others,
        wall=True,
    )


def section(report, heading):
    found = next(it for it in report.split("\n\n") if it.partition("\n")[0].endswith(heading))
    return [" ".join(it.split()) for it in found.splitlines()[1:]]


def test_the_terminal_counts_them_and_keeps_their_code_in_the_call_tree(cli):
    report = cli("report", "it.pb.gz", it=stalled()).out
    assert section(report, "Stalls of the event loop: 3") == [
        "300 ms 600 ms app.py:2 app.report · GET /report",
        "200 ms 200 ms cart.py:2 cart.add · GET /cart",
        "300 ms 800 ms of all lines together",
        "Inferred from samples, to about 10.0 ms."
        " A stall is one callback that takes 50 ms or more.",
    ]
    collections = section(report, "Pauses for garbage collection: 1")
    assert collections[0] == "20.0 ms 20.0 ms cart.py:2 cart.add · GET /cart"
    assert any(it.endswith("app.report") for it in section(report, "Call tree"))
    assert "Call tree of the stalls" not in report


def test_stalls_that_other_threads_crowd_out_get_a_call_tree_of_their_own():
    report = text.render(stalled(("lib.listen", 900_000, {"state": "blocked"})), width=200)
    assert any(it.endswith("app.report") for it in section(report, "Call tree of the stalls"))


def test_a_users_label_of_the_same_name_makes_no_table():
    data = profile(("app.sell", 100, {"stall": "yes", "stall_ms": "7"}), wall=True)
    assert "Stalls" not in text.render(data, width=200)


def test_the_page_follows_its_filters(show):
    page = show(stalled())
    assert "3 stalls, the longest 300 ms, 800 ms in all" in page.inner_text("#stall h2")
    assert table(page, "#stall")[0] == "300 ms 600 ms app.py:2 app.report GET /report"
    assert page.locator("select[aria-label=stall_ms]").count() == 0
    page.click("#stall tbody tr")
    assert page.inner_text("#shown").startswith("Showing wall: 680 ms of")
    page.select_option("select[aria-label=endpoint]", "GET /report")
    assert "2 stalls, the longest 300 ms, 600 ms in all" in page.inner_text("#stall h2")
    assert page.locator("#gc_pause").count() == 0


def test_names_stay_text(show):
    labels = {"stall": "yes", "stall_ms": 60}
    rows = [([Frame(it, "python", it, 1, 1)], 60, {"endpoint": it, **labels}) for it in HOSTILE]
    page = show(profile(*rows, wall=True))
    assert len(table(page, "#stall")) == len(HOSTILE) and not page.evaluate("window.hacked")
    assert "\x1b" not in text.render(profile(*rows, wall=True), width=200)


def test_a_stall_in_an_import_is_named_by_the_import():
    importing = Frame("importlib._bootstrap._load", "python", "<frozen importlib._bootstrap>", 9)
    labels = {"stall": "yes", "stall_ms": 100}
    data = profile(([importing, "lib.<module>"], 100, labels), wall=True)
    rows = section(text.render(data, width=200), "Stalls of the event loop: 1")
    assert rows[0] == "100 ms 100 ms import lib"
