"""RQ's jobs, with a real worker and a real Redis."""

import subprocess
import time

import pytest
from support import PRELUDE, chance_error, package, run, seconds_in, tool

import selfprof


@pytest.fixture
def redis_url(tmp_path_factory):
    socket = tmp_path_factory.mktemp("redis") / "socket"
    command = [tool("redis-server"), "--port", "0", "--unixsocket", socket, "--save", ""]
    with subprocess.Popen(command, cwd=socket.parent, stdout=subprocess.DEVNULL) as server:
        while not socket.exists() and server.poll() is None:
            time.sleep(0.01)
        yield f"unix://{socket}"
        server.terminate()


@pytest.mark.parametrize("worker", ["rq.Worker", "rq.SimpleWorker"])
def test_jobs_are_kept_and_labelled_by_name(tmp_path, redis_url, worker):
    queue = package("rq").Queue(connection=package("redis").Redis.from_url(redis_url))
    (tmp_path / "jobs.py").write_text(
        f"{PRELUDE}\ndef resize(): burn(0.2)\ndef fail(): burn(0.2); raise ValueError"
    )
    (tmp_path / "settings.py").write_text(
        "import selfprof.contrib.rq\nselfprof.contrib.rq.install(output='out/')"
    )
    jobs = [queue.enqueue(f"jobs.{it}") for it in ("resize", "fail", "resize")]
    flags = ["--burst", "--url", redis_url, "-c", "settings", "-w", worker]
    run(tool("rq"), "worker", *flags, cwd=tmp_path)
    assert [it.get_status() for it in jobs] == ["finished", "failed", "finished"]
    profile = selfprof.load(tmp_path / "out")
    assert profile.requests == {"jobs.resize": 2, "jobs.fail": 1}
    for name, truth in ("jobs.resize", 0.4), ("jobs.fail", 0.2):
        seen = seconds_in(profile.filter(labels={"task": name}), name)
        assert abs(seen - truth) <= chance_error(truth, 100) / 2
