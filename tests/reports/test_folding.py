"""Which frames a report shows."""

import pytest
from reports.profiles import frame, profile, row_of, rows_under
from reports.test_report_command import our_table, pprof_table
from support import run_python

from selfprof._model.profile import Frame
from selfprof._reports.folding import fold
from selfprof._reports.origins import Origins
from selfprof._reports.style import DEFAULT

LIBRARIES = {
    "py": "/usr/lib/libpython3.12.so.1.0",
    "exe": "/usr/bin/python3.11",
    "std": "/usr/lib/python3.12/lib-dynload/_json.cpython-312-x86_64-linux-gnu.so",
    "ext": "/venv/lib/python3.12/site-packages/fast.cpython-312-x86_64-linux-gnu.so",
    "c": "/lib/libc.so.6",
    "z": "/lib/libz.so.1",
}


def frames(text):
    """`name@library` is native, and with "!" a built-in. `importlib` is the import system."""

    def one(word):
        name, _, library = word.partition("@")
        if name == "importlib":
            return Frame("importlib._bootstrap.load", "python", "<frozen importlib._bootstrap>", 9)
        if not library:
            return frame(name.replace("_", " ") if name.startswith("[") else name)
        system_name = "[builtin]" if name.endswith("!") else name
        return Frame(name.rstrip("!"), "native", "", 0, 0, LIBRARIES[library], system_name)

    return [one(word) for word in text.split()]


def folded(text, detail="folded", labels=None):
    data = profile(("app.other", 1), (frames(text), 10, labels), wall=True)
    data = fold(data, Origins(DEFAULT, data), detail)
    return [data.locations[it].frames[0].name for it in reversed(data.samples[1].stack)]


@pytest.mark.parametrize(
    ("stack", "shown"),
    [
        ("app.f dict_get@py _Py_dict_lookup@py", "app.f"),
        ("app.f max!@exe min_max@exe app.key malloc@c", "app.f;max;app.key"),
        ("app.f encoder_call@std memcpy@c", "app.f"),
        ("app.f zlib.compress!@std deflate@z libz.so.1+0x4970@z memcpy@c", "app.f;zlib.compress"),
        ("app.f deflate@z libz.so.1+0x4970@z", "app.f;deflate"),
        ("app.f fast.run!@ext kernel@ext memcpy@c", "app.f;fast.run;kernel;memcpy"),
        ("app.f kernel@ext PyObject_Malloc@py malloc@c", "app.f;kernel"),
        ("app.f write@c sys_write", "app.f;sys_write"),
        ("app.f _Py_RunGC@py gc_collect_main@py free@c", "app.f;[garbage collection]"),
        ("app.f gc_collect_main@py visit@ext app.close", "app.f;[garbage collection];app.close"),
        ("app.f importlib lib.<module> importlib lib.sub.<module> lib.g", "app.f;import lib"),
        ("app.f importlib importlib PyInit_fast@ext", "app.f;import fast"),
        ("app.f importlib importlib stat@c", "app.f;[import]"),
        (
            "lib.f importlib app.<module> importlib lib.<module> lib.g",
            "lib.f;import app;app.<module>;import lib",
        ),
        ("clone@c start_thread@c libz.so.1+0x10@z memcpy@c", "[libz.so.1]"),
        ("app.f [pool] start_thread@c libz.so.1+0x10@z", "app.f;[pool];[libz.so.1]"),
        ("app.f [pool] start_thread@c libz.so.1+0x10@z kernel@ext", "app.f;[pool];kernel"),
    ],
)
def test_insides_fold_into_the_nearest_known_name(stack, shown):
    assert folded(stack) == shown.split(";")
    assert len(folded(stack, "all")) == len(stack.split())


@pytest.mark.parametrize(("state", "last"), [("blocked", "lib.get"), ("runnable", "poll")])
def test_a_wait_is_shown_at_its_python_caller(state, last):
    assert folded("app.f lib.get query@ext poll@c", labels={"state": state})[-1] == last


def test_python_frames_can_be_shown_alone():
    stack = "app.f max!@py [native_gap] kernel@ext app.g write@c sys_write"
    assert folded(stack, "python") == ["app.f", "app.g"]
    assert folded("start_thread@c kernel@ext", "python") == ["[no Python frames]"]


@pytest.mark.parametrize(
    ("flags", "leaf"),
    [
        ([], "max"),
        (["--python-only"], "app.f"),
        (["--all-frames"], "min_max"),
        (["--interpreter-frames"], "min_max"),
        (["-n0"], "min_max"),
        (["-n0", "--python-only"], "app.f"),
        (["--hide=^max$"], "app.f"),
    ],
)
def test_flags_choose_the_frames(cli, flags, leaf):
    old, new = (profile((frames("app.f max!@py min_max@py"), ms)) for ms in (100, 900))
    assert rows_under(cli("report", "a.pb.gz", *flags, a=old).out, "Self")[0].split()[6] == leaf
    assert (
        leaf in rows_under(cli("diff", "a.pb.gz", "b.pb.gz", *flags, b=new).out, "self")[0].split()
    )


def test_a_profile_that_was_recorded_with_interpreter_frames_keeps_them(cli):
    data = profile((frames("app.f _PyEval_EvalFrameDefault@py long_add@py"), 100))
    assert row_of(cli("report", "a.pb.gz", a=data).out, "long_add")


def test_the_split_is_the_same_with_and_without_the_interpreters_symbols(cli):
    named = ["app.f max!@py min_max@py", "app.f scan@std", "app.f kernel@ext PyObject_Free@py"]
    stripped = ["app.f", "app.f", "app.f kernel@ext"]
    for stacks in named, stripped:
        data = profile(*((frames(it), ms) for it, ms in zip(stacks, (500, 300, 200), strict=True)))
        assert "CPU: Python 80.0% · native 20.0%" in cli("report", "a.pb.gz", a=data).out


PROGRAM = """
    import sys, time
    import selfprof

    with selfprof.profile("app.pb.gz", hz=250):
        while time.thread_time() < 1:
            import pydoc
            del sys.modules["pydoc"]
            max(range(50_000))
"""


def test_a_real_profile_is_folded_and_with_no_limit_is_as_in_pprof(cli, tmp_path):
    run_python(tmp_path, PROGRAM)
    out = cli("report", "app.pb.gz").out
    assert "max(range(50_000))" in "".join(rows_under(out, "Your lines")[:2])
    assert "importlib" not in out
    assert "import pydoc" in "".join(rows_under(out, "Self"))
    ours = our_table(cli("report", "app.pb.gz", "-n0", "--sample-type=samples").out)
    assert any("importlib" in name for name in ours)
    assert ours == pprof_table("-sample_index=samples", "app.pb.gz")
