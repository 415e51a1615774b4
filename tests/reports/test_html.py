"""The page, in headless Chromium."""

import os
import random

import pytest
from reports.pages import ROW, box_at, color_at, legend_color, names, point, table
from reports.profiles import HOSTILE, contended, deep, hostile, profile, shop

from selfprof._analysis.profile import Profile
from selfprof._model.profile import Frame
from selfprof._reports import html
from selfprof._reports.comparison import compare


def test_boxes_are_as_wide_as_their_time_and_a_click_zooms(show):
    page = show(shop())
    assert box_at(page, 0.59, 2) == ("app.search", "600 ms (60.0%)")
    assert box_at(page, 0.61, 2) == ("app.cart", "400 ms (40.0%)")
    page.click("#flame-canvas", position=point(page, 0.8, 2))
    assert box_at(page, 0.74, 3) == ("lib.query", "300 ms (30.0%)")
    assert box_at(page, 0.76, 3)[0] == "write"
    page.click("#reset")
    assert box_at(page, 0.1, 2)[0] == "app.search"


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_each_kind_of_code_has_the_colour_of_its_legend(show, scheme):
    page = show(shop(), scheme=scheme)
    places = {
        "your Python": (0.3, 2),
        "libraries": (0.5, 3),
        "native": (0.95, 3),
        "kernel": (0.95, 4),
    }
    colors = {words: legend_color(page, words) for words in places}
    assert len(set(map(tuple, colors.values()))) == 4
    for words, place in places.items():
        assert color_at(page, *place) == pytest.approx(colors[words], abs=2)
    was_light = sum(color_at(page, 0.5, 0)) > 384
    assert was_light == (scheme == "light")
    page.keyboard.press("t")
    assert (sum(color_at(page, 0.5, 0)) > 384) != was_light


def test_search_counts_nested_matches_once_and_marks_them(show):
    page = show(shop())
    plain = color_at(page, 0.5, 3)
    for query, matched, found in [
        ("LIB.", "500 ms (50.0%)", {"lib.query", "lib.run"}),
        ("score$|^sys_", "500 ms (50.0%)", {"app.score", "sys_write"}),
        ("(", "0 (0.0%)", set()),
    ]:
        page.fill("#search", query)
        assert page.inner_text("#matched") == f"Matched {matched}"
        assert set(names(page)) == found
        assert (color_at(page, 0.5, 3) != pytest.approx(plain, abs=5)) == ("lib.query" in found)


def test_inverting_starts_from_the_leaves_and_folding_skips_library_insides(show):
    page = show(shop())
    page.click("#invert")
    assert box_at(page, 0.1, 1) == ("step", "500 ms (50.0%)")
    assert box_at(page, 0.1, 2)[0] == "lib.run"
    page.click("#fold")
    assert box_at(page, 0.1, 2)[0] == "lib.query"
    assert box_at(page, 0.1, 3) == ("app.cart", "300 ms (30.0%)")


def test_the_table_sorts_and_counts_recursion_once(show):
    page = show(profile(("app.b;app.c;app.c", 300), ("app.b", 100), ("app.a", 200)))
    assert table(page)[0] == "300 ms 50.0% 300 ms 50.0% app.c"
    assert names(page) == ["app.c", "app.a", "app.b"]
    page.click("#sort-total")
    assert names(page) == ["app.b", "app.c", "app.a"]
    page.click("#sort-function")
    assert names(page) == ["app.a", "app.b", "app.c"]
    page.keyboard.press("Enter")
    assert names(page) == ["app.c", "app.b", "app.a"]


def test_hot_lines_show_their_source(show, tmp_path):
    path = tmp_path / "app.py"
    path.write_text("def work():\n    x = 1 < 2\n    helper()\n")
    at = [Frame("app.work", "python", str(path), line, 1) for line in (2, 3)]
    page = show(profile(([at[0]], 100), ([at[1], "app.helper"], 300), start_ns=0))
    page.click("#functions td[title='app.work']")
    assert [" ".join(row.split()) for row in table(page, "#lines")] == [
        str(path),
        "1 def work():",
        "100 ms 100 ms 25.0% 2 x = 1 < 2",
        "300 ms 75.0% 3 helper()",
    ]
    page.click("#functions td[title='app.helper']")
    assert table(page, "#lines") == ["/srv/app.py (no source)", "300 ms 300 ms 100.0% 2 "]
    page = show(profile(([at[0]], 100), start_ns=os.stat(path).st_mtime_ns - 1))
    assert "newer than the profile" in page.inner_text("#lines")


