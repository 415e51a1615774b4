"""/debug/pprof/profile: who gets it, what it covers, and the directory behind it."""

import base64
import fcntl
import os
import signal
import stat
import time
from textwrap import dedent

import pytest
from support import chance_error, go_pprof, run_program, seconds_in
from web.serving import BEARER, ROUTE, TOKEN, gunicorn, running, seconds_by, wait_until

import selfprof
from selfprof._reports import html


def basic(text):
    return {"Authorization": "Basic " + base64.b64encode(text.encode()).decode()}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    command = gunicorn("--workers=1", "--threads=2", "bare_app")
    with running(tmp_path_factory.mktemp("server"), command, token=TOKEN, hz=250) as server:
        server.visit(["/heavy"])
        yield server


def test_only_the_token_opens_the_route(server):
    wrong = ["", "Bearer", "Bearer x", f"Bearer {TOKEN}x", f"Bearer {TOKEN[:-1]}", TOKEN]
    wrong += [f"Token {TOKEN}", "Basic ???", "Basic \xff", "Bearer \xff", "Bearer " + "x" * 6000]
    for headers in [
        None,
        basic(f"{TOKEN}:"),
        basic(TOKEN),
        *({"Authorization": it} for it in wrong),
    ]:
        response = server.get(f"{ROUTE}?seconds=bad&token={TOKEN}", headers)
        assert response.status == 401, headers
        assert response.headers["WWW-Authenticate"].startswith("Basic")
        assert TOKEN.encode() not in response.body
    for headers in BEARER, {"authorization": f"bearer {TOKEN}"}, basic(f":{TOKEN}"):
        response = server.get(ROUTE, headers)
        assert (response.status, response.body[:2]) == (200, b"\x1f\x8b")
        assert response.headers["Cache-Control"] == "no-store"


def test_bad_questions_are_refused_in_words_that_pprof_shows(server):
    for seconds in "0", "-1", "301", "1e99", "nan", "inf", "ten", "9" * 500, "%00":
        assert server.get(f"{ROUTE}?seconds={seconds}", BEARER).status == 400, seconds
    assert (
        server.get(f"{ROUTE}?format=<b>", BEARER).body
        == b"selfprof: format must be pprof or html\n"
    )
    assert server.get(ROUTE, BEARER, "POST").status == 405
    for password, seconds, words in (TOKEN, 301, "up to 300"), ("wrong", 1, "give the token"):
        url = f"http://me:{password}@127.0.0.1:{server.port}{ROUTE}?seconds={seconds}"
        assert words in go_pprof("-top", url, check=False).stderr


def test_a_server_makes_one_profile_at_a_time(server):
    descriptor = os.open(server.history()[0], os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)  # as another worker would
        response = server.get(ROUTE, BEARER)
        assert (response.status, response.headers["X-Go-Pprof"]) == (429, "1")
        server.visit(["/ping"])
    finally:
        os.close(descriptor)
    assert server.get(ROUTE, BEARER).status == 200


def test_the_answer_covers_the_preceding_seconds(server):
    server.visit(["/early/heavy"] * 3)
    time.sleep(1.5)
    began = time.time()
    server.visit(["/late/heavy"] * 3)
    seconds = time.time() - began + 0.75
    profile = server.profile(seconds)
    assert profile.duration_ns == pytest.approx(seconds * 1e9, abs=1000)
    expected = {"GET /late/heavy": pytest.approx(0.18, abs=chance_error(0.18, 250))}
    assert seconds_by(profile, "endpoint") == expected
    assert profile.notices == ()
    whole = server.profile(300)
    assert "GET /early/heavy" in seconds_by(whole, "endpoint")
    assert whole.duration_ns < 200e9


def test_the_html_view_has_no_source(server):

    page = server.get(f"{ROUTE}?seconds=300&format=html", BEARER)
    assert page.headers["Content-Type"] == "text/html; charset=utf-8"
    assert b"work.heavy" in page.body
    line = b"began + seconds"
    assert line not in page.body and line in html.encode(server.profile()._data)


def test_the_history_is_private_and_does_not_hold_the_token(server):
    (directory,) = server.history()
    assert stat.S_IMODE(directory.stat().st_mode) == 0o700
    for path in directory.iterdir():
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
        assert TOKEN not in str(path) and TOKEN.encode() not in path.read_bytes()


def test_a_stopped_worker_is_named_and_a_killed_server_is_cleaned_up_after(tmp_path):
    with running(tmp_path, gunicorn("--preload", "bare_app"), token=TOKEN) as server:
        server.meet_workers(2)
        pid = server.visit(["/heavy"])[0][0]
        os.kill(pid, signal.SIGSTOP)
        assert server.profile().notices == (
            f"the latest samples of these workers are missing: {pid}",
        )
    (left,) = server.history()
    with running(tmp_path, gunicorn("bare_app"), token=TOKEN) as server:
        server.visit(["/ping"])
        wait_until(lambda: not left.exists())


