"""What the page opens on, and how a reader gets from there to an answer."""

import pytest
from reports.pages import box_at, names, point, table
from reports.profiles import contended, profile, shop

from selfprof._model.profile import Frame
from selfprof._reports import html
from selfprof._reports.comparison import compare

TRUNK = [f"lib.layer{number}" for number in range(60)]
PYTHON = "/usr/lib/libpython3.12.so.1.0"


def own_lines(page):
    return page.eval_on_selector_all(
        "#own-lines tbody tr", "rows => rows.map(row => [...row.cells].map(it => it.textContent))"
    )


def menu(page, key):
    return page.get_by_label(key, exact=True).locator("option").all_inner_texts()[1:]


def site(path="/srv/app.py"):
    view = Frame("app.view", "python", str(path), 2, 1)
    return profile(
        ([*TRUNK, view, "lib.render", "lib.node", "app.tag", "lib.dumps", "lib.encode"], 100),
        ([*TRUNK, view, "lib.query", "lib.run"], 300),
        ([*TRUNK, "lib.session"], 600),
        start_ns=0,
    )


def test_it_opens_on_the_users_lines_and_code(show, tmp_path):
    (tmp_path / "site.py").write_text("def view():\n    return query()\n")
    page = show(site(tmp_path / "site.py"))
    assert own_lines(page) == [
        ["300 ms", "30.0%", "site.py:2", "return query()", "100%lib.query"],
        ["100 ms", "10.0%", "app.py:2", "app.tag", "100%lib.dumps"],
    ]
    assert "600 ms (60.0%)" in page.inner_text("#outside")
    assert box_at(page, 0.1, 1) == ("app.view", "400 ms (40.0%)")
    shown = [box_at(page, 0.35, depth)[0] for depth in (2, 3, 4, 5)]
    assert shown == ["lib.render", "app.tag", "lib.dumps", "lib.encode"]
    shown = [box_at(page, 0.9, depth)[0] for depth in (1, 2, 3)]
    assert shown == ["[outside your code]", "lib.layer59", "lib.session"]
    assert page.inner_text("#beyond") == ""
    page.click("#own-lines tbody tr:last-child")
    assert page.inner_text("#frame").startswith("app.tag")
    assert box_at(page, 0.9, 4)[0] == "lib.dumps"


def test_the_cursor_starts_in_view_below_a_trunk(show):
    page = show(site())
    for key in "y", "g":
        page.keyboard.press(key)
    above = page.inner_text("#beyond")
    assert "rows above" in above
    page.keyboard.press("ArrowDown")
    assert page.inner_text("#frame").startswith("lib.session")
    assert page.inner_text("#beyond") == above


def test_a_function_has_callers_and_callees_with_shares(show):
    page = show(
        profile(
            ("app.a;lib.dumps;lib.encode", 500),
            ("app.main;app.a;lib.dumps;lib.dumps", 100),
            ("app.b;lib.dumps;lib.encode;lib.dumps;lib.encode", 200),
            ("app.b", 900),
        )
    )
    page.click("#functions td[title='lib.dumps']")
    assert table(page, "#callers") == [
        "600 ms 75.0% app.a",
        "200 ms 25.0% app.b",
        "200 ms 25.0% lib.encode",
    ]
    assert table(page, "#callees") == ["700 ms 87.5% lib.encode", "100 ms 12.5% its own code"]
    page.click("#callers td[title='app.a']")
    assert table(page, "#callees") == ["600 ms 100.0% lib.dumps"]


def test_frames_are_folded_at_first_and_a_menu_shows_more_or_fewer(show):
    builtin = Frame("max", "native", library=PYTHON, system_name="[builtin]")
    page = show(profile((["app.f", builtin, Frame("min_max", "native", library=PYTHON)], 100)))
    assert names(page) == ["max", "app.f"]
    for detail, found in ("all", ["min_max", "app.f", "max"]), ("python", ["app.f"]):
        page.get_by_label("frames", exact=True).select_option(detail)
        assert names(page) == found
        assert own_lines(page)[0][-1] == "100%max"


