"""What is it doing now? /debug/pprof/threads, `selfprof dump`, and requests that hang."""

import os
import re
import signal
import socket
import sys
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from support import chance_error, run, run_python, seconds_in
from web.serving import BEARER, TOKEN, gunicorn, running, uvicorn, wait_until

import selfprof

THREADS = "/debug/pprof/threads"
NO_PYTHON = "Python did not answer"
has_gil = "t" not in sys.abiflags
needs_gil = pytest.mark.skipif(not has_gil, reason="this Python has no GIL")


def command(pid, **options):
    return run(sys.executable, "-m", "selfprof", "dump", pid, **options)


def hasty(limit):
    """The command, with less patience."""
    source = f"import sys, selfprof._cli as cli, selfprof._web.dumps as it; it.{limit} = 0.1"
    return [sys.executable, "-c", f"{source}; sys.exit(cli.main(['dump', sys.argv[1]]))"]


def groups_in(text, function):
    return [it for it in text.split("\n\n") if f"    stuck_app.{function}  " in it]


@contextmanager
def stuck(server, *names):
    """Sends these requests, each once the last has reached its view. Gives the pids."""
    with ExitStack() as stack:
        marks = set()
        for name in names:
            client = stack.enter_context(socket.create_connection(("127.0.0.1", server.port)))
            client.sendall(f"GET /{name} HTTP/1.0\r\n\r\n".encode())
            marks |= wait_until(lambda: set(server.directory.glob("*.mark")) - marks)  # noqa: B023
        yield {int(it.name.split("-")[1]) for it in marks}


def dump_until(pid, *patterns):
    """A view leaves its mark a moment before it gets stuck, and Python may be slow to answer."""

    def attempt():
        text = command(pid, check=False).stdout
        print(text)
        return all(re.search(it, text) for it in patterns) and text

    return wait_until(attempt)


def age_in(line):
    number, unit = re.search(r" for ([\d.]+) (m?s)", line).groups()
    return float(number) / (1000 if unit == "ms" else 1)


def test_a_worker_whose_threads_are_all_deadlocked_answers_the_command(tmp_path):
    with running(tmp_path, gunicorn("--workers=1", "--threads=2", "stuck_app"), token=TOKEN) as it:
        it.visit(["/ping"])
        began = time.monotonic()
        with stuck(it, "deadlock", "deadlock") as (pid,):
            marked = time.monotonic()
            text = dump_until(pid, r"2 threads, blocked\n(  .* GET /deadlock for .*\n){2}")
            ended = time.monotonic()
            (group,) = groups_in(text, "deadlock")
            _, older, younger, *frames = group.splitlines()
            assert 0 < age_in(younger) <= age_in(older) < ended - began + 0.01
            assert "[libc.so" in frames[0] or "ld-musl" in frames[0]
            assert any("lock.acquire" in frame for frame in frames)
            assert "the value of a variable" not in text
            asked = time.monotonic()
            text = dump_until(it.process.pid, "GET /deadlock for")  # the master
            assert f"Process {pid} (gunicorn)" in text
            assert age_in(groups_in(text, "deadlock")[0]) > asked - marked - 0.01


@needs_gil
@pytest.mark.parametrize(
    ("view", "state", "callee"),
    [("spin", "running", "Pattern.match"), ("doze", "blocked", "pause")],
)
def test_a_worker_whose_gil_is_stuck_in_c_answers(tmp_path, view, state, callee):
    threads = "--threads=2" if view == "spin" else "--threads=1"  # gthread, and sync
    arguments = gunicorn("--workers=1", "--timeout=0", threads, "stuck_app")
    with running(tmp_path, arguments, token=TOKEN) as server, stuck(server, view) as (pid,):
        text = dump_until(pid, NO_PYTHON, callee)
    (group,) = groups_in(text, view)
    heading, thread, *_ = group.splitlines()
    assert heading == f"1 thread, {state}, holding the GIL"
    assert callee in group.partition(f"stuck_app.{view}")[0]
    assert f"The GIL is held by {thread.split('  ')[1]}." in text
    assert age_in(thread) > 0


def test_the_route_shows_all_workers_and_the_index_leads_to_it(tmp_path):
    with running(tmp_path, gunicorn("--timeout=0", "stuck_app"), token=TOKEN) as server:
        for path in THREADS, "/debug/pprof/":
            assert server.get(path).status == 401
            assert server.get(path, BEARER, "POST").status == 405
        links = re.findall('href="(.*?)"', server.get("/debug/pprof/", BEARER).body.decode())
        assert "threads" in links
        assert {server.get(f"/debug/pprof/{it}", BEARER).status for it in links} == {200}
        with stuck(server, "deadlock") as (pid,):
            wait_until(lambda: b"GET /deadlock for" in server.get(THREADS, BEARER).body)
            response = server.get(THREADS, BEARER)
            assert response.headers["Content-Type"] == "text/plain; charset=utf-8"
            pids = re.findall(r"(?m)^Process (\d+) ", response.body.decode())
            assert len(set(pids)) == 2 and str(pid) in pids
            assert command(pid).stdout.count("Process ") == 1


