"""A job with more threads than its container has cores. docs/containers.md shows the cost."""

import random
import zlib
from concurrent.futures import ThreadPoolExecutor

DATA = bytes(random.choices(b"abcdefgh", k=200_000)) * 5


def compress(data):
    return zlib.compress(data)


if __name__ == "__main__":
    with ThreadPoolExecutor(8) as pool:
        print(sum(map(len, pool.map(compress, [DATA] * 8))), "bytes")