def test_reload_back_and_a_link_keep_the_view(show):
    page = show(shop())

    def seen():
        parts = "#shown", "#matched", "#lines h2", "#wanted"
        return [*map(page.inner_text, parts), table(page), box_at(page, 0.1, 2)]

    first = seen()
    page.get_by_label("tenant", exact=True).select_option("[no tenant]")
    page.get_by_label("thread", exact=True).select_option("two")
    page.click("#sort-total")
    page.fill("#search", "app. & more|lib")
    page.fill("#since", "1")
    page.keyboard.press("Enter")
    before_zoom = seen()
    page.click("#flame-canvas", position=point(page, 0.9, 2))
    zoomed = seen()
    assert first != before_zoom != zoomed
    page.go_back()
    assert seen() == before_zoom
    page.go_forward()
    link = page.url
    page.goto("about:blank")
    page.goto(link)
    page.wait_for_selector("body[aria-busy=false]")
    assert seen() == zoomed
    page.goto(
        link.partition("#")[0] + "#measure=x&detail=__proto__&zoom=..&since=-1&labels=1&sort="
    )
    assert seen() == first


def test_every_number_follows_the_filters_or_says_that_it_does_not(show):
    page = show(shop())
    assert page.inner_text("#lines h2") == "app.score"
    assert "whole" not in page.inner_text("#facts")
    page.get_by_label("thread", exact=True).select_option("two")
    assert page.locator("#splits li").all_inner_texts() == ["native 66.7%", "system 33.3%"]
    assert menu(page, "endpoint") == ["GET /search (66.7%)", "GET /cart/<id> (33.3%)"]
    assert menu(page, "thread") == ["one (70.0%)", "two (30.0%)"]
    assert page.inner_text("#facts").startswith("The whole profile: duration")
    assert own_lines(page)[0][:2] == ["300 ms", "100.0%"]


def test_only_a_function_that_the_reader_picked_outlasts_a_change_of_filters(show):
    rows = [("app.a", 500, "a"), ("app.a", 10, "b"), ("app.b", 300, "b")]
    view = [
        ([Frame(name, "python", "/srv/app.py", ms)], ms, {"endpoint": it}) for name, ms, it in rows
    ]
    page = show(profile(*view))
    endpoint = page.get_by_label("endpoint", exact=True)
    for name in "ab":
        endpoint.select_option(name)
        assert page.inner_text("#lines h2") == f"app.{name}"
    page.click("#functions td[title='app.a']")
    page.click("#clear")
    endpoint.select_option("b")
    assert page.inner_text("#lines h2") == "app.a"


def test_a_wait_stays_a_share_of_all_its_threads_time(show):
    page = show(contended())
    page.click("#gil-holders td[title='app.compress']")
    assert table(page, "#gil-waiters") == ["500 ms 12.5% web"]
    assert table(page, "#gil-holders") == ["500 ms 25.0% app.compress"]


def test_processes_have_a_table_that_filters(show):
    page = show(
        profile(
            ("app.main", 100, {"pid": 7, "command": "app.py"}),
            ("app.work", 600, {"pid": 8, "command": "worker"}),
            ("[other processes]", 300),
        )
    )
    assert table(page, "#processes") == [
        "600 ms 60.0% 8 worker",
        "300 ms 30.0%  [other processes]",
        "100 ms 10.0% 7 app.py",
    ]
    page.click("#processes td[title='worker']")
    assert names(page) == ["app.work"]


def test_the_timeline_shows_what_ran_when_and_marks_matches(show):
    page = show(
        profile(("app.load", 100, {"step": "a"}, 0.25), ("app.save", 100, {"step": "b"}, 1))
    )

    def entry_at(second):
        """The entry of the legend whose colour the bar has."""
        return page.evaluate(
            """share => {
                const canvas = document.getElementById("timeline-canvas");
                const pixel = canvas.getContext("2d").getImageData(share * canvas.width, 30, 1, 1);
                const color = `rgb(${pixel.data.slice(0, 3).join(", ")})`;
                return [...document.querySelectorAll("#series li")].find(
                    it => pixel.data[3] > 250
                        && getComputedStyle(it.firstChild).backgroundColor === color
                )?.textContent;
            }""",
            second - 0.03,
        )

    assert [entry_at(0.25), entry_at(1)] == ["app.load", "app.save"]
    page.select_option("#color-by", "step")
    assert [entry_at(0.25), entry_at(1)] == ["a", "b"]
    page.fill("#search", "save")
    assert [entry_at(0.25), entry_at(1)] == [None, "matches the search"]


