"""What the tests of memory sampling share."""

import textwrap

from support import run_program

import selfprof
from selfprof._model.memory import bytes_per_sample

MB = 10**6
SAMPLE_BYTES = 512 << 10

# Each object has 500 bytes, and so comes from Python's own allocator.
PRELUDE = """
import ctypes, itertools
kept = [None] * 1_000_000
places = iter(range(len(kept)))
LENGTH = 500 - sys.getsizeof(b"")

def objects(megabytes):
    return map(bytes, itertools.repeat(LENGTH, round(megabytes * 2000)))

def leak(megabytes):
    for kept[next(places)] in objects(megabytes):
        pass

def churn(megabytes):
    for _ in objects(megabytes):
        pass

def library(path):
    loaded = ctypes.CDLL(path)
    loaded.allocate_one.restype = loaded.address_of_malloc.restype = ctypes.c_void_p
    return loaded
"""


def run_heap_program(directory, source, *arguments, **options):
    return run_program(directory, PRELUDE + textwrap.dedent(source), *arguments, **options)


def profile_of(directory, source, *arguments, **options):
    """The program must write memory.pb.gz."""
    run_heap_program(directory, source, *arguments, **options)
    return selfprof.load(directory / "memory.pb.gz")


def under(profile, name):
    return [it for it in profile.samples() if any(frame.name == name for frame in it.frames)]


def bytes_in(profile, name, sample_type="inuse_space"):
    return sum(it.values[sample_type] for it in under(profile, name))


def assert_near(profile, name, sample_type, truth, slack=0.02):
    """Within 4.5 standard deviations, by the weights that the samples say they have."""
    samples = under(profile, name)
    found = sum(it.values[sample_type] for it in samples)
    weighted = sum(it.values[sample_type] * bytes_per_sample(it.labels.items()) for it in samples)
    deviation = (truth * max(weighted / max(found, 1), SAMPLE_BYTES)) ** 0.5
    allowed = 4.5 * deviation + slack * truth
    assert allowed < 0.8 * truth, "this could not tell a count from one that is double, or none"
    assert abs(found - truth) <= allowed, (name, sample_type, found, truth, allowed)
