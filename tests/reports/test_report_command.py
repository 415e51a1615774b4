import gzip
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from formats import writing
from reports.profiles import Recorder, contended, deep, profile, row_of, shop
from reports.terminals import Terminal
from support import go_pprof, run, tool

from selfprof._analysis.loading import load
from selfprof._analysis.profile import Profile
from selfprof._formats.suffixes import FINISHED

GO_PROGRAM = """
package main

import ("crypto/sha256"; "os"; "runtime"; "runtime/pprof"; "sort"; "time")

var kept [][]int

func fib(n int) int { if n < 2 { return n }; return fib(n-1) + fib(n-2) }

func main() {
    cpu, _ := os.Create("cpu.pprof")
    pprof.StartCPUProfile(cpu)
    for start := time.Now(); time.Since(start) < 600*time.Millisecond || len(kept) < 100; {
        numbers := make([]int, 9000+fib(26)%2)
        for i := range numbers { numbers[i] = int(sha256.Sum256([]byte{byte(i)})[0]) }
        sort.Ints(numbers)
        kept = append(kept, numbers)
    }
    pprof.StopCPUProfile()
    runtime.GC()
    heap, _ := os.Create("heap.pprof")
    pprof.WriteHeapProfile(heap)
}
"""


@pytest.fixture(scope="module")
def go_profiles(tmp_path_factory):
    directory = tmp_path_factory.mktemp("go")
    (directory / "main.go").write_text(GO_PROGRAM)
    run(tool("go"), "run", "main.go", cwd=directory, timeout=240)
    return directory


def our_table(report):
    """Self, its share, total and its share, for each function. Only for counts."""
    table = report.partition("Function\n")[2].partition("\n\n")[0]
    rows = [re.split(r"  +", line.strip().replace(",", "")) for line in table.splitlines()]
    return {
        row[4]: (int(row[0]), float(row[1][:-1]), int(row[2]), float(row[3][:-1])) for row in rows
    }


def pprof_table(*words):
    report = go_pprof("-top", "-nodefraction=0", "-relative_percentages", *words).stdout
    rows = [line.split(None, 5) for line in report.partition("cum%\n")[2].splitlines()]
    return {
        re.sub(r" \((partial-)?inline\)$", "", name).replace(",", ""): pytest.approx(
            (int(own), float(share[:-1]), int(total), float(total_share[:-1])), abs=0.06
        )
        for own, share, _, total, total_share, name in rows
    }


@pytest.mark.parametrize(
    ("file", "sample_type", "filters"),
    [
        ("cpu.pprof", "samples", []),
        ("cpu.pprof", "samples", ["--focus=sha256", "--hide=fips140"]),
        ("cpu.pprof", "samples", ["--ignore=fib"]),
        ("heap.pprof", "alloc_objects", []),
    ],
)
def test_numbers_equal_those_of_pprof(cli, go_profiles, file, sample_type, filters):
    path = go_profiles / file
    ours = our_table(cli("report", path, "-n0", "--sample-type", sample_type, *filters).out)
    assert "main.main" in ours
    assert ours == pprof_table(f"-sample_index={sample_type}", *filters, path)


def test_files_and_directories_add_up_as_in_pprof(cli):
    os.mkdir("more")
    Profile(shop()).write("more/one.pb.gz")
    other = profile(("app.main;app.main;app.other", 700))
    out = cli("report", "a.pb.gz", "more", "-n0", "--sample-type=samples", a=other).out
    assert our_table(out)["app.main"] == (0, 0, 170, 100)
    assert our_table(out) == pprof_table("-sample_index=samples", "a.pb.gz", "more/one.pb.gz")


@pytest.mark.parametrize(
    ("flags", "share"),
    [
        (["--thread", "one"], "70.0%"),
        (["--endpoint", "GET /cart/<id>", "--thread", "two"], "10.0%"),
        (["--label", "tenant=7"], "40.0%"),
        (["--label", "tenant=7", "--label", "tenant=8"], "40.0%"),
        (["--focus", "score", "--focus", "sys_"], "50.0%"),
        (["--ignore", "libc"], "40.0%"),
    ],
)
def test_filters_say_what_they_keep(cli, flags, share):
    assert f"the filters keep {share} of 1.00 s" in cli("report", "a.pb.gz", *flags, a=shop()).out


def test_a_misspelt_label_lists_the_right_ones(cli):
    assert "of thread are one, two" in cli("report", "a.pb.gz", "--thread=on", a=shop()).out
    for flag in "--label=tenat=7", "--group-by=tenat":
        assert "the labels are endpoint, tenant, thread" in cli("report", "a.pb.gz", flag).out


def test_grouping_adds_a_table_and_roots(cli):
    out = cli("report", "a.pb.gz", "--group-by=thread", "--group-by=tenant", a=shop()).out
    assert row_of(out, "one") == ["700", "ms", "70.0%", "one"]
    assert row_of(out, "[tenant=7]")[:3] == ["400", "ms", "40.0%"]
    assert out.index("[thread=one]") < out.index("[tenant=7]")


@pytest.mark.parametrize("flag", ["--parked", "--label=parked=yes"])
def test_parked_threads_can_be_shown(cli, flag):
    out = cli("report", "a.pb.gz", flag, a=contended()).out
    assert row_of(out, "lib.idle")[:2] == ["90.00", "s"]
    assert "Left out" not in out


def test_grouping_and_filters_keep_tasks_and_parked_threads_apart(cli):
    out = cli("report", "a.pb.gz", "--thread=web", "--group-by=state", a=contended()).out
    assert "the filters keep 60.0% of 10.00 s" in out
    assert "in suspended tasks 33.3%" in out
    assert row_of(out, "web") == ["2.00", "s", "50.0%", "web"]


