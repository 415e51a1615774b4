"""pprof files, judged by the real `go tool pprof`."""

import gzip
import re

import pytest
from formats import made
from formats.made import counts, encode, native, profile_of, python, service
from support import go_pprof, run, run_python, tool

from selfprof import Error, Frame, Profile, load, merge
from selfprof._formats.pprof import schema
from selfprof._model.profile import CPU, SAMPLES, IndexedSample, Location, Mapping, ProfileData
from selfprof._support import pacing


def pprof_says(profile, directory, *flags):
    path = directory / "x.pb.gz"
    profile.write(path)
    result = go_pprof(*flags, path)
    assert result.stderr == ""
    return result.stdout


def top(text):
    """Name to flat and cumulative value."""
    rows = re.findall(r"^ *(\d+)\S* +\S+% +\S+% +(\d+)\S* +\S+% +(.*)$", text, re.M)
    return {name.removesuffix(" (inline)"): (int(own), int(total)) for own, total, name in rows}


def test_top_shows_flat_and_cumulative_time(tmp_path):
    text = pprof_says(service(command="app", system_ns=7), tmp_path, "-top", "-unit=ms")
    assert "Type: cpu" in text
    assert "Duration: 2s, Total samples = 1000ms (50.00%)" in text
    assert "#selfprof" not in text
    assert top(text) == {
        "app.parse": (650, 650),
        "longest_match": (300, 300),
        "[lost]": (50, 50),
        "app.main": (0, 800),
        "app.pack": (0, 300),
        "deflate": (0, 300),
        "app.work": (0, 150),
    }


def test_traces_run_from_leaf_to_root_with_inlined_functions(tmp_path):
    text = pprof_says(service(), tmp_path, "-traces")
    assert re.search(r"300ms +longest_match \(inline\)\s+deflate\s+app.pack\s+app.main\n-", text)


def test_tags_show_text_and_numbers(tmp_path):
    text = pprof_says(service(), tmp_path, "-tags")
    assert re.search(r"500\S*ms .*: GET /users/<id>", text)
    assert re.search(r"150\S*ms .*: worker", text)
    assert re.search(r"pid: Total 1\S*s.*\n.*: 41\n", text)


def test_list_puts_time_on_source_lines(tmp_path):
    source = tmp_path / "app.py"
    source.write_text("def f():\n    cheap()\n    costly()\n")
    lines = [([python("app.f", line, str(source))], count) for line, count in [(2, 1), (3, 9)]]
    text = pprof_says(profile_of(*lines), tmp_path, "-list", "app.f")
    assert re.search(r"10ms +10ms +2: +cheap\(\)\n +90ms +90ms +3: +costly\(\)", text)


def test_python_frames_can_be_selected_by_their_mapping(tmp_path):
    text = pprof_says(service(), tmp_path, "-top", "-unit=ms", "-show=selfprof-py")
    assert set(top(text)) == {"app.main", "app.parse", "app.pack", "app.work"}


def test_pprof_leaves_names_as_they_are(tmp_path):
    names = ["app.<module>", "app.f.<locals>.<lambda>", "libz.so+0x1a40", made.AWKWARD_NAMES[-1]]
    same = Location((Frame("Box<T>::get(int)", "native", system_name="Box<T>::get(int)"),))
    profile = profile_of(([*names[:2], native(names[2]), native(names[3]), same], 1))
    assert set(top(pprof_says(profile, tmp_path, "-top"))) == {*names, "Box<T>::get(int)"}


def test_an_empty_profile_opens(tmp_path):
    profile_of().write(tmp_path / "x.pb.gz")
    assert "Total samples = 0" in go_pprof("-top", tmp_path / "x.pb.gz").stdout
    assert load(tmp_path / "x.pb.gz").cpu_ns == 0


def test_five_thousand_frames_open(tmp_path):
    profile = profile_of(([f"app.f{n}" for n in range(5000)], 1))
    text = pprof_says(profile, tmp_path, "-traces")
    assert re.findall(r"app\.f(\d+)", text) == [str(n) for n in reversed(range(5000))]


def test_everything_survives_writing_and_reading(tmp_path):
    labels = {"empty": "", "zero": 0, "digits": "12", "low": -(1 << 63), "odd": "é\n<"}
    kernel = Location((Frame("schedule", "kernel"),))
    profile = profile_of(
        ([*made.AWKWARD_NAMES, native("inner", "outer"), kernel], 3, labels),
        (["alone"], 1 << 30),
        command="app",
        system_ns=12,
        notices=("mind this",),
    )
    profile.write(tmp_path / "x.pprof")
    again = load(tmp_path / "x.pprof")
    assert list(again.samples()) == list(profile.samples())
    assert again._data[3:] == profile._data[3:]


def test_merging_agrees_with_pprof(tmp_path):
    profiles = [service(system_ns=1), profile_of((["app.main", "app.other"], 7), system_ns=2)]
    paths = [tmp_path / "a.pb.gz", tmp_path / "b.pb.gz"]
    for profile, path in zip(profiles, paths, strict=True):
        profile.write(path)
    go_pprof("-proto", "-output", tmp_path / "both.pb.gz", *paths)
    theirs, ours = load(tmp_path / "both.pb.gz"), merge(profiles)
    assert counts(theirs) == counts(ours) == {**made.SERVICE_COUNTS, "app.main;app.other": 7}
    assert theirs._data[3:] == ours._data._replace(elapsed_ns=0)[3:]  # pprof does not know it


