"""Checks an installation that cannot sample: without_sampling.py CAUSE

The current directory holds what with_sampling.py left there, on Linux.
"""

import contextlib
import io
import logging
import os
import sys
from pathlib import Path

import selfprof
from selfprof._cli import main
from selfprof.contrib.wsgi import ProfilerMiddleware

cause = sys.argv[1]


def command(*words, status=0):
    with contextlib.redirect_stdout(io.StringIO()) as out, contextlib.redirect_stderr(out):
        assert main(list(words)) == status, out.getvalue()
    return out.getvalue()


def application(environ, start_response):
    start_response("200 OK", [])
    return [b"served"]


for begin in (selfprof.start, selfprof.profile().__enter__):
    try:
        begin()
    except selfprof.UnsupportedError as error:
        assert cause in str(error), error
    else:
        raise AssertionError("sampling began")
assert cause in command("doctor", status=1)
assert cause in command("run", __file__, status=2)

both = [selfprof.load(name) for name in ("cpu.pb.gz", "cpu.spool")]
assert selfprof.merge(both).cpu_ns == both[0].cpu_ns + both[1].cpu_ns > 0
os.environ["SELFPROF_DWARF"] = "0"  # it is slow, and has been read once
assert sum(it.count for it in selfprof.read_samples("cpu.spool")) > 0
for suffix in ("pb.gz", "html", "svg", "folded", "speedscope.json", "txt"):
    Path(f"out.{suffix}").write_text("to be replaced")
    command("report", "cpu.pb.gz", "cpu.pb.gz", "-o", f"out.{suffix}")
    assert suffix == "pb.gz" or b"compress" in Path(f"out.{suffix}").read_bytes(), suffix
assert selfprof.load("out.pb.gz").cpu_ns == 2 * both[0].cpu_ns
assert "__main__.work" in command("report", "cpu.spool")
assert "%" in command("top", "cpu.spool")
assert "__main__.work" in command("diff", "cpu.pb.gz", "out.pb.gz")
command("diff", "cpu.pb.gz", "out.pb.gz", "-o", "diff.html")

warnings = io.StringIO()
logging.getLogger("selfprof").addHandler(logging.StreamHandler(warnings))
served = ProfilerMiddleware(application, output="profiles/", hz=200)
for _ in range(3):
    with selfprof.labels(tenant="acme"):
        response = served({"REQUEST_METHOD": "GET", "PATH_INFO": "/"}, lambda *_: None)
        assert list(response) == [b"served"]
[warning] = warnings.getvalue().splitlines()
assert cause in warning, warning
assert not Path("profiles").exists()
print("reports")
