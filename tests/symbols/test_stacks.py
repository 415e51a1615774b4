"""What a stack shows, and what the options change."""

import gc

import pytest
from symbols.recordings import (
    WINDOW,
    build,
    frame_at,
    frames_in,
    functions,
    module_of,
    names_in,
    recording_of,
    symbolize,
)

from selfprof._model import markers
from selfprof._model.profile import SAMPLES, WALL, Frame
from selfprof._model.recording import Code, NamedFrame, PythonFrame, Row, pack_stack
from selfprof._support import pacing
from selfprof._support.options import Options
from selfprof._symbols.hiding import names_library
from selfprof._symbols.symbolizer import Symbolizer

MAIN = PythonFrame(Code("app", "Shop.main", "/app.py", 3), 7)


@pytest.fixture(scope="module")
def native(built):
    module, extents = module_of(built), functions(built)
    return [frame_at(module, extents[it].start) for it in ("hot_static", "entry")]


def test_python_frames_and_values():
    data = symbolize(
        [[MAIN]], window=WINDOW._replace(value_types=(SAMPLES, WALL), notices=("said before",))
    )
    assert frames_in(data) == [[Frame("app.Shop.main", "python", "/app.py", 7, 3)]]
    assert data.value_types == (SAMPLES, WALL)
    assert (data.samples[0].values, data.notices) == ((1, 1000), ("said before",))


@pytest.mark.parametrize("option", [{"hide": "libwork"}, {"native": False}])
def test_hidden_time_goes_to_the_caller_and_no_sample_is_dropped(native, option):
    data = symbolize([[*native, MAIN], native], **option)
    assert names_in(data) == [["app.Shop.main"], [markers.NO_PYTHON]]
    assert [it.values for it in data.samples] == [(1, 1000)] * 2


def test_a_native_gap_is_shown_only_among_native_frames():
    stack = [NamedFrame(markers.NATIVE_GAP, "marker"), MAIN]
    assert names_in(symbolize([stack])) == [[markers.NATIVE_GAP, "app.Shop.main"]]
    assert names_in(symbolize([stack], native=False)) == [["app.Shop.main"]]


@pytest.mark.parametrize(
    ("wanted", "path", "expected"),
    [
        ("libc", "/lib/libc.so.6", True),
        ("libc", "/lib/libcrypto.so.3", False),
        ("/lib/libc.so.6", "/lib/libc.so.6", True),
        ("numpy", "/venv/site-packages/numpy/_core/_umath.cpython-312.so", True),
        ("numpy", "/venv/site-packages/numpy.libs/libopenblas-1a2b.so", True),
        ("lib", "/usr/lib/libz.so", False),
        ("*blas*", "/venv/site-packages/numpy.libs/libopenblas-1a2b.so", True),
    ],
)
def test_ways_to_name_a_library(wanted, path, expected):
    assert names_library(wanted, path) == expected


def test_the_interpreters_plumbing_is_hidden_unless_it_is_asked_for(tmp_path):
    renames = "hot_static=list_sort_impl", "entry=_PyObject_MakeTpCall", "unused_export=run_loop"
    library = build(tmp_path / "libpython.so", *[f"-D{it}" for it in renames])
    module, extents = module_of(library, interpreter=True), functions(library)
    stack = [
        frame_at(module, 3),
        frame_at(module, extents["list_sort_impl"].start),
        frame_at(module, extents["_PyObject_MakeTpCall"].start),
        MAIN,
        frame_at(module, extents["run_loop"].start, role="eval"),
        frame_at(module, extents["run_loop"].start, role="root"),
    ]
    assert names_in(symbolize([stack])) == [["list_sort_impl", "app.Shop.main"]]
    assert len(names_in(symbolize([stack], interpreter_frames=True))[0]) == len(stack)


def test_a_custom_symbolizer_comes_first_and_may_decline(built, native):
    hot, calls = functions(built)["hot_static"].start, []

    def symbolizer(*arguments):
        calls.append(arguments)
        inlined = [Frame("inner\udcff", "python", "a.c", 4), Frame("outer", "native")]
        return {hot: inlined, 1: "plain"}.get(arguments[2])

    stack = [frame_at(native[0].module, 1), *native]
    data = symbolize([stack, stack], symbolizer=symbolizer, dwarf=True)
    assert names_in(data)[0] == ["plain", "inner\\udcff", "outer", "entry"]
    assert frames_in(data)[0][1][1:4] == ("native", "a.c", 4)
    assert len(calls) == 3 and calls[1] == (str(built), native[0].module.build_id, hot)


@pytest.mark.parametrize("symbolizer", [lambda *_: 1 / 0, lambda *_: 42, lambda *_: [Frame(1, "")]])
def test_a_failing_custom_symbolizer_costs_only_a_notice(native, symbolizer):
    data = symbolize([native], symbolizer=symbolizer)
    assert names_in(data) == [["hot_static", "entry"]]
    assert len(data.notices) == 1 and "custom symbolizer failed" in data.notices[0]


def test_names_last_from_one_export_to_the_next_and_earlier_profiles_stay_as_they_were(native):
    symbolizer, recording = Symbolizer(Options()), recording_of([[*native, MAIN]])
    first = symbolizer.symbolize(recording)
    count = len(first.locations)
    recording.frames.append(MAIN._replace(line=8))
    samples = [Row(pack_stack([0, 3]), (), (1, 1))]
    second = symbolizer.symbolize(recording._replace(rows=samples))
    assert names_in(second) == [["hot_static", "app.Shop.main"]]
    assert frames_in(second)[0][1].line == 8
    assert second.locations[1] is first.locations[1] and len(first.locations) == count
    assert names_in(symbolizer.symbolize(recording_of([[MAIN]]))) == [["app.Shop.main"]]


def test_a_library_that_was_missing_is_looked_for_again(built, tmp_path):
    module = module_of(built)._replace(path=str(tmp_path / "late.so"))
    recording = recording_of([[frame_at(module, functions(built)["entry"].start)]])
    symbolizer = Symbolizer(Options())
    for _ in range(2):
        assert "is gone" in symbolizer.symbolize(recording).notices[0]
    (tmp_path / "late.so").symlink_to(built)
    assert names_in(symbolizer.symbolize(recording)) == [["entry"]]


def test_a_host_may_list_all_objects_while_we_pause(monkeypatch):
    """gevent does as it patches, and an unfinished tuple that another holds cannot be resized."""
    held = []
    monkeypatch.setattr(pacing, "_SLICE_SECONDS", 0)
    monkeypatch.setattr(pacing._pace, "pause", lambda: held.append(gc.get_objects(0)))
    stack = [MAIN._replace(line=it) for it in range(3)]
    assert names_in(symbolize([stack])) == [["app.Shop.main"] * 3]
    assert pack_stack(pacing.breathe() or it for it in (1, 2)) == pack_stack([1, 2])
