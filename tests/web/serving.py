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


def uwsgi(*words):
    common = ["--master", "--die-on-term", "--need-app", "--disable-logging"]
    return [tool("uwsgi"), "--http-socket=fd://{fd}", f"--home={sys.prefix}", *common, *words]


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.02)
    return found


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

    def profile(self, seconds=300):
        response = self.get(f"{ROUTE}?seconds={seconds}", BEARER)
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
    """`options` go in the environment. Without {fd}, the command must print its port."""
    (directory / "tmp").mkdir(exist_ok=True)
    env = {key: value for key, value in os.environ.items() if not key.startswith("SELFPROF_")}
    env |= {f"SELFPROF_{key.upper()}": str(value) for key, value in options.items()}
    env |= {"PYTHONPATH": str(APPS), "PYTHONUNBUFFERED": "1", "PYTHONFAULTHANDLER": "1"}
    env |= dict.fromkeys(["TMPDIR", "HOME", "XDG_RUNTIME_DIR"], str(directory / "tmp"))
    with socket.create_server(("127.0.0.1", 0)) as listener, open(directory / "log", "w") as log:
        process = subprocess.Popen(
            [str(word).replace("{fd}", str(listener.fileno())) for word in command],
            cwd=directory,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
        server = Server(directory, process, listener.getsockname()[1])
    try:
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
