"""What wall mode costs a FastAPI worker under uvicorn, with the middleware and a token.

Each figure is the CPU time of our threads and of the handler, as a share of a core: the median of
five windows, and their range.
"""

import asyncio
import contextlib
import http.client
import json
import os
import socket
import statistics
import subprocess
import sys
import threading
import time
from itertools import pairwise
from pathlib import Path

from fastapi import FastAPI

import selfprof
from selfprof.contrib.asgi import ProfilerMiddleware

WINDOWS, WINDOW_SECONDS, SETTLING_SECONDS = 5, 4, 6
LOADS = {
    "idle": [],
    "8 clients of an async view": ["/async"] * 8,
    "4 of that, and 4 of a view in the thread pool": ["/async", "/pooled"] * 4,
}

app = FastAPI()
app.add_middleware(ProfilerMiddleware, token="benchmark", mode="wall")


@app.get("/async")
async def waits_in_loop():
    await asyncio.sleep(0.01)


@app.get("/pooled")
def waits_in_pool():
    time.sleep(0.01)


@app.get("/used")
async def used():
    """The nanoseconds of CPU time so far, by the name of the thread."""
    found = {"the handler": selfprof.stats()["handler_ns"]}
    for task in Path("/proc/self/task").iterdir():
        with contextlib.suppress(OSError):
            if (name := (task / "comm").read_text().strip()).startswith("selfprof"):
                found[name] = int((task / "schedstat").read_text().split()[0])
    return found


def ask(port, path, again=lambda: False):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
        while True:
            connection.request("GET", path)
            answer = json.load(connection.getresponse())
            if not again():
                return answer


def measure(port, paths):
    done = threading.Event()
    clients = [
        threading.Thread(target=ask, args=(port, it, lambda: not done.is_set())) for it in paths
    ]
    for client in clients:
        client.start()
    time.sleep(SETTLING_SECONDS)
    # Asking is a request too, and would keep an idle worker from dozing: so it has one long window.
    windows, seconds = (WINDOWS, WINDOW_SECONDS) if paths else (1, 60)
    readings = [ask(port, "/used")]
    for _ in range(windows):
        time.sleep(seconds)
        readings.append(ask(port, "/used"))
    done.set()
    for client in clients:
        client.join()
    return [
        {name: (ns - before.get(name, 0)) / seconds / 1e7 for name, ns in after.items()}
        for before, after in pairwise(readings)
    ]


def show(load, windows):
    totals = sorted(sum(it.values()) for it in windows)
    means = {name: statistics.mean(it[name] for it in windows) for name in windows[0]}
    print(f"{load}: {statistics.median(totals):.2f}% ({totals[0]:.2f} to {totals[-1]:.2f})")
    print("   ", ", ".join(f"{name} {it:.2f}" for name, it in means.items()), flush=True)


def main():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        command = ["uvicorn", "wall:app", f"--fd={listener.fileno()}", "--log-level=error"]
        with subprocess.Popen(
            [sys.executable, "-m", *command],
            cwd=os.path.dirname(__file__),
            pass_fds=[listener.fileno()],
        ) as server:
            try:
                for load, paths in LOADS.items():
                    show(load, measure(listener.getsockname()[1], paths))
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
