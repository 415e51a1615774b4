"""The pytest plugin's entry point. Without its flags, this is all that is imported."""

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("selfprof", "profiling with selfprof")
    group.addoption(
        "--selfprof", action="store_true", help="profile the run, and show the costliest tests"
    )
    group.addoption(
        "--selfprof-output",
        metavar="FILE",
        help="also write the profile, in the format of the suffix (.html, .pb.gz ...)",
    )


def pytest_configure(config: pytest.Config) -> None:
    if config.getoption("selfprof") or config.getoption("selfprof_output"):
        from selfprof.contrib.pytest import install

        install(config)