SERVE = """
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener
from selfprof.contrib.server import serve
from selfprof._web import history, servers

DIRECTORY = f"tmp/selfprof-history-{os.geteuid()}-{servers.identity()}"
os.mkdir("tmp")

def get(server, path="/debug/pprof/profile?seconds=300", token="t"):
    headers = {"Authorization": f"Bearer {token}"}
    request = Request(f"http://127.0.0.1:{server.port}{path}", headers=headers)
    try:
        with open("got.pb.gz", "wb") as file:
            file.write(build_opener(ProxyHandler({})).open(request).read())
        return 200, ""
    except HTTPError as error:
        return error.code, error.read().decode()
"""


def serve_program(directory, source):

    return run_program(directory, SERVE + dedent(source), env={"TMPDIR": "tmp"})


def test_a_plain_program_serves_the_route_from_a_thread(tmp_path):
    result = serve_program(
        tmp_path,
        """
        import socket
        def refusal(*args, **options):
            try:
                serve(*args, **options)
            except selfprof.Error as error:
                return str(error)

        with serve(0, token="t", hz=250) as server, serve(0, token="t") as twin:
            burn(0.4)
            address = server._listener.socket.getsockname()
            idle = [socket.create_connection(("127.0.0.1", twin.port)) for _ in range(9)]
            one_too_many = idle[-1].recv(1).decode()
            statuses = [get(server, "/")[0], get(server, token="x")[0], get(server)[0]]
            refusals = [refusal(0), refusal(server.port, token="t"), refusal(-1, token="t")]
        is_running = selfprof.stats()["running"]
        print(json.dumps([address[0], one_too_many, statuses, refusals, is_running]))
        """,
    )
    host, one_too_many, statuses, refusals, is_running = result
    assert (host, one_too_many, statuses, is_running) == ("127.0.0.1", "", [404, 401, 200], False)
    for refusal, words in zip(
        refusals, ["needs the option token", "in use", "port must"], strict=True
    ):
        assert words in refusal
    seconds = seconds_in(selfprof.load(tmp_path / "got.pb.gz"), "__main__.burn")
    assert seconds == pytest.approx(0.4, abs=chance_error(0.4, 250))
    assert list((tmp_path / "tmp").iterdir()) == []


@pytest.mark.parametrize(
    "plant",
    [
        "os.mkdir(DIRECTORY); os.chmod(DIRECTORY, 0o777)",
        "os.mkdir('tmp/elsewhere', 0o700); os.symlink('elsewhere', DIRECTORY)",
        pytest.param(
            "os.mkdir(DIRECTORY, 0o700); os.chown(DIRECTORY, 65534, 65534)",
            marks=pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away"),
        ),
    ],
    ids=["open-to-all", "link", "another-users"],
)
def test_a_directory_that_is_not_private_is_not_used(tmp_path, plant):
    status, text, files = serve_program(
        tmp_path,
        f"""
        {plant}
        with serve(0, token="t") as server:
            burn(0.05)
            answer = get(server)
        print(json.dumps([*answer, os.listdir(DIRECTORY)]))
        """,
    )
    assert (status, files) == (503, []) and "cannot use" in text


def test_the_history_stays_under_its_cap_says_so_and_survives_removal(tmp_path):
    largest, notices, status = serve_program(
        tmp_path,
        """
        import contextlib
        def file_sizes():
            for it in os.scandir(DIRECTORY):
                with contextlib.suppress(FileNotFoundError):
                    yield it.stat().st_size
        history._FILE_NS, history._TICK_SECONDS = 0, 0.005
        with serve(0, token="t", max_bytes="40K") as server:
            sizes = []
            for _ in range(80):
                burn(0.005), time.sleep(0.01)
                sizes.append(sum(file_sizes()))
            newest = max(file_sizes())
            get(server)
            notices = selfprof.load("got.pb.gz").notices
            os.rename(DIRECTORY, "gone")
            burn(0.1)
            print(json.dumps([max(sizes) - newest, notices, get(server)[0]]))
        """,
    )
    assert 20 << 10 < largest <= 40 << 10
    assert notices == ["some earlier samples were dropped to stay under max_bytes"]
    assert status == 200 and seconds_in(selfprof.load(tmp_path / "got.pb.gz"), "__main__.burn") > 0


def test_reading_stops_before_the_server_would_kill_the_worker(tmp_path):
    (notice,) = serve_program(
        tmp_path,
        """
        history._FILE_NS = history._READING_SECONDS = 0
        history._TICK_SECONDS = 0.005
        with serve(0, token="t") as server:
            for _ in range(5):
                burn(0.02)
                selfprof.stats()
            get(server)
        print(json.dumps(selfprof.load("got.pb.gz").notices))
        """,
    )
    assert "parts are left out" in notice
