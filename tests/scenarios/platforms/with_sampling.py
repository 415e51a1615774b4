"""Checks an installation that should sample. It needs nothing but selfprof.

It leaves cpu.pb.gz and cpu.spool in the current directory, for without_sampling.py.
"""

import asyncio
import os
import sys
import threading
import time
import zlib
from pathlib import Path

import selfprof

NOISE = os.urandom(1 << 16)


def compress(_):
    return zlib.compress(NOISE)


def work(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        sorted(range(3), key=compress)


def hold_the_gil():
    end = time.thread_time() + 0.2
    while time.thread_time() < end:
        sum(range(1000))


async def nap():
    await asyncio.sleep(0.6)


def stacks(profile):
    return [[frame.name for frame in reversed(it.frames)] for it in profile.samples()]


with (
    selfprof.profile("cpu.pb.gz") as run,
    selfprof.profile("cpu.spool"),
    selfprof.labels(tenant="acme"),
):
    work(0.4)
profile = selfprof.load("cpu.pb.gz").filter(labels={"tenant": "acme"})
assert abs(profile.cpu_ns / 1e9 - 0.4) < 0.1, profile
heaviest = max(profile.samples(), key=lambda it: it.cpu_ns)
python = [frame.name for frame in heaviest.frames if frame.kind == "python"]
assert python == ["__main__.compress", "__main__.work", "__main__.<module>"], heaviest
assert heaviest.frames[0].kind == "native", heaviest
assert not any("[native gap]" in it for it in stacks(profile)), stacks(profile)
run.profile.write("cpu.html")
assert "<script" in Path("cpu.html").read_text(encoding="utf-8")

# Wall mode reads more of the interpreter than the self-test covers.
with selfprof.profile(mode="wall") as run:
    threads = [threading.Thread(target=hold_the_gil) for _ in range(2)]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
    asyncio.run(nap())
if getattr(sys, "_is_gil_enabled", lambda: True)():
    assert any(it.labels.get("state") == "gil" for it in run.profile.samples()), run.profile
    assert any("__main__.nap" in it for it in stacks(run.profile)), stacks(run.profile)
print("samples")
