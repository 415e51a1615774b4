"""Seeded slices of the torture run, which fails by itself on any fault."""

import re
import sys

import pytest
from support import TESTS, package, run, tool


@pytest.fixture
def torture():
    package("greenlet"), tool("g++")

    def torture(*options):
        output = run(
            sys.executable, TESTS / "scenarios/torture" / "run.py", "--seed=7", *options
        ).stdout
        return output.splitlines()[-1]

    return torture


def test_hostile_workloads_give_only_true_stacks_in_both_modes(torture):
    assert torture("--samples=20000", "--round=10000").startswith("passed")


def test_the_hooks_of_memory_sampling_stand_the_same_workloads(torture):
    assert torture("--samples=20000", "--round=10000", "--memory").startswith("passed")


def test_stacks_are_whole_while_frames_are_being_linked_and_unlinked(torture):
    jobs = ["callbacks", "generators", "coroutines", "recursion", "objects"]
    summary = torture("--samples=10000", "--jobs", *jobs)
    # The pointer to the current frame is unusable in about 1% of these samples on 3.12.
    assert float(re.search(r"\[partial\] ([\d.]+)%", summary)[1]) < 0.1
