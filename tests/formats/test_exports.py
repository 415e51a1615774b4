"""Folded stacks, speedscope and the Firefox Profiler, read back as their viewers read them."""

import json
from collections import Counter

import pytest
from formats import made
from formats.made import AWKWARD_NAMES, PERIOD, SERVICE_COUNTS, counts, encode, profile_of, service

from selfprof import load


def speedscope(profile):
    """Thread name to a list of names (root first) and nanoseconds."""
    document = json.loads(encode(profile._data, ".speedscope.json"))
    assert document["$schema"] == "https://www.speedscope.app/file-format-schema.json"
    frames, threads = document["shared"]["frames"], {}
    for frame in frames:
        assert {key: type(value) for key, value in frame.items()}.items() <= {
            ("name", str),
            ("file", str),
            ("line", int),
        }
    for it in document["profiles"]:
        assert (it["type"], it["unit"]) == ("sampled", "nanoseconds")
        assert it["endValue"] - it["startValue"] == sum(it["weights"])
        stacks = [[frames[index]["name"] for index in stack] for stack in it["samples"]]
        threads[it["name"]] = list(zip(stacks, it["weights"], strict=True))
    return threads


def firefox_document(profile):
    document = json.loads(encode(profile._data, ".firefox.json"))
    tables = [it for it in document["shared"].values() if isinstance(it, dict)]
    for table in tables + [thread["samples"] for thread in document["threads"]]:
        assert {len(it) for it in table.values() if isinstance(it, list)} == {table["length"]}
    return document


def firefox(profile):
    """As `speedscope` gives it."""
    document = firefox_document(profile)
    shared = document["shared"]

    def names(node):
        found = []
        while node is not None:
            function = shared["frameTable"]["func"][shared["stackTable"]["frame"][node]]
            found.append(shared["stringArray"][shared["funcTable"]["name"][function]])
            node, child = shared["stackTable"]["prefix"][node], node
            assert node is None or node < child
        return found[::-1]

    return {
        it["name"]: [
            (names(stack), round(weight * made.MS))
            for stack, weight in zip(it["samples"]["stack"], it["samples"]["weight"], strict=True)
        ]
        for it in document["threads"]
    }


viewers = pytest.mark.parametrize("view", [speedscope, firefox])


@viewers
def test_each_thread_has_its_stacks_and_the_heaviest_is_first(view):
    threads, found = view(service()), Counter()
    assert list(threads) == ["MainThread", "worker", "process"]
    for samples in threads.values():
        found.update({";".join(names): ns // PERIOD for names, ns in samples})
    assert found == SERVICE_COUNTS


@viewers
def test_names_stay_text(view):
    profile = profile_of((AWKWARD_NAMES, 1, {"thread": AWKWARD_NAMES[0]}))
    assert view(profile) == {AWKWARD_NAMES[0]: [(AWKWARD_NAMES, PERIOD)]}


@viewers
def test_an_empty_profile_has_one_empty_thread(view):
    assert view(profile_of()) == {"process": []}


@viewers
def test_a_spools_samples_keep_their_order(view, tmp_path):
    (recording,) = made.run_of(1)
    samples = [it._replace(labels=()) for it in recording.rows]
    profile = load(made.spool_file(tmp_path, [recording._replace(rows=samples)]))
    assert [names[-1] for names, _ in view(profile)["process"]] == ["app.f", "app.g"] * 5


def test_firefox_gets_times_lines_and_processes(tmp_path):
    document = firefox_document(load(made.spool_file(tmp_path, made.run_of(1))))
    assert document["meta"]["startTime"] == made.START / made.MS
    assert document["meta"]["interval"] == 10
    assert {(it["pid"], it["name"]): it["samples"]["time"] for it in document["threads"]} == {
        ("41", "MainThread"): [0, 200, 400, 600, 800],
        ("41", "worker"): [100, 300, 500, 700, 900],
    }
    assert set(document["shared"]["frameTable"]["line"]) == {2}
    assert document["meta"]["extra"] == []


def test_firefox_is_told_when_the_times_are_made_up():
    (section,) = firefox_document(service())["meta"]["extra"]
    assert "no sample times" in section["entries"][0]["value"]


def test_folded_has_one_line_for_each_stack():
    lines = encode(service()._data, ".folded").decode().splitlines()
    assert lines == sorted(f"{stack} {count}" for stack, count in SERVICE_COUNTS.items())


def test_folded_counts_time_that_has_no_samples_and_keeps_the_total():
    data = profile_of(*[([f"f{n}"], 1) for n in range(100)])._data
    thirds = [it._replace(values=(0, PERIOD // 3)) for it in data.samples]
    lines = encode(data._replace(samples=thirds), ".folded").splitlines()
    assert sum(int(line.split()[1]) for line in lines) == 33


def test_no_name_can_end_a_frame_or_a_line_of_folded_stacks(tmp_path):
    profile_of(*[([name, name], 2) for name in AWKWARD_NAMES]).write(tmp_path / "x.folded")
    text = (tmp_path / "x.folded").read_text()
    assert len(text.splitlines()) == len(AWKWARD_NAMES)
    assert "semi\\x3bcolon 12;semi\\x3bcolon 12 2\n" in text
    assert "\x1b" not in text
    samples = load(tmp_path / "x.folded").samples()
    assert [(len(it.frames), it.count) for it in samples] == [(2, 2)] * len(AWKWARD_NAMES)


def test_five_thousand_frames_work_in_every_format(tmp_path):
    frames = [made.code_frame(f"f{n}") for n in range(5000)]
    names = [f"app.f{n}" for n in reversed(range(5000))]
    sample = made.Row(made.pack_stack(range(5000)), (), (1, PERIOD), made.START)
    profile = load(made.spool_file(tmp_path, [made.Recording(made.window(0), frames, [sample])]))
    assert speedscope(profile) == firefox(profile) == {"process": [(names, PERIOD)]}
    for name in ("x.pb.gz", "x.folded"):
        profile.write(tmp_path / name)
        assert counts(load(tmp_path / name)) == {";".join(names): 1}
