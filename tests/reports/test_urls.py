"""`report` and `diff` on a /debug/pprof route."""

import socket
import subprocess
import sys
from pathlib import Path

import pytest

TOKEN = "0p/3n#s@me"

SERVER = """
import sys, time
from wsgiref.simple_server import make_server
from selfprof.contrib.wsgi import ProfilerMiddleware

def work():
    end = time.thread_time() + 0.3
    while time.thread_time() < end:
        sum(range(1000))

def application(environ, start_response):
    if environ["PATH_INFO"] == "/moved":
        start_response("302 Found", [("Location", "/debug/pprof/profile")])
    elif environ["PATH_INFO"] == "/echo":
        start_response("500 Oops", [("X-Go-Pprof", "1")])
    else:
        start_response("200 OK", [])
    return [b"<html>" + sys.argv[1].encode()]

application = ProfilerMiddleware(application, token=sys.argv[1])
list(application({"PATH_INFO": "/", "REQUEST_METHOD": "GET"}, lambda *_: None))
work()
server = make_server("127.0.0.1", 0, application)
print(server.server_port, flush=True)
server.serve_forever()
"""


@pytest.fixture(scope="module")
def host():
    command = [sys.executable, "-c", SERVER, TOKEN]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as server:
        try:
            yield f"127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.terminate()


def test_a_route_is_read_with_the_token_of_the_url_or_the_environment(cli, host, monkeypatch):
    route = f"{host}/debug/pprof/profile"
    assert "__main__.work" in cli("report", f"http://me:{TOKEN}@{route}?seconds=300").out
    monkeypatch.setenv("SELFPROF_TOKEN", TOKEN)
    assert "__main__.work" in cli("report", f"http://{host}?seconds=300").out


def test_a_diff_names_its_urls_without_their_token(cli, host):
    route = f"{host}/debug/pprof/profile"
    url = f"http://me:{TOKEN}@{route}?seconds=300"
    out = cli("diff", url, url, "-o", "d.html").out
    assert f"Old: http://{route} ·" in out
    assert TOKEN not in out + Path("d.html").read_text()


@pytest.mark.parametrize(
    ("url", "message"),
    [
        ("http://{host}/debug/pprof/profile", "401 Unauthorized: give the token in SELFPROF_TOKEN"),
        ("http://me:{token}x@{host}/debug/pprof/profile", "the token is wrong"),
        ("http://{host}/debug/pprof/profile?token={token}", "401 Unauthorized"),
        ("me:{token}@{host}/debug/pprof/profile?seconds=0", "seconds must be a number above 0"),
        ("http://me:{token}@{host}/page", "not a pprof profile"),
        ("http://me:{token}@{host}/echo", "500 Oops"),
        ("http://me:{token}@{host}/moved", "redirects are not followed"),
        ("http://me:{token}@{closed}/debug/pprof/profile", "refused"),
        ("http://me:{token}@127.0.0.1:port/debug/pprof/profile", "nonnumeric port"),
        ("htp://me:{token}@{host}/debug/pprof/profile", "must begin with http://"),
    ],
)
def test_an_error_names_its_cause_and_never_the_token(cli, host, url, message):
    with socket.socket() as bound:  # and not listening
        bound.bind(("127.0.0.1", 0))
        closed = f"127.0.0.1:{bound.getsockname()[1]}"
        error = cli("report", url.format(host=host, token=TOKEN, closed=closed), status=2).err
    assert message in error
    assert TOKEN[:5] not in error


def test_a_surplus_url_is_not_quoted_either():
    url = f"http://me:{TOKEN}@127.0.0.1/debug/pprof/profile"
    command = [sys.executable, "-m", "selfprof", "diff", "old", "new", url]
    error = subprocess.run(command, capture_output=True, text=True).stderr
    assert "unrecognized arguments" in error and TOKEN[:5] not in error
