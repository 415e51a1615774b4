"""What a release offered and stored goes on working. Each release has a folder of its own."""

import json
import re
import sys
from pathlib import Path

import pytest
from compatibility import surface
from support import package, run, run_program, run_python

import selfprof

RELEASE = Path(__file__).parent / "release-587ac8f"
PINNED = json.loads((RELEASE / "surface.json").read_text())
STORED = json.loads((RELEASE / "samples.json").read_text())
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@pytest.fixture(scope="module")
def present():
    for name in ("celery", "django", "flask"):
        package(name)
    return json.loads(run(sys.executable, surface.__file__).stdout)


@pytest.mark.parametrize("name", PINNED["names"])
def test_a_name_takes_the_arguments_that_it_took(present, name):
    old, new = PINNED["names"][name], present["names"][name]
    assert [it for it in old if it not in new] == []
    if not name.endswith(" bases"):
        positional = [it for it in old if it[1] in POSITIONAL]
        assert new[: len(positional)] == positional
        assert [it for it in new if it not in old and it[2] is None and "VAR" not in it[1]] == []


def test_flags_options_and_stats_keys_remain(present):
    assert {flag: present["flags"].get(flag) for flag in PINNED["flags"]} == PINNED["flags"]
    assert set(PINNED["options"]) <= set(present["options"])
    assert set(PINNED["stats"]) <= set(present["stats"])


def test_defaults_remain(tmp_path):
    source = """
    from selfprof._support.options import DIRECTORY_BYTES, resolve
    print(json.dumps({**resolve({}, web=True)._asdict(), "max_bytes": DIRECTORY_BYTES}))
    """
    defaults = json.loads((RELEASE / "defaults.json").read_text())
    found = run_program(tmp_path, source)
    assert {name: found[name] for name in defaults} == defaults


@pytest.mark.parametrize("name", STORED)
def test_a_stored_file_opens_whole(name):
    assert surface.samples_of(RELEASE / name) == STORED[name]
    assert STORED[name]["samples"]


def test_outputs_keep_their_names(tmp_path):
    source = """
    import os, selfprof
    from selfprof.contrib.wsgi import ProfilerMiddleware
    for output in ("each/", "by-{pid}.folded"):
        with selfprof.profile(output):
            pass
    open("run.spool", "w").write("what a killed process left " * 9)
    with selfprof.profile("run.spool"):
        pass
    selfprof.start("forked.pb.gz")
    if os.fork() == 0:
        raise SystemExit
    os.wait()
    selfprof.stop()
    def app(environ, start_response):
        environ["selfprof.route"] = "/a/<b>"
        return [b"%d" % sum(range(10**6))]
    ProfilerMiddleware(app, slow_requests=0.001)({"REQUEST_METHOD": "GET"}, None)
    selfprof.start()
    """
    run_python(tmp_path, source)
    stamped = r"selfprof-\d{8}T\d{6}Z-\d+-[0-9a-f]{8}-000001"
    patterns = [
        r"by-\d+\.folded",
        rf"each/{stamped}\.pb\.gz",
        r"forked\.\d+\.pb\.gz",
        r"forked\.pb\.gz",
        r"main\.py",
        r"run\.previous\.spool",
        r"run\.spool",
        r"selfprof-\d+\.pb\.gz",
        rf"selfprof-slow/{stamped}-\d+ms-GET-a-b\.pb\.gz",
    ]
    files = sorted(str(it.relative_to(tmp_path)) for it in tmp_path.rglob("*") if it.is_file())
    assert re.fullmatch("\n".join(patterns), "\n".join(files)), files


def test_every_suffix_is_still_written(tmp_path):
    profile = selfprof.load(RELEASE / "cpu.pb.gz")
    for suffix in "pb.gz pprof html svg folded speedscope.json firefox.json txt".split():  # noqa: SIM905
        profile.write(tmp_path / f"out.{suffix}")
        assert (tmp_path / f"out.{suffix}").stat().st_size > 0


def test_the_route_answers_as_it_did(tmp_path):
    source = """
    import urllib.request
    from selfprof.contrib.server import serve
    with serve(0, token="t") as server:
        burn(0.1)
        url = f"http://127.0.0.1:{server.port}/debug/pprof/profile?seconds=1"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        opener.addheaders = [("Authorization", "Bearer t")]
        answers = [opener.open(url + it) for it in ("", "&format=html")]
        print(json.dumps([it.headers["Content-Type"] for it in answers]))
    """
    found = run_program(tmp_path, source, env={"TMPDIR": str(tmp_path)})
    assert found == ["application/octet-stream", "text/html; charset=utf-8"]
