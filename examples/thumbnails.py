"""A job whose memory grows. docs/growing-memory.md finds out why."""

import random
import zlib

recent = {}


def make_thumbnail(number):
    photo = random.randbytes(400_000)
    recent[number] = photo[::4]
    return zlib.crc32(recent[number])


if __name__ == "__main__":
    for number in range(1200):
        make_thumbnail(number)
