from xml.etree import ElementTree

import pytest
from reports.profiles import HOSTILE, contended, deep, hostile, profile, shop

from selfprof._reports import svg
from selfprof._reports.comparison import compare


def boxes(content):
    """Each box's tooltip, with the attributes of its rectangle."""
    groups = ElementTree.fromstring(content).iterfind("{*}g")
    return {group.findtext("{*}title"): group.find("{*}rect").attrib for group in groups}


def test_boxes_are_as_wide_as_their_time_and_lie_under_their_callers():
    found = boxes(svg.encode(shop()))
    whole, cart, write = (
        {key: float(found[title][key]) for key in ("x", "y", "width")}
        for title in ("all (1.00 s, 100.0%)", "app.cart (400 ms, 40.0%)", "write (100 ms, 10.0%)")
    )
    assert cart["width"] == pytest.approx(0.4 * whole["width"], abs=1)
    assert write["x"] + write["width"] == pytest.approx(cart["x"] + cart["width"], abs=0.1)
    assert write["y"] > cart["y"] > whole["y"]


def test_names_stay_text():
    content = svg.encode(hostile())
    tags = {element.tag.rpartition("}")[2] for element in ElementTree.fromstring(content).iter()}
    assert tags == {"svg", "title", "g", "rect", "text"}
    assert f"{HOSTILE[0]} (100 ms, 11.1%)" in boxes(content)


def test_parked_threads_are_left_out_with_a_note():
    content = svg.encode(contended())
    assert b"Left out: 90.00 s of parked threads" in content
    assert b"lib.idle" not in content


def test_5000_frames_are_all_drawn():
    content = svg.encode(deep())
    assert content.count(b"<g>") == 10_000
    assert "app.leaf (100 ms, 50.0%)" in boxes(content)


def test_the_narrowest_boxes_go_when_there_are_too_many(monkeypatch):
    monkeypatch.setattr(svg, "MAX_BOXES", 5)
    names = {title.split()[0] for title in boxes(svg.encode(shop()))}
    assert names == {"all", "app.main", "app.search", "app.cart", "app.score"}


def test_an_empty_profile_says_so():
    assert "No samples." in ElementTree.fromstring(svg.encode(profile())).itertext()


def test_a_comparison_is_red_blue_or_grey_and_shows_what_is_gone():
    old = profile(("app.slower", 1000), ("app.gone", 1000), ("app.same", 1000))
    new = profile(("app.slower", 2000), ("app.same", 1050))
    found = boxes(svg.encode_comparison(compare(old, new)))

    def redness(title):
        red, _, blue = bytes.fromhex(found[title]["fill"][1:])
        return red - blue

    assert redness("app.slower (1.00 s to 2.00 s (+100.0%))") > 50
    assert redness("app.gone (1.00 s to 0 (gone))") < -50
    assert abs(redness("app.same (1.00 s to 1.05 s (+5.0%, within noise))")) < 10
