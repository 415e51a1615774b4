"""Samples real libraries inside a real interpreter: workloads.py SAMPLER_LIBRARY WORKLOAD COUNT"""

import ctypes
import hashlib
import json
import os
import random
import re
import sqlite3
import sys
import zlib

import numpy as np

random.seed(1)
data = random.randbytes(1 << 16)
numbers = np.random.default_rng(1).random(20_000)
matrix = numbers[: 140 * 140].reshape(140, 140)
document = [{"key": i, "text": str(i)} for i in range(300)]
database = sqlite3.connect(":memory:")
libc = ctypes.CDLL(None)


def sort():
    np.sort(numbers)
    np.exp(numbers).sum()


def matmul():
    matrix @ matrix
    matrix.astype(np.float32) @ matrix.astype(np.float32)


def compress():
    zlib.decompress(zlib.compress(data))


def query():
    database.execute(
        "with recursive n(i) as (select 1 union all select i + 1 from n where i < 2000)"
        " select sum(i) from n"
    ).fetchall()


def digest():
    for name in ["md5", "sha1", "sha256", "sha512", "sha3_256", "blake2b"]:
        hashlib.new(name, data).digest()


def text():
    re.findall(r"\w+\d", json.dumps(json.loads(json.dumps(document))))


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.POINTER(ctypes.c_int), ctypes.POINTER(ctypes.c_int))
def compare(a, b):
    return a[0] - b[0]


def callback():
    libc.qsort((ctypes.c_int * 200)(*data[:200]), 200, 4, compare)


def count(depth=5):
    return count(depth - 1) if depth else sum([i * i for i in range(5000)])


def switch():
    def bounce(depth):
        return sorted([0], key=lambda _: bounce(depth - 1) if depth else gevent.sleep(0) or 0)

    import gevent

    gevent.joinall([gevent.spawn(bounce, depth % 9) for depth in range(50)])


def threads():
    large = np.ones((400, 400))
    large @ large


sampler = ctypes.CDLL(sys.argv[1])
work = globals()[sys.argv[2]]
work()
sampler.sampler_init()
for tid in os.listdir("/proc/self/task") if work is threads else [0]:
    sampler.sampler_arm(int(tid))
while sampler.sampler_count() < int(sys.argv[3]):
    work()
sampler.sampler_print()
if "perf" in sys._xoptions:
    os.remove(f"/tmp/perf-{os.getpid()}.map")
