"""The middleware under the servers that people run."""

import os
import shutil
import signal
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from support import chance_error, go_pprof, names, run, seconds_in, tool, unavailable
from web.serving import (
    APPS,
    ROUTE,
    TOKEN,
    granian,
    gunicorn,
    hypercorn,
    running,
    seconds_by,
    uvicorn,
    uwsgi,
    wait_until,
)

import selfprof
from selfprof._record.plan import perf_refusal

VIEWS = {"/light": "work.light", "/heavy/7": "work.heavy", "/stream": "work.stream"}
SERVERS = {
    "gunicorn-sync-preload-django": lambda: gunicorn("--preload", "django_app:wsgi"),
    "gunicorn-gthread-flask": lambda: gunicorn("--threads=3", "flask_app:app"),
    "gunicorn-gevent-flask": lambda: gunicorn("--worker-class=gevent", "flask_app:app"),
    "uwsgi-threads-flask": lambda: uwsgi("--processes=2", "--threads=2", "--module=flask_app:app"),
    "uvicorn-fastapi": lambda: uvicorn("--workers=2", "fastapi_app:app"),
    "uvicorn-django": lambda: uvicorn("--workers=2", "django_app:asgi"),
    "granian-wsgi-flask": lambda: granian("wsgi", "--blocking-threads=3", "flask_app:app"),
    "granian-asgi-fastapi": lambda: granian("asgi", "fastapi_app:app"),
    "hypercorn-fastapi": lambda: hypercorn("hypercorn_app:app"),
    "runserver": lambda: [sys.executable, APPS / "django_app.py", "runserver", "127.0.0.1:0"],
}


@pytest.mark.parametrize("name", SERVERS)
def test_one_profile_has_the_cpu_of_each_endpoint_in_all_workers(tmp_path, name):
    """On a loaded machine, 3 points takes more samples than timers give in a second."""
    if refusal := perf_refusal("cpu", kernel=False):
        unavailable(refusal)
    with running(tmp_path, SERVERS[name](), token=TOKEN, hz=2000, output="out.pb.gz") as server:
        server.meet_workers(1 if name == "runserver" else 2)
        paths = list(VIEWS) * 8
        receipts = server.visit(paths)
        url = f"http://me:{TOKEN}@127.0.0.1:{server.port}{ROUTE}?seconds=200"
        go_pprof(
            "-proto",
            "-output",
            tmp_path / "got.pprof",
            url,
            env={"PPROF_TMPDIR": str(tmp_path / "tmp")},
        )
        scraped = server.profile(agent="Alloy/v1.12.0 (linux; binary)")
        if name == "runserver":  # on Ctrl-C, the reloader gives its child only 0.25 s
            os.kill(receipts[0][0], signal.SIGINT)
            server.process.wait(60)
        server.stop()
        assert server.history() == []
        assert server.process.returncode == 0 or name.startswith(("runserver", "uvicorn"))
        assert "selfprof:" not in server.log() and "Traceback" not in server.log()

    template = "GET /heavy/{id}" if "fastapi" in name else "GET /heavy/<id>"
    endpoints = {"/light": "GET /light", "/heavy/7": template, "/stream": "GET /stream"}
    truth = Counter()
    for path, (_, _, seconds) in zip(paths, receipts, strict=True):
        truth[endpoints[path]] += seconds
    written = selfprof.merge(map(selfprof.load, tmp_path.glob("out*.pb.gz")))
    for profile in selfprof.load(tmp_path / "got.pprof"), written:
        assert seconds_in(profile, "work.start_up") == 0
        for path, function in VIEWS.items():
            assert set(seconds_by(profile, "endpoint", function)) == {endpoints[path]}
        assert set(seconds_by(profile, "pid")) == {pid for pid, _, _ in receipts}
        seen = seconds_by(profile, "endpoint")
        assert seen.total() == pytest.approx(truth.total(), rel=0.1)
        for endpoint, seconds in truth.items():
            assert seen[endpoint] / seen.total() == pytest.approx(seconds / truth.total(), abs=0.03)
    assert set(seconds_by(scraped, "endpoint")) == set(truth)
    assert set(seconds_by(scraped, "pid")) == {None}
    assert not any(map(str.isdigit, "".join(seconds_by(scraped, "thread"))))
    if "django" in name:
        assert set(seconds_by(written, "from")) == {"settings"}


