"""Walks through the interpreter and the libraries that people profile."""

import sys
from collections import Counter
from pathlib import Path

import pytest
from native.unwind.unwinding import PROGRAMS
from support import package


@pytest.fixture
def sample(gcc):
    package("numpy")

    def samples(workload, *options, **env):
        command = [sys.executable, *options, PROGRAMS / "workloads.py", gcc.program("-shared")]
        return gcc.samples(*command, workload, 1000, env=env)

    return samples


def assert_nearly_all_reach_the_root(samples):
    stops = Counter(sample.stop for sample in samples)
    assert stops["root"] >= 0.99 * len(samples), stops


@pytest.mark.parametrize(
    "workload", ["sort", "compress", "query", "digest", "text", "callback", "threads"]
)
def test_libraries_unwind_to_the_root(sample, workload):
    assert_nearly_all_reach_the_root(sample(workload))


def test_openblas_kernels_without_unwind_data_reach_their_caller(sample):
    if " avx2" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this processor cannot run the Haswell kernels")
    samples = sample("matmul", OPENBLAS_CORETYPE="Haswell", OPENBLAS_NUM_THREADS="1")
    assert_nearly_all_reach_the_root(samples)
    callers = {s.names[1] for s in samples if s.names[0] == "dgemm_kernel_HASWELL" and s.names[1:]}
    assert callers == {"dgemm_nn"}


@pytest.mark.skipif(sys.version_info < (3, 12), reason="perf trampolines came with 3.12")
def test_perf_trampolines_are_crossed(sample):
    samples = sample("count", "-Xperf")
    assert_nearly_all_reach_the_root(samples)
    assert max(sum(not frame.library for frame in s.frames) for s in samples) >= 7


def test_greenlets_that_overwrite_the_stack_do_no_harm(sample):
    package("gevent")
    samples = sample("switch")
    assert sum(any("inner_bootstrap" in name for name in s.names) for s in samples) > 300


def test_jit_code_is_crossed_or_marked(sample):
    samples = sample("count", PYTHON_JIT="1")
    if sys.version_info[:2] in [(3, 13), (3, 14)]:  # their JIT code computes with rbp
        samples = [s for s in samples if s.stop != "no module" or s.frames[-1].library]
    assert_nearly_all_reach_the_root(samples)
