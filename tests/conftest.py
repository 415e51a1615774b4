import os
import signal

# A shell's background jobs ignore Ctrl-C, and so would every child that a test interrupts.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_logreport(report):
    """CI lists the tests that skip without the extra tools, and runs them again with those."""
    path = os.environ.get("SKIPPED_TESTS")
    if path and report.skipped and "PYTEST_XDIST_WORKER" not in os.environ:
        with open(path, "a") as file:
            print(report.nodeid, file=file)


pytest_collectreport = pytest_runtest_logreport
