"""Real servers on loopback, each with a socket that the test has bound."""

import http.client
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from support import names, tool

import selfprof

APPS = Path(__file__).parent / "apps"
TOKEN = "0p3n-s3same"
ROUTE = "/debug/pprof/profile"
BEARER = {"Authorization": f"Bearer {TOKEN}"}


def gunicorn(*words):
    return [tool("gunicorn"), "--bind=fd://{fd}", "--workers=2", *words]


def uvicorn(*words):
    return [
        tool("uvicorn"),
        "--fd={fd}",
        "--no-access-log",
        "--timeout-worker-healthcheck=60",
        *words,
    ]


def hypercorn(*words):
    return [tool("hypercorn"), "--bind=fd://{fd}", "--workers=2", *words]


def granian(interface, *words):
    return [tool("granian"), "--port={port}", "--workers=2", f"--interface={interface}", *words]


def uwsgi(*words):
    common = ["--master", "--die-on-term", "--need-app", "--disable-logging"]
    return [tool("uwsgi"), "--http-socket=fd://{fd}", f"--home={sys.prefix}", *common, *words]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return found


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def fetch(port, path, headers=None, method="GET"):
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.request(method, path, headers=headers or {})
        response = connection.getresponse()
        response.body = response.read()
        return response


class Server:
    def __init__(self, directory, process, port):
        self.directory, self.process, self.port = directory, process, port

    def get(self, path, headers=None, method="GET"):
        return fetch(self.port, path, headers, method)

    def visit(self, paths, clients=4):
        """The pid, thread id and CPU seconds of each request. None may fail."""
        with ThreadPoolExecutor(clients) as pool:
            responses = list(pool.map(self.get, paths))
        assert {it.status for it in responses} == {200}, self.log()
        return [json.loads(it.body) for it in responses]

    def meet_workers(self, count):
        pids = set()
        wait_until(
            lambda: pids.update(it[0] for it in self.visit(["/ping"] * 8)) or len(pids) >= count
        )

    def profile(self, seconds=300, agent="test"):
        response = self.get(f"{ROUTE}?seconds={seconds}", {**BEARER, "User-Agent": agent})
        assert response.status == 200, response.body
        (self.directory / "fetched.pb.gz").write_bytes(response.body)
        return selfprof.load(self.directory / "fetched.pb.gz")

    def log(self):
        return (self.directory / "log").read_text()

    def history(self):
        return list((self.directory / "tmp").glob("selfprof-*"))

    def stop(self):
        # uWSGI runs no exit function in a worker that has answered but not yet closed its request.
        if "uwsgi" in Path(self.process.args[0]).name:
            wait_until(self._workers_sleep)
        self.process.terminate()
        self.process.wait(60)

    def _workers_sleep(self):
        for path in Path("/proc").glob("[0-9]*/stat"):
            with suppress(OSError):
                state, parent, *_ = path.read_bytes().rpartition(b")")[2].split()
                if int(parent) == self.process.pid and state in b"RD":
                    return False
        return True


@contextmanager
def running(directory, command, **options):
    """`options` go in the environment. Without {fd} or {port}, the command must print its port."""
    (directory / "tmp").mkdir(exist_ok=True)
    env = {key: value for key, value in os.environ.items() if not key.startswith("SELFPROF_")}
    env |= {f"SELFPROF_{key.upper()}": str(value) for key, value in options.items()}
    env |= {"PYTHONPATH": str(APPS), "PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
    env |= dict.fromkeys(["TMPDIR", "HOME", "XDG_RUNTIME_DIR"], str(directory / "tmp"))
    # A server that cannot take a socket binds the same port, which ours keeps from others.
    binds_itself, listener = "--port={port}" in command, socket.socket()
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, binds_itself)
    listener.bind(("127.0.0.1", 0))
    if not binds_itself:
        listener.listen()
    port = listener.getsockname()[1]
    words = [str(it).replace("{fd}", str(listener.fileno())) for it in command]
    with open(directory / "log", "w") as log:
        process = subprocess.Popen(
            [it.replace("{port}", str(port)) for it in words],
            cwd=directory,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[] if binds_itself else [listener.fileno()],
            start_new_session=True,
        )
    server = Server(directory, process, port)
    try:
        with listener:
            if binds_itself:  # Granian's master listens for a moment, before its workers do
                wait_until(lambda: "Spawning worker" in server.log() and _listens(port))
        if any(str(word).endswith("127.0.0.1:0") for word in command):
            found = wait_until(lambda: re.search(r"127\.0\.0\.1:([1-9]\d*)\D", server.log()))
            server.port = int(found[1])
        yield server
    finally:
        print(server.log()[-4000:])
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def seconds_by(profile, key, inside="work.burn"):
    found = Counter()
    for sample in profile.samples():
        if inside in names(sample):
            found[sample.labels.get(key)] += sample.cpu_ns / 1e9
    return found
