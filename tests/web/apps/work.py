"""What the views of all test applications do. Each answers with its pid, thread and CPU time."""

import json
import os
import threading
import time


def burn(seconds):
    began = time.thread_time()
    while time.thread_time() < began + seconds:
        for _ in range(5000):
            pass
    return time.thread_time() - began


def receipt(seconds):
    return json.dumps([os.getpid(), threading.get_native_id(), seconds]).encode()


def light():
    return receipt(burn(0.02))


def heavy():
    return receipt(burn(0.06))


def stream():
    seconds = 0
    for _ in range(4):
        seconds += burn(0.01)
        yield b" "
    yield receipt(seconds)


async def async_stream():
    for chunk in stream():
        yield chunk


def fail():
    burn(0.05)
    raise LookupError("as it should")


def nap():
    time.sleep(0.5)
    return receipt(burn(0.1))


leaked = []


def leak():
    leaked.append(bytes(20_000_000))
    bytes(50_000_000)
    return receipt(0)


def start_up():
    burn(0.05)


start_up()