def test_filters_combine_and_keep_the_zoom(show):
    page = show(shop())
    page.click("#flame-canvas", position=point(page, 0.8, 2))
    page.get_by_label("thread", exact=True).select_option("two")
    assert page.inner_text("#shown") == "Showing cpu: 300 ms of 1.00 s (30.0%)"
    assert box_at(page, 0.1, 3) == ("write", "100 ms (33.3%)")
    page.get_by_label("endpoint").select_option("GET /search")
    assert table(page)[0] == "200 ms 100.0% 200 ms 100.0% step"
    page.get_by_label("tenant").select_option("7")
    assert table(page) == []
    page.click("#clear")
    page.get_by_label("tenant").select_option("[no tenant]")
    assert "600 ms of 1.00 s" in page.inner_text("#shown")


def test_the_timeline_selects_a_range_by_mouse_or_keyboard(show):
    page = show(shop())
    area = page.locator("#timeline-canvas").bounding_box()
    page.mouse.move(area["x"] + area["width"] * 0.75, area["y"] + 20)
    page.mouse.down()
    page.mouse.move(area["x"] + area["width"] * 0.25, area["y"] + 20)
    page.mouse.up()
    assert float(page.input_value("#since")) == pytest.approx(1, abs=0.02)
    assert table(page)[0] == "500 ms 100.0% 500 ms 100.0% step"
    page.fill("#until", "")
    page.keyboard.press("Enter")
    assert "600 ms of 1.00 s" in page.inner_text("#shown")
    page.click("#timeline-canvas")
    assert page.inner_text("#shown") == "Showing cpu: 1.00 s"


def test_a_range_has_its_part_of_a_long_wait(show):
    waits = [("app.wait", 1000, {"state": "blocked"}, second) for second in (1, 2, 3)]
    page = show(profile(*waits, wall=True))
    for field, seconds in ("#since", "1.25"), ("#until", "1.5"):
        page.fill(field, seconds)
        page.keyboard.press("Enter")
    assert page.inner_text("#shown") == "Showing wall: 250 ms of 3.00 s (8.3%)"


def test_the_keyboard_reaches_the_graph_the_search_and_the_table(show):
    page = show(shop())

    def press(*keys):
        for key in keys:
            page.keyboard.press(key)
        return page.inner_text("#frame")

    assert press("g", "ArrowDown", "ArrowDown", "ArrowRight").startswith("app.cart · 400 ms")
    assert page.inner_text("#lines h2") == "app.cart"
    assert press("Enter", "ArrowDown", "ArrowLeft").startswith("lib.query · 300 ms")
    assert press("Backspace").startswith("app.main")
    assert press("Escape", "i", "ArrowDown").startswith("step")
    press("/", "l", "i", "b", ".", "ArrowDown")
    assert page.inner_text("#matched") == "Matched 500 ms (50.0%)"
    press("Escape", "Tab", "Tab", "Tab", "Tab", "ArrowDown", "ArrowDown", "Enter")
    assert page.inner_text("#lines h2") == "sys_write"


def test_wall_time_has_gil_blame_and_hides_parked_threads_at_first(show):
    page = show(contended())
    assert page.is_hidden("#timeline")
    assert "waiting for the GIL 20.0%" in page.inner_text("#splits")
    assert "90.00 s is left out" in page.inner_text("#parked-line")
    assert "lib.idle" not in names(page)
    assert table(page, "#gil-waiters") == ["2.00 s 50.0% web"]
    assert table(page, "#gil-holders") == ["1.50 s 75.0% app.crunch", "500 ms 25.0% app.compress"]
    page.click("#gil-holders td[title='app.compress']")
    assert names(page) == ["app.parse", "app.serve"]
    page.click("#clear")
    page.check("#parked")
    assert table(page)[0] == "90.00 s 90.0% 90.00 s 90.0% lib.idle"
    page.get_by_label("measure").select_option("cpu")
    assert names(page) == ["app.crunch", "app.main"]
    assert page.is_hidden("#gil")


