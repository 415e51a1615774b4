"""start, snapshot, stop, stats and profile, as the manual describes them."""

import os

import pytest
from support import PRELUDE, chance_error, go_pprof, run_program, run_python, seconds_in

import selfprof


def test_a_snapshot_is_the_profile_so_far_and_sampling_goes_on(tmp_path):
    source = """
    def first(): burn(0.2)
    def second(): burn(0.2)
    selfprof.start(hz=1000)
    first()
    selfprof.snapshot().write("early.pb.gz")
    second()
    selfprof.stop().write("late.pprof")
    """
    run_program(tmp_path, source)
    early, late = selfprof.load(tmp_path / "early.pb.gz"), selfprof.load(tmp_path / "late.pprof")
    assert seconds_in(early, "__main__.second") == 0
    for profile, function in ((early, "first"), (late, "first"), (late, "second")):
        assert abs(seconds_in(profile, f"__main__.{function}") - 0.2) <= chance_error(0.2, 1000)
    assert sorted(os.listdir(tmp_path)) == ["early.pb.gz", "late.pprof", "main.py"]


def test_calls_out_of_order_raise_and_leave_the_profiler_working(tmp_path):
    source = """
    def error_of(call):
        try:
            call()
        except selfprof.Error as error:
            return str(error)
    errors = [error_of(selfprof.stop), error_of(selfprof.snapshot)]
    selfprof.start()
    errors.append(error_of(selfprof.start))
    with selfprof.profile() as block:
        errors += [error_of(lambda: block.profile), error_of(block.__enter__)]
    burn(0.1)
    assert selfprof.stop().filter(focus="burn").cpu_ns >= 0.05e9
    print(json.dumps([*errors, error_of(selfprof.stop)]))
    """
    expected = ["not started", "not started", "already started", "after", "in use", "not started"]
    for error, words in zip(run_program(tmp_path, source), expected, strict=True):
        assert words in error


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"hz": 0}, "hz must be a whole number from 1 to 10000, not 0"),
        ({"hz": 99.5}, "hz must be"),
        ({"hz": True}, "hz must be"),
        ({"hz": float("nan")}, "hz must be"),
        ({"mode": "gpu"}, "mode must be cpu or wall, not 'gpu'"),
        ({"clock": 3}, "clock must be auto, timer or perf"),
        ({"interval": -1}, "interval must be"),
        ({"labels": ["a"]}, "labels must be"),
        ({"hertz": 5}, "unknown option 'hertz'"),
        ({"event": "cycles", "mode": "wall"}, "cannot be combined"),
        ({"output": "profile.doc"}, "cannot tell the format"),
        ({"output": "missing/x.pb.gz"}, "missing/x.pb.gz: No such file or directory"),
        ({"output": "/proc/x.pb.gz"}, "cannot write /proc/x.pb.gz"),
        ({"output": "/proc/profiles/"}, "cannot make the directory"),
        ({"output": "x" * 300 + ".pb.gz"}, "File name too long"),
        ({"output": "a\0.pb.gz"}, "output must be"),
        ({"output": 7}, "output must be"),
    ],
)
def test_bad_options_are_refused_before_anything_starts(tmp_path, monkeypatch, options, words):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(selfprof.Error, match=words):
        selfprof.start(**options)
    assert not selfprof.stats()["running"]
    assert not os.listdir(tmp_path)


def test_the_environment_ranks_last(tmp_path):
    source = """
    selfprof.start(hz=50)
    burn(0.1)
    print(json.dumps(selfprof.stats()))
    """
    environment = {"SELFPROF_HZ": "200", "SELFPROF_MODE": "wall", "SELFPROF_OUTPUT": "e.pb.gz"}
    stats = run_program(tmp_path, source, env={**environment, "SELFPROF_LABELS": "zone=eu, v=2"})
    assert (stats["hz"], stats["mode"]) == (50, "wall")
    assert {it.labels["zone"] for it in selfprof.load(tmp_path / "e.pb.gz").samples()} == {"eu"}


def test_a_bad_variable_is_named(monkeypatch):
    monkeypatch.setenv("SELFPROF_HZ", "fast")
    with pytest.raises(selfprof.Error, match=r"SELFPROF_HZ must be .* not 'fast'"):
        selfprof.start()


def test_without_stop_or_output_the_profile_is_written_at_exit_and_named(tmp_path):
    result = run_python(tmp_path, PRELUDE + "selfprof.start(); burn(0.2); print(os.getpid())")
    name = f"selfprof-{result.stdout.strip()}.pb.gz"
    assert result.stderr == f"selfprof: wrote {name}\n"
    assert seconds_in(selfprof.load(tmp_path / name), "__main__.burn") >= 0.1


def test_the_output_stays_where_it_was_when_the_program_moves(tmp_path):
    pid = run_program(
        tmp_path, "selfprof.start('at-{pid}.txt'); os.chdir('/'); burn(0.1); print(os.getpid())"
    )
    assert "__main__.burn" in (tmp_path / f"at-{pid}.txt").read_text()


def test_a_block_that_raises_still_has_its_profile(tmp_path):
    source = """
    try:
        with selfprof.profile("out.pb.gz") as block:
            burn(0.1)
            raise KeyError
    except KeyError:
        print(block.profile.filter(focus="burn").cpu_ns / 1e9)
    """
    seconds = run_program(tmp_path, source)
    assert seconds == seconds_in(selfprof.load(tmp_path / "out.pb.gz"), "__main__.burn") >= 0.05


def test_go_tool_pprof_reads_a_real_profile(tmp_path):
    source = """
    import zlib
    def hot():
        end = time.thread_time() + 0.3
        while time.thread_time() < end:
            for _ in range(100_000): pass  # the hot line
    def squeeze():
        end, noise = time.thread_time() + 0.1, os.urandom(1 << 18)
        while time.thread_time() < end:
            zlib.compress(noise)
    with selfprof.profile("out.pb.gz", hz=1000, labels={"release": "r1"}):
        with selfprof.labels(tenant="acme"):
            hot()
        squeeze()
    """
    run_program(tmp_path, source)

    def pprof(*arguments):
        result = go_pprof(*arguments, "out.pb.gz", cwd=tmp_path)
        assert result.stderr == ""
        return result.stdout

    first_row = pprof("-top").split("cum%\n")[1].splitlines()[0]
    assert first_row.endswith("__main__.hot")
    traces = [trace.split() for trace in pprof("-traces").split("-----------+")]
    assert any(
        it[-2:] == ["__main__.squeeze", "__main__.<module>"] and "deflate" in it for it in traces
    )
    assert all(word in pprof("-tags") for word in ("acme", "r1", "MainThread", "pid"))
    assert "squeeze" not in pprof("-top", "-tagfocus=tenant=acme")
    listed = [line.split() for line in pprof("-unit=ms", "-list=__main__.hot").splitlines()]
    (hot_line,) = [words for words in listed if words[-2:] == ["hot", "line"]]
    assert abs(float(hot_line[1].removesuffix("ms")) / 1000 - 0.3) <= chance_error(0.3, 1000)