def test_converting_keeps_parked_threads_and_their_label(cli):
    cli("report", "a.pb.gz", "--parked", "-o", "b.pb.gz", a=contended())
    assert load("b.pb.gz", labels={"parked": "yes"}).wall_ns == 90 * 10**9


def test_a_wall_profile_can_show_its_cpu_time(cli):
    out = cli("report", "a.pb.gz", "--sample-type=cpu", a=contended()).out
    assert row_of(out, "app.crunch")[:3] == ["4.00", "s", "100.0%"]


def test_a_spool_is_sliced_by_time_and_converts_to_every_format(cli):
    recorder = Recorder()
    names = ["first", "second", "third"]
    Path("a.spool").write_bytes(b"".join(writing.segment(recorder.second(name)) for name in names))
    out = cli("report", "a.spool", "--since", "1", "--until", "-0.5").out
    assert "app.first" not in out
    assert row_of(out, "app.third")[:2] == ["500", "ms"]
    for suffix in FINISHED:
        cli("report", "a.spool", "-o", f"b{suffix}")
        content = Path(f"b{suffix}").read_bytes()
        assert b"app.third" in (gzip.decompress(content) if content[0] == 0x1F else content)
    assert '"timeline":{"seconds":2.99' in Path("b.html").read_text()


def test_speedscope_gets_a_spool_in_order_of_time(cli):
    recorder = Recorder()
    names = ["read", "write", "read"]
    Path("a.spool").write_bytes(b"".join(writing.segment(recorder.second(name)) for name in names))
    cli("report", "a.spool", "-o", "a.speedscope.json")
    document = json.loads(Path("a.speedscope.json").read_text())
    frames, stacks = document["shared"]["frames"], document["profiles"][0]["samples"]
    assert [frames[leaf]["name"] for (leaf,) in stacks] == [f"app.{name}" for name in names]


@pytest.mark.parametrize("suffix", [".txt", ".svg", ".html", ".folded", ".speedscope.json"])
def test_5000_frames_convert(cli, suffix):
    cli("report", "a.pb.gz", "-o", f"b{suffix}", a=deep())
    assert "app.leaf" in Path(f"b{suffix}").read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["missing.pb.gz"], "cannot read missing.pb.gz: No such file"),
        (["cut.pb.gz"], "cut short"),
        (["notes.txt"], "not a pprof profile"),
        (["\x1b[2J"], r"cannot read \x1b[2J"),
        (["a.pb.gz", "-o", "b.png"], "the name must end in"),
        (["a.pb.gz", "-o", "nowhere/b.html"], "no such directory"),
        (["a.pb.gz", "-o", "./a.pb.gz"], "it is also an input"),
        (["a.pb.gz", "--focus", "("], "focus must be a regular expression"),
        (["a.pb.gz", "--label", "thread"], "expected KEY=VALUE"),
        (["a.pb.gz", "--sample-type", "wall"], "must be one of samples, cpu"),
        (["a.pb.gz", "--since", "1"], "only a spool can be sliced"),
        (["a.pb.gz", "-n", "-1"], "expected a whole number"),
    ],
)
def test_bad_input_gets_a_clear_error(cli, words, message):
    Profile(shop()).write("a.pb.gz")
    content = Path("a.pb.gz").read_bytes()
    Path("cut.pb.gz").write_bytes(content[:-20])
    Path("notes.txt").write_text("dear diary\n")
    result = cli("report", *words, status=2)
    assert message in result.err
    assert not result.out
    assert Path("a.pb.gz").read_bytes() == content


@pytest.mark.parametrize(("env", "colored"), [({}, True), ({"NO_COLOR": "1"}, False)])
def test_a_terminal_gets_its_width_and_colour_unless_refused(tmp_path, env, colored):
    Profile(profile(("app." + "long" * 50, 100))).write(tmp_path / "a.pb.gz")
    with Terminal("report", tmp_path / "a.pb.gz", columns=60, env=env) as terminal:
        assert terminal.finish() == 0
    report = terminal.text.rpartition("\r\x1b[K")[2]  # after any progress line
    assert ("\x1b[" in report) == colored
    assert max(map(len, re.sub(r"\x1b\[[0-9;]+m", "", report).splitlines())) == 60


def test_a_pipe_gets_whole_names_without_colour(cli):
    out = cli("report", "a.pb.gz", a=profile(("app." + "long" * 50, 100))).out
    assert "long" * 50 in out
    assert "\x1b" not in out


def test_slow_input_shows_progress_which_is_then_erased(tmp_path):
    os.mkfifo(tmp_path / "slow")
    with Terminal("report", tmp_path / "slow", columns=200) as terminal:
        terminal.wait_until(lambda: "reading" in terminal.text)
        (tmp_path / "slow").write_text("main;work 3\n")
        assert terminal.finish() == 0
    assert "reading" not in terminal.text.rpartition("\r\x1b[K")[2]
    assert "work" in terminal.text


def test_a_closed_pipe_ends_it_quietly(tmp_path):
    Profile(shop()).write(tmp_path / "a.pb.gz")
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-m", "selfprof", "report", tmp_path / "a.pb.gz"]
    result = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")


@pytest.mark.parametrize("words", [[], ["--", "doctor"]])
def test_without_a_command_it_lists_them(cli, words):
    listed = re.findall(r"\w+", cli(*words, status=2).err)
    assert {"run", "report", "diff", "top", "doctor"} <= set(listed)