@pytest.mark.parametrize(
    "command",
    [
        lambda: gunicorn("--workers=1", "--max-requests=2", "bare_app"),
        lambda: uwsgi(
            "--lazy-apps", "--max-requests=2", "--min-worker-lifetime=0", "-w", "bare_app"
        ),
    ],
    ids=["gunicorn", "uwsgi"],
)
def test_the_history_outlives_recycled_workers(tmp_path, command):
    with running(tmp_path, command(), token=TOKEN, hz=250) as server:
        receipts = server.visit(["/heavy"] * 4, clients=1)
        pids = {pid for pid, _, _ in receipts}
        assert len(pids) == 2
        assert set(seconds_by(server.profile(), "pid")) == pids
        server.stop()
        assert server.history() == []
    assert {it.name for it in tmp_path.iterdir()} == {"tmp", "log", "fetched.pb.gz"}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change users")
def test_workers_that_gave_up_root_share_their_history():
    directory = Path(tempfile.mkdtemp())
    try:
        directory.chmod(0o755)
        (directory / "tmp").mkdir()
        (directory / "tmp").chmod(0o1777)
        command = gunicorn("--user=nobody", "--preload", "bare_app")
        with running(directory, command, token=TOKEN) as server:
            server.meet_workers(2)
            pids = {pid for pid, _, _ in server.visit(["/heavy"] * 8)}
            assert set(seconds_by(server.profile(), "pid")) == pids
            assert [it.owner() for it in server.history()] == ["nobody"]
            server.stop()
            assert server.history() == []
    finally:
        shutil.rmtree(directory)


def test_two_servers_with_one_parent_and_token_stay_apart(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "b").mkdir()
    (tmp_path / "tmp").mkdir()
    for name in "ab":
        (tmp_path / name / "tmp").symlink_to(tmp_path / "tmp")
    command = uvicorn("--interface=wsgi", "bare_app:application")
    with (
        running(tmp_path / "a", command, token=TOKEN) as first,
        running(tmp_path / "b", command, token=TOKEN) as second,
    ):
        first.visit(["/heavy"])
        second.visit(["/heavy"])
        assert set(seconds_by(first.profile(), "pid")) == {first.process.pid}


def test_uwsgi_threads_are_sampled_although_they_block_signals(tmp_path):
    with running(tmp_path, uwsgi("--threads=4", "-w", "bare_app"), token=TOKEN, hz=250) as server:
        receipts = []
        wait_until(
            lambda: (
                receipts.extend(server.visit(["/heavy"] * 12, 8))
                or len({it[1] for it in receipts}) == 4
            )
        )
        profile = server.profile()
    truth = sum(seconds for _, _, seconds in receipts)
    assert seconds_in(profile, "work.heavy") == pytest.approx(truth, rel=0.1)
    assert seconds_in(profile, "[unsampled]") < truth * 0.1


def all_asleep(master):
    states = set()
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            state, parent = path.read_bytes().rpartition(b")")[2].split()[:2]
            states |= {state} if int(parent) == master else set()
    return states == {b"S"}


def test_the_uwsgi_master_has_no_thread_and_every_replacement_serves(tmp_path):
    """uWSGI slows down if one worker ends twice in a second, so there are many."""
    recycle = ["--processes=25", "--max-requests=1", "--min-worker-lifetime=0"]
    with running(tmp_path, uwsgi(*recycle, "-w", "bare_app"), token=TOKEN) as server:
        receipts = server.visit(["/spin", "/ping", "/ping", "/ping"] * 15)
        assert len({pid for pid, _, _ in receipts}) == 60
        assert len(os.listdir(f"/proc/{server.process.pid}/task")) == 1
        # A worker that gets SIGTERM just after its fork takes itself for the master, and hangs.
        wait_until(lambda: server.log().count("Respawned") == 60 and all_asleep(server.process.pid))
        server.stop()
        assert server.history() == []
    for sign in ("Fatal", "Segmentation", "killed by signal", "NO MERCY", "selfprof:"):
        assert sign not in server.log()


