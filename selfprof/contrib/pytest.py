"""The pytest plugin: `pytest --selfprof` and `--selfprof-output FILE`.

Each process spools into one directory, and the one that the user started makes the report.
"""

from collections import Counter
from collections.abc import Generator
from typing import Any

import pytest

from selfprof._model.profile import ProfileData
from selfprof._record.labels import labels
from selfprof._record.support import require_extension
from selfprof._reports import text
from selfprof._reports.terminal import Page
from selfprof._reports.view import shown_samples
from selfprof._reports.words import amount, percent, printable
from selfprof._support.errors import Error
from selfprof._support.options import resolve

__all__: list[str] = []

_LABEL = "test"
_ORDERS = "selfprof"  # the key in xdist's `workerinput`
_SHOWN_TESTS = 10


def install(config: pytest.Config) -> None:
    try:
        require_extension()
        orders = getattr(config, "workerinput", {}).get(_ORDERS)
        plugin = _Sampling(orders, "pytest worker") if orders else _Reporting(config)
    except Error as error:
        raise pytest.UsageError(f"selfprof: {error}") from None
    config.add_cleanup(plugin.close)
    config.pluginmanager.register(plugin)


class _Sampling:
    """In every process that may run tests."""

    def __init__(self, encoded_orders: str, name: str) -> None:
        from selfprof._launch import member, orders
        from selfprof._record import subscriptions

        given = orders.decode(encoded_orders)
        assert given is not None
        subscriptions.name_program(name)
        self._member = member.Member(given.directory, resolve(given.options))
        self._member.join()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item) -> Generator[None, object, None]:
        """A test's setup and teardown count as its own."""
        with labels(**{_LABEL: item.nodeid}):
            yield

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        """This comes before a worker tells xdist that it has finished."""
        self._member.leave()

    def close(self) -> None:
        self._member.leave()


class _Reporting(_Sampling):
    def __init__(self, config: pytest.Config) -> None:
        from selfprof._launch.recording import Recorder

        self._recorder = Recorder({"output": config.getoption("selfprof_output")}, None)
        self._data: ProfileData | None = None
        self._last_words = ""
        try:
            super().__init__(self._recorder.orders.encode(), "pytest")
        except BaseException:
            self._recorder.close()
            raise

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_ORDERS] = self._recorder.orders.encode()

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        super().pytest_sessionfinish()
        self._data = self._recorder.profile_of_members()
        try:
            self._recorder.write(self._data)
            self._last_words = f"wrote {self._recorder.output}" if self._recorder.output else ""
        except Error as error:
            self._last_words = str(error)

    def pytest_terminal_summary(self, terminalreporter: Any, config: pytest.Config) -> None:
        if self._data is None:
            return
        terminalreporter.section("selfprof")
        writer = config.get_terminal_writer()
        page = Page(writer.fullwidth, writer.hasmarkup)
        text.add_report(page, self._data)
        for line in (*page.lines, *_costliest_tests(self._data)):
            terminalreporter.line(line)
        if self._last_words:
            terminalreporter.line(f"selfprof: {printable(self._last_words)}")

    def close(self) -> None:
        super().close()
        self._recorder.close()


def _costliest_tests(data: ProfileData) -> list[str]:
    """Their ids are not shortened, so that they can be given to pytest."""
    sums: Counter[str | int | None] = Counter()
    for sample in shown_samples(data):
        sums[dict(sample.labels).get(_LABEL)] += sample.values[-1]
    total, unit = sums.total(), data.value_types[-1].unit
    del sums[None]
    lines = [
        f"{amount(value, unit):>9} {percent(value, total):>6}  {printable(str(test))}"
        for test, value in sums.most_common(_SHOWN_TESTS)
    ]
    return ["", f"{'Total':>9} {'%':>6}  Costliest tests", *lines] if lines else []