def test_what_was_filtered_out_is_not_in_the_file():
    content = gzip.decompress(encode(service().filter(ignore="app.pack")._data, ".pb.gz"))
    assert b"app.parse" in content
    assert b"app.pack" not in content
    assert b"libz" not in content


GO_PROGRAM = """
package main

import ("context"; "os"; "runtime"; "runtime/pprof"; "time")

var kept [][]byte

func step(n int) int { return n*n%7 + n }

func main() {
    cpu, _ := os.Create("cpu.pb.gz")
    pprof.StartCPUProfile(cpu)
    pprof.Do(context.Background(), pprof.Labels("job", "spin"), func(context.Context) {
        for start, n := time.Now(), 0; time.Since(start) < 500*time.Millisecond; {
            for i := 0; i < 100000; i++ { n = step(n) }
            kept = append(kept, make([]byte, 20000+n&1))
        }
    })
    pprof.StopCPUProfile()
    kept = append(kept, make([]byte, 8<<20))
    runtime.GC()
    heap, _ := os.Create("heap.pb.gz")
    pprof.Lookup("allocs").WriteTo(heap, 0)
}
"""


def test_go_profiles_read_as_pprof_reads_them(tmp_path):
    (tmp_path / "main.go").write_text(GO_PROGRAM)
    run(tool("go"), "run", "main.go", cwd=tmp_path)
    for name, value, unit in [("cpu", "cpu", "ns"), ("heap", "alloc_space", "b")]:
        path = tmp_path / f"{name}.pb.gz"
        profile, ours = load(path), {}
        assert profile._data.value_types[-1].name == value
        for sample in profile.samples():
            for function in {frame.name for frame in sample.frames}:
                own, total = ours.get(function, (0, 0))
                amount, is_leaf = sample.values[value], function == sample.frames[0].name
                ours[function] = (own + amount * is_leaf, total + amount)
        text = go_pprof("-top", "-nodefraction=0", "-nodecount=9999", f"-unit={unit}", path).stdout
        assert "main.main" in ours
        assert ours == top(text.replace(" (partial-inline)", ""))
    assert load(tmp_path / "cpu.pb.gz", labels={"job": "spin"}).cpu_ns > 0


def test_writing_gives_way_after_each_small_piece(monkeypatch):
    pauses = []
    monkeypatch.setattr(pacing, "_SLICE_SECONDS", 0)
    monkeypatch.setattr(pacing._pace, "pause", lambda: pauses.append(1))
    encode(profile_of(*[([f"app.f{n}"], 1) for n in range(1000)])._data, ".pb.gz")
    assert len(pauses) >= 4 * 1000 / 32  # of locations, samples, functions and strings


def test_without_protobuf_start_says_what_to_install_and_a_spool_still_works(tmp_path):
    source = """
        import sys
        sys.modules["google"] = None
        import selfprof
        with selfprof.profile("x.spool"):
            pass
        try:
            selfprof.start("x.pb.gz")
        except selfprof.Error as error:
            print(error)
    """
    assert "pip install 'protobuf>=4.25'" in run_python(tmp_path, source).stdout
    assert load(tmp_path / "x.spool").duration_ns > 0


def test_the_ids_of_each_table_count_up_from_1():
    message = schema.Profile()
    content = encode(service().filter(ignore="app.parse")._data, ".pb.gz")
    message.ParseFromString(gzip.decompress(content))
    for table in (message.location, message.function, message.mapping):
        assert [it.id for it in table] == list(range(1, len(table) + 1)) != []


EDGES = [0, 1, 127, 128, 16_383, 16_384, 1 << 35, (1 << 63) - 1, -1, -(1 << 63)]


@pytest.mark.parametrize("number", EDGES)
def test_numbers_of_every_length_are_read_back_by_protobuf(tmp_path, number):
    frame = Frame("f" * 200, "native", "f.c", number, number, "/lib/f.so")
    place = Location((frame,) * 30, number % (1 << 64), Mapping("/lib/f.so", "ab", 1, 1 << 63, 3))
    sample = IndexedSample((0,) * 9000, (("n", number),), (1, number))
    data = ProfileData((SAMPLES, CPU), [place], [sample], period=number, start_ns=number)
    Profile(data).write(tmp_path / "x.pb.gz")
    again = load(tmp_path / "x.pb.gz")._data
    assert again._replace(locations=again.locations[:1]) == data


@pytest.mark.parametrize("number", [1 << 63, 1 << 64, -(1 << 63) - 1])
def test_a_value_beyond_64_bits_is_refused(number):
    data = service()._data
    with pytest.raises(Error, match="does not fit in a pprof file"):
        encode(data._replace(samples=[IndexedSample((0,), (), (1, number))]), ".pb.gz")


@pytest.mark.parametrize("implementation", ["", "python"])
def test_the_hosts_own_profile_proto_does_not_clash(tmp_path, implementation):
    service().write(tmp_path / "x.pb.gz")
    source = """
        from google.protobuf import descriptor_pb2, descriptor_pool
        import selfprof
        selfprof.load("x.pb.gz").write("y.pb.gz")
        theirs = descriptor_pb2.FileDescriptorProto(name="profile.proto", package="pprof")
        theirs.message_type.add(name="Profile")
        descriptor_pool.Default().AddSerializedFile(theirs.SerializeToString())
        selfprof.load("y.pb.gz").write("z.pb.gz")
    """
    env = {"PROTOCOL_BUFFERS_PYTHON_IMPLEMENTATION": implementation} if implementation else {}
    assert run_python(tmp_path, source, env=env).stderr == ""
    assert counts(load(tmp_path / "z.pb.gz")) == made.SERVICE_COUNTS