def test_uwsgi_reloads_with_busy_daemon_threads(tmp_path):
    command = uwsgi("--processes=2", "--threads=2", "--lazy-apps", "-w", "bare_app")
    with running(tmp_path, command, output="profiles/", hz=250) as server:
        for count in range(1, 3):
            server.meet_workers(2)
            pid = server.visit(["/spin"])[0][0]
            server.process.send_signal(signal.SIGHUP)
            wait_until(lambda: server.log().count("spawned uWSGI worker 2") > count)  # noqa: B023
            assert list(tmp_path.glob(f"profiles/*-{pid}-*"))
        server.visit(["/ping"])
    for sign in ("Fatal", "Segmentation", "killed by signal", "NO MERCY"):
        assert sign not in server.log()


def test_a_uwsgi_application_in_a_subinterpreter_is_served_with_one_warning(tmp_path):
    mounts = [f"--mount=/{name}={APPS / 'bare_app.py'}" for name in ("one", "two")]
    with running(
        tmp_path, uwsgi(*mounts, "--manage-script-name"), hz=250, output="out.pb.gz"
    ) as server:
        server.visit(["/two/heavy", "/one/heavy"] * 4, clients=1)
        server.stop()
    assert server.log().count("selfprof:") == 1 and "subinterpreter" in server.log()
    (path,) = tmp_path.glob("out*")
    assert seconds_by(selfprof.load(path), "endpoint")["GET /heavy"] == pytest.approx(
        0.24, abs=chance_error(0.24, 250)
    )


@pytest.mark.parametrize(
    ("command", "waiter"),
    [
        (lambda: gunicorn("--workers=1", "--threads=4", "flask_app:app"), "work.nap"),
        (lambda: uvicorn("fastapi_app:app"), "fastapi_app.nap"),
    ],
    ids=["threads", "asyncio"],
)
def test_wall_mode_shows_where_a_slow_request_waited(tmp_path, command, waiter):
    options = {
        "mode": "wall",
        "hz": 250,
        "slow_requests": 0.45,
        "slow_requests_dir": "slow",
        "token": TOKEN,
    }
    with running(tmp_path, command(), **options) as server:
        server.visit(["/ping"])
        server.profile(0.1)
        server.visit(["/nap", "/light", "/light"])
        whole = server.profile()
        (path,) = wait_until(lambda: list(tmp_path.glob("slow/*ms-GET-nap.pb.gz")))
    slow = selfprof.load(path)
    assert {it.labels["endpoint"] for it in slow.samples()} == {"GET /nap"}
    assert seconds_in(slow, "work.light") == 0
    assert seconds_in(slow, "work.burn") == pytest.approx(0.1, abs=chance_error(0.1, 250))
    for profile in slow, whole.filter(labels={"endpoint": "GET /nap"}):
        waits = [it for it in profile.samples() if it.labels["state"] == "blocked"]
        waited = sum(it.wall_ns for it in waits if waiter in names(it)) / 1e9
        assert 0.3 < waited < slow.duration_ns / 1e9 + 0.1


def test_celery_tasks_are_labelled_in_a_prefork_pool(tmp_path):
    for name in ("queue", "done"):
        (tmp_path / name).mkdir()
    quiet = ["--without-gossip", "--without-mingle", "--without-heartbeat"]
    command = [tool("celery"), "--app=celery_app", "worker", "--concurrency=2", *quiet]
    send = "from celery_app import *\nfor n in range(5): light.delay(n), heavy.delay(n)"
    with running(tmp_path, command, output="profiles/", hz=250) as worker:
        run(sys.executable, "-c", send, cwd=tmp_path, env={"PYTHONPATH": str(APPS)})
        wait_until(lambda: len(os.listdir(tmp_path / "done")) == 10)
        worker.stop()
    seen = seconds_by(selfprof.load(tmp_path / "profiles"), "task")
    assert set(seen) == {"celery_app.light", "celery_app.heavy"}
    for name, seconds in ("celery_app.light", 0.1), ("celery_app.heavy", 0.25):
        assert seen[name] == pytest.approx(seconds, abs=chance_error(seconds, 250))
