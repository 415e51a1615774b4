"""Profile, `load` and `merge`, as a program uses them."""

import os
import pickle
import stat

import pytest
from formats import made
from formats.made import PERIOD, SECOND, SERVICE_COUNTS, counts, native, profile_of, service
from support import run_python

from selfprof import Error, Frame, Profile, load, merge
from selfprof._model.profile import CPU, SAMPLES, WALL, ValueType


def test_totals_and_samples():
    profile = service(notices=("mind this",))
    assert (profile.cpu_ns, profile.wall_ns, profile.duration_ns) == (SECOND, 0, 2 * SECOND)
    assert profile.notices == ("mind this",)
    assert repr(profile) == "<selfprof.Profile: 1.00 s cpu over 2.00 s>"
    first = next(profile.samples())
    assert first.frames[0] == Frame("app.parse", "python", "/srv/app.py", 1, 1)
    assert first.labels == {"pid": 41, "thread": "MainThread", "endpoint": "GET /users/<id>"}
    assert (first.count, first.cpu_ns) == (50, 50 * PERIOD)
    assert first.values == {"samples": 50, "cpu": 50 * PERIOD}


def test_a_profile_prints_shows_in_a_notebook_and_pickles():
    profile = pickle.loads(pickle.dumps(service()))
    assert "app.parse" in str(profile)
    assert "\x1b" not in str(profile)
    assert profile._repr_html_().startswith("<")


@pytest.mark.parametrize(
    ("filters", "samples"),
    [
        ({"focus": "parse"}, 65),
        ({"focus": "libz"}, 30),
        ({"focus": r"app\.py"}, 95),
        ({"focus": "parse", "ignore": "work"}, 50),
        ({"labels": {"thread": "worker"}}, 15),
        ({"labels": {"thread": ["worker", "MainThread"], "pid": "41"}}, 95),
        ({"labels": {"tenant": "acme"}}, 0),
        ({"hide": "."}, 100),
    ],
)
def test_filters_keep_the_right_samples(filters, samples):
    profile = service()
    assert profile.filter(**filters).cpu_ns == samples * PERIOD
    assert counts(profile) == SERVICE_COUNTS


def test_a_hidden_librarys_time_goes_to_its_caller(tmp_path):
    service().write(tmp_path / "x.pb.gz")
    for profile in (service().filter(hide="libz"), load(tmp_path / "x.pb.gz", hide=["libz"])):
        assert counts(profile)["app.main;app.pack"] == 30
        assert profile.cpu_ns == SECOND


