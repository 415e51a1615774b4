"""Runs subject.py, with a sink for the agents and, for Django, a server and its client."""

import contextlib
import gzip
import http.client
import http.server
import json
import os
import signal
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

HERE = Path(__file__).parent
PATHS = ["/products/1", "/products/2", "/search?name=product+1&most=40", "/order"]


@contextlib.contextmanager
def built_probe():
    with tempfile.NamedTemporaryFile(suffix=".so") as probe:
        subprocess.check_call(["cc", "-O2", "-shared", "-fPIC", HERE / "probe.c", "-o", probe.name])
        yield probe


def _field(message, number):
    """The first field with this number, in a protobuf message of length-delimited fields."""
    while True:
        key, size, shift, at = message[0], 0, 0, 1
        while at == 1 or message[at - 1] & 0x80:
            size, shift, at = size | (message[at] & 0x7F) << shift, shift + 7, at + 1
        if key >> 3 == number:
            return message[at : at + size]
        message = message[at + size :]


@contextlib.contextmanager
def _sink(directory):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            if "PusherService" in self.path:
                body = gzip.decompress(body) if body[:2] == b"\x1f\x8b" else body
                profile = _field(_field(_field(body, 1), 2), 1)
                (directory / f"pushed-{time.time_ns()}").write_bytes(profile)
            self.send_response(200)
            self.end_headers()

        do_GET = do_PUT = do_POST

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def _request_until_refused(port):
    """The worker exits when it has its result."""
    with contextlib.suppress(OSError, http.client.HTTPException):
        while True:
            for path in PATHS:
                with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as client:
                    client.request("GET", path, headers={"Accept-Encoding": "gzip"})
                    response = client.getresponse()
                    assert response.read() and response.status == 200, path


def run(python, **settings):
    """The subject's result, or None if it failed."""
    with (
        tempfile.TemporaryDirectory() as name,
        _sink(directory := Path(name)) as sink,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        (directory / "settings.json").write_text(json.dumps({**settings, "sink": sink}))
        is_served = settings["workload"] == "django"
        server = ["gunicorn", "--log-level=error", f"--bind=fd://{listener.fileno()}"]
        process = subprocess.Popen(
            [python, "-m", *([*server, "subject:served()"] if is_served else ["subject"])],
            cwd=directory,
            env={**os.environ, "PYTHONPATH": str(HERE), "OPENBLAS_NUM_THREADS": "1"},
            pass_fds=[listener.fileno()],
            start_new_session=True,
        )
        deadline = threading.Timer(60 + 6 * settings["seconds"], process.kill)
        deadline.start()
        cores = os.sched_getaffinity(0)
        try:
            os.sched_setaffinity(0, [min(cores)])
            if is_served:
                _request_until_refused(listener.getsockname()[1])
            else:
                process.wait()
        finally:
            os.sched_setaffinity(0, cores)
            deadline.cancel()
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        result = directory / "result.json"
        return json.loads(result.read_text()) if result.exists() else None