@needs_gil
def test_tasks_are_grouped_and_have_their_requests(tmp_path):
    arguments = uvicorn("--lifespan=off", "stuck_app:asgi_application")
    with running(tmp_path, arguments, token=TOKEN) as server, stuck(server, *["await"] * 23):

        def ask():
            return groups_in(server.get(THREADS, BEARER).body.decode(), "await_forever")

        (group,) = wait_until(ask)
    lines = group.splitlines()
    assert lines[0] == "23 tasks, suspended"
    assert all(f"(on thread {server.process.pid})  GET /await for" in it for it in lines[1:21])
    assert lines[21] == "  and 3 more  GET /await"
    assert [it.split()[0] for it in lines[22:25]] == [
        "asyncio.locks.Event.wait",
        "stuck_app.await_forever",
        "stuck_app.asgi_view",
    ]


def test_serve_answers_after_forks_and_without_descriptors_and_leaves_nothing(tmp_path):
    source = """
        import os, resource, subprocess, sys, time, urllib.request
        from selfprof.contrib.server import serve

        def threads():
            return len(os.listdir("/proc/self/task"))

        with serve(0, token="t") as server:
            url = f"http://127.0.0.1:{server.port}/debug/pprof/threads"
            request = urllib.request.Request(url, headers={"Authorization": "Bearer t"})
            assert b"selfprof-http (thread" in urllib.request.urlopen(request).read()
            for _ in range(20):
                if (pid := os.fork()) == 0:
                    os._exit(0)
                os.waitpid(pid, 0)
            asker = subprocess.Popen(
                ["sh", "-c", 'read go; exec "$@"', "sh", *sys.argv[2:], str(os.getpid())],
                stdin=subprocess.PIPE,
            )
            limits = resource.getrlimit(resource.RLIMIT_NOFILE)
            resource.setrlimit(resource.RLIMIT_NOFILE, (64, limits[1]))
            files = []
            try:
                while sys.argv[1] == "True":
                    files.append(os.dup(0))
            except OSError:
                pass
            os.write(asker.stdin.fileno(), b"go\\n")
            assert asker.wait() == 0
            for it in files:
                os.close(it)
        while threads() > 1:
            time.sleep(0.01)
        assert os.listdir(os.environ["TMPDIR"]) == []
    """
    (tmp_path / "tmp").mkdir()
    has_own_descriptors = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2])) >= (5, 9)
    result = run_python(
        tmp_path,
        source,
        has_own_descriptors,
        *hasty("_TASKS_SECONDS"),
        env={"TMPDIR": str(tmp_path / "tmp")},
    )
    assert "__main__.<module>" in result.stdout


def test_the_command_says_what_to_do(tmp_path):
    for pid, words in (
        (0, "there is no process 0"),
        (2**22 + 1, "give the pid of a server"),
        ("x", "invalid int"),
        (os.getpid(), "with the option token"),
    ):
        result = command(pid, check=False)
        assert (result.returncode, result.stdout) == (2, "") and words in result.stderr
    source = f"""
        import os, sys
        from selfprof._cli import main
        os.geteuid = lambda: {os.geteuid() + 1}
        sys.exit(main(["dump", "{os.getpid()}"]))
    """
    assert f"sudo -u '#{os.geteuid()}'" in run_python(tmp_path, source, check=False).stderr


def test_a_stopped_worker_is_not_shown_by_an_earlier_answer(tmp_path):
    with running(tmp_path, gunicorn("--workers=1", "--timeout=0", "stuck_app"), token=TOKEN) as it:
        ((pid, *_),) = it.visit(["/ping"])
        wait_until(lambda: b"MainThread" in it.get(THREADS, BEARER).body)
        os.kill(pid, signal.SIGSTOP)
        wait_until(lambda: ") T " in Path(f"/proc/{pid}/stat").read_text())
        result = run(*hasty("_THREADS_SECONDS"), pid, check=False)
    assert result.returncode == 1 and result.stdout.startswith(f"Process {pid} did not answer")


@pytest.mark.parametrize("mode", ["cpu", "wall"])
def test_a_request_has_a_profile_while_it_hangs_and_a_whole_one_at_its_end(tmp_path, mode):
    options = {"slow_requests": 0.1, "slow_requests_dir": "slow", "mode": mode, "hz": 250}
    arguments = gunicorn("--workers=1", "--timeout=0", "stuck_app")

    def load(pattern):
        try:
            return [selfprof.load(it) for it in tmp_path.glob(f"slow/*ms-{pattern}.pb.gz")]
        except selfprof.Error:  # it has just been replaced
            return []

    def at_the_gate():
        return [it for it in load("GET-gate-unfinished") if "in stuck_app.gate:" in str(it.notices)]

    with (
        running(tmp_path, arguments, **options) as server,
        socket.create_connection(("127.0.0.1", server.port)) as client,
    ):
        client.sendall(b"GET /gate HTTP/1.0\r\n\r\n")
        early = wait_until(at_the_gate)[0]
        (tmp_path / "open").touch()
        (whole,) = wait_until(lambda: load("GET-gate"))
        wait_until(lambda: len(list(tmp_path.glob("slow/*"))) == 1)
    assert "GET /gate, still under way after" in early.notices[0]
    assert whole.duration_ns > early.duration_ns >= 2e9
    for profile, seconds in (early, 0.1), (whole, 0.2):
        assert {it.labels["endpoint"] for it in profile.samples()} == {"GET /gate"}
        error = chance_error(seconds, 250)
        assert seconds_in(profile, "work.burn") == pytest.approx(seconds, abs=error)
    if mode == "wall":
        assert sum(it.wall_ns for it in early.samples()) > early.duration_ns / 2