def test_rewriting_renames_and_drops_frames_but_never_samples():
    def shorten(frame):
        return frame._replace(name=frame.name[4:]) if frame.kind == "python" else None

    expected = {"main;parse": 50, "main;pack": 30, "work;parse": 15, "[hidden]": 5}
    assert counts(service().rewrite(shorten)) == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda it: it.filter(focus="("), "focus must be a regular expression"),
        (lambda it: it.filter(hide=["libz"]), "hide must be a regular expression"),
        (lambda it: it.filter(ignore=b"x"), "ignore must be a regular expression"),
        (lambda it: it.filter(labels="a=b"), "labels must be a dict"),
        (lambda it: it.rewrite("name"), "takes a function"),
        (lambda it: it.rewrite(lambda frame: frame.name), "must return a valid Frame"),
        (lambda it: it.rewrite(lambda frame: frame._replace(line="1")), "valid Frame"),
        (lambda it: it.write("x.json"), r"must end in one of \.pb\.gz"),
        (lambda it: it.write("x.spool"), "written while sampling"),
        (lambda it: it.write(None), "expected the path"),
        (lambda it: it.write("nowhere/x.folded"), "cannot write nowhere/x.folded: No such file"),
        (lambda it: merge([]), "no profiles"),
        (lambda it: merge(it), "takes a list"),
        (lambda it: merge([it, "x.pb.gz"]), r"load\(\) reads a file"),
        (lambda it: load(3), "expected the path"),
        (lambda it: load("."), "holds no profiles"),
        (lambda it: load("x", since="1s"), "since must be a number"),
        (lambda it: load("x", since=2, until=1), "must be before"),
    ],
)
def test_misuse_is_named(call, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(Error, match=message):
        call(service())
    assert os.listdir() == []


def with_types(*types):
    data = profile_of((["app.f"], 1))._data
    samples = [data.samples[0]._replace(values=(1, *[PERIOD] * len(types)))]
    return Profile(data._replace(value_types=(SAMPLES, *types), samples=samples))


def test_merging_adds_samples_and_durations():
    both = merge(service(period=period) for period in (PERIOD, PERIOD // 10))
    assert counts(both) == {stack: 2 * count for stack, count in SERVICE_COUNTS.items()}
    assert (len(list(both.samples())), both.duration_ns) == (4, 4 * SECOND)
    assert both._data.period == PERIOD // 10


def test_a_library_is_the_same_at_another_address():
    moved = made.LIBZ._replace(start=made.LIBZ.start + 4096, end=made.LIBZ.end + 4096)
    both = merge(profile_of(([native("crc32", mapping=it)], 1)) for it in (made.LIBZ, moved))
    assert [sample.count for sample in both.samples()] == [2]


def test_merging_wall_with_cpu_keeps_cpu_and_says_so():
    both = merge([with_types(CPU, WALL), with_types(CPU)])
    assert (both.cpu_ns, both.wall_ns) == (2 * PERIOD, 0)
    assert "wall/nanoseconds is left out" in both.notices[0]


def test_unlike_events_do_not_merge():
    with pytest.raises(Error, match=r"cannot merge .*cpu/nanoseconds .*page-faults/count"):
        merge([with_types(CPU), with_types(ValueType("page-faults", "count"))])


def test_a_directory_is_merged_without_its_other_files(tmp_path):
    service().write(tmp_path / "a.pb.gz")
    service().write(tmp_path / "a.speedscope.json")
    made.spool_file(tmp_path, made.run_of(1))
    (tmp_path / ".half-written.pb.gz").write_bytes(b"\x1f")
    profile = load(tmp_path)
    assert counts(profile) == {**SERVICE_COUNTS, "app.main;app.f": 5, "app.main;app.g": 5}
    assert {sample.time_ns for sample in profile.samples()} == {0}


def test_a_file_deleted_while_its_directory_is_read_is_passed_over(tmp_path):
    for name in ("a.pb.gz", "b.pb.gz"):
        service().write(tmp_path / name)
    profile = load(tmp_path, progress=lambda _: (tmp_path / "b.pb.gz").unlink(missing_ok=True))
    assert profile.cpu_ns == SECOND


def test_writing_keeps_links_and_permissions(tmp_path):
    target, link = tmp_path / "target", tmp_path / "x.FOLDED"
    target.touch(0o600)
    link.symlink_to(target)
    service().write(link)
    assert link.is_symlink()
    assert stat.S_IMODE(target.stat().st_mode) == 0o600
    assert counts(load(target)) == SERVICE_COUNTS


def test_a_pipe_that_nobody_reads_is_an_error_and_not_a_hang(tmp_path):
    os.mkfifo(tmp_path / "x.folded")
    with pytest.raises(Error, match="cannot write"):
        service().write(tmp_path / "x.folded")


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path):
    service().write(tmp_path / "x.folded")
    source = """
        import resource, selfprof
        profile = selfprof.load("x.folded")
        resource.setrlimit(resource.RLIMIT_FSIZE, (10, 10))
        try:
            profile.write("x.folded")
        except selfprof.Error as error:
            print(error)
    """
    result = run_python(tmp_path, source, env={"PYTHONDONTWRITEBYTECODE": "1"})
    assert result.stdout == "cannot write x.folded: File too large\n"
    assert sorted(os.listdir(tmp_path)) == ["main.py", "x.folded"]
    assert counts(load(tmp_path / "x.folded")) == SERVICE_COUNTS