def test_search_ignores_spaces_finds_files_and_libraries_and_has_a_next_match(show):
    page = show(shop())
    for query, found in ("  app.cart ", {"app.cart"}), ("libcalc", {"step", "write"}):
        page.fill("#search", query)
        assert set(names(page)) == found
    page.fill("#search", "lib.py")
    assert set(names(page)) == {"lib.query", "lib.run"}
    stops = []
    for key in "Enter", "Enter", "Enter", "Shift+Enter":
        page.keyboard.press(key)
        stops.append(page.inner_text("#frame").split(" · ")[:2])
    first, second = ["lib.query", "300 ms (30.0%)"], ["lib.query", "200 ms (20.0%)"]
    assert stops == [first, second, ["lib.run", "300 ms (30.0%)"], second]


def test_the_next_match_zooms_to_a_box_that_is_too_narrow_to_see(show):
    page = show(profile(("app.main;app.big", 100_000), ("app.main;app.small;app.needle", 1)))
    page.fill("#search", "needle")
    page.keyboard.press("Enter")
    assert box_at(page, 0.5, 3)[0] == "app.needle"


def test_a_diff_opens_on_the_largest_real_change_and_follows_lines_that_moved(show, tmp_path):
    (tmp_path / "app.py").write_text("\n" * 10 + "def parse():\n    slow()\n    same()\n")

    def side(path, first_line, slow_ms, noisy_ms):
        at = [Frame("app.parse", "python", path, first_line + n, first_line) for n in (1, 2)]
        rows = ([at[0]], slow_ms), ([at[1]], 100), ("app.noisy", noisy_ms)
        return profile(*rows, start_ns=0)

    old, new = side("/old/app.py", 1, 100, 100_000), side(f"{tmp_path}/app.py", 11, 900, 102_000)
    page = show(html.encode_comparison(compare(old, new, names=("a.pb.gz", "b.pb.gz"))))
    assert page.inner_text("h1") == "a.pb.gz → b.pb.gz"
    assert names(page) == ["app.parse", "app.noisy"]
    assert page.inner_text("#lines h2") == "app.parse"
    assert page.inner_text("#frame").startswith("app.parse")
    assert own_lines(page)[0][:3] == ["100 ms", "900 ms", "+800.0%"]
    assert "100 ms 900 ms +800.0% 12 slow()" in table(page, "#lines")
    page = show(html.encode_comparison(compare(old, old)))
    assert "No function changed beyond noise" in page.inner_text("#lines")


def test_a_letter_in_a_menu_is_a_shortcut_and_picks_nothing(show):
    page = show(shop())
    page.get_by_label("endpoint", exact=True).focus()
    page.keyboard.press("g")
    assert page.inner_text("#shown") == "Showing cpu: 1.00 s"
    assert page.evaluate("document.activeElement.id") == "flame"


@pytest.mark.parametrize("is_diff", [False, True])
def test_a_phone_shows_every_cost_the_whole_endpoint_and_readable_source(show, tmp_path, is_diff):
    path, endpoint = tmp_path / "app.py", "GET /" + "very/long/" * 12
    path.write_text("def view():\n" + " " * 24 + "return render(request, template, context)\n")
    view = Frame("app.view", "python", str(path), 2, 1)
    old, new = (
        profile(([view, "lib.render"], ms, {"endpoint": endpoint}), ("app.b", 100), start_ns=0)
        for ms in (1000, 123_450)
    )
    page = show(html.encode_comparison(compare(old, new)) if is_diff else new)
    page.set_viewport_size({"width": 390, "height": 800})
    try:
        page.get_by_label("endpoint", exact=True).select_option(endpoint)
        assert page.inner_text("#wanted") == f"endpoint: {endpoint}"
        assert page.locator("#lines td.code").last.bounding_box()["width"] > 280
        cut = page.eval_on_selector_all(
            "td:not(.name), #wanted li, #shown, #frame",
            """all => all.filter(it => it.scrollWidth > it.clientWidth + 1
                || it.getBoundingClientRect().right > 390).map(it => it.textContent)""",
        )
        assert cut == []
        assert page.evaluate("document.documentElement.scrollWidth") == 390
    finally:
        page.set_viewport_size({"width": 1200, "height": 900})