def test_a_comparison_marks_the_same_noise_as_the_terminal(show):
    # 100 samples against 146 are just within three sigmas, and against 148 just beyond.
    old = profile(("app.noisy", 1000), ("app.slower", 1000), ("app.gone", 900))
    comparison = compare(old, profile(("app.noisy", 1460), ("app.slower", 1480)))
    real = {it.function.name for it in comparison.by_function() if it.own.is_real}
    assert real == {"app.slower", "app.gone"}
    page = show(html.encode_comparison(comparison))
    assert {row.split()[-1] for row in table(page) if "noise" not in row} == real
    assert box_at(page, 0.95, 1) == ("app.gone", "900 ms to 0 (gone)")
    for share, words in (0.2, "grew"), (0.6, "within noise"), (0.95, "shrank"):
        assert color_at(page, share, 1) == pytest.approx(legend_color(page, words), abs=3)


def test_names_paths_and_labels_stay_text(show):
    page = show(hostile())
    for number in range(len(HOSTILE)):
        box_at(page, (number + 0.5) / len(HOSTILE), 1)
        page.mouse.down()
        page.mouse.up()
        page.keyboard.press("Escape")
    for text in HOSTILE[:4]:
        for part in "h1", "#notices", "#filters", "#functions", "#gil":
            assert text in page.text_content(part)
    page.get_by_label("__proto__").select_option("__proto__")
    assert names(page) == ["__proto__"]
    found = page.evaluate("[window.hacked, document.images.length, document.scripts.length]")
    assert found == [None, 0, 2]


def test_5000_frames_can_be_scrolled_to_their_end(show):
    page = show(deep(300))
    page.eval_on_selector("#flame", "it => { it.scrollTop = 1e6 }")
    last = page.eval_on_selector("#flame", "it => it.clientHeight") // ROW - 1
    assert box_at(page, 0.2, last) == ("app.leaf", "300 ms (75.0%)")
    page.click("#invert")
    assert box_at(page, 0.8, 1)[0] == "app.recur"


def test_many_stacks_add_up_and_the_table_grows_on_request(show):
    rows = [(f"app.a{n % 100};app.b{n // 100};app.c{n % 7}", 10) for n in range(20_000)]
    page = show(profile(*rows))
    assert box_at(page, 0.505, 1)[1] == "2.00 s (1.0%)"
    assert page.inner_text("#more") == "207 more functions"
    page.click("#more")
    assert len(table(page)) == 307


@pytest.mark.parametrize("inverted", [False, True])
def test_every_box_on_a_way_down_has_the_sum_of_its_stacks(show, inverted):
    chance = random.Random(1)
    rows = [
        (
            [
                Frame(f"app.{chance.choice('abc')}", "python", line=chance.randrange(2))
                for _ in range(chance.randint(1, 7))
            ],
            chance.randrange(1, 4),
        )
        for _ in range(400)
    ]
    page = show(profile(*rows))
    if inverted:
        page.click("#invert")
    page.focus("#flame")
    stacks = [([it.name for it in stack][:: -1 if inverted else 1], ms) for stack, ms in rows]
    for depth in range(4):
        for key in "ArrowDown", "ArrowRight", "Enter":
            page.keyboard.press(key)
        name, figures = page.inner_text("#frame").split(" · ")
        stacks = [(stack, ms) for stack, ms in stacks if stack[depth : depth + 1] == [name]]
        assert float(figures.split()[0]) == sum(ms for _, ms in stacks)


def test_more_frames_than_16_bits_can_number(show):
    rows = [
        ([Frame(f"app.f{n}", "python", line=line) for line in range(1000)], n) for n in range(70)
    ]
    assert table(show(profile(*rows)))[0] == "69.0 ms 2.9% 69.0 ms 2.9% app.f69"


def test_empty_and_negative_profiles_open(show):
    assert show(profile()).inner_text("#shown") == "Showing cpu: 0"
    page = show(profile(("app.up", 100), ("app.down", -300)))
    assert box_at(page, 0.5, 1) == ("app.down", "-300 ms (-75.0%)")


def test_a_notebook_gets_independent_frames(show):
    cells = "".join(Profile(data)._repr_html_() for data in (shop(), hostile()))
    page = show(f"<!doctype html><meta charset=utf-8>{cells}".encode(), wait=False)
    for number, shown in enumerate(["Showing cpu: 1.00 s", "Showing wall: 900 ms"]):
        frame = page.locator("iframe").nth(number).content_frame
        frame.locator("body[aria-busy=false]").wait_for()
        assert frame.locator("#shown").inner_text() == shown
    assert page.evaluate("document.body.children.length") == 2
