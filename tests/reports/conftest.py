from typing import NamedTuple

import pytest
from support import package, tool

from selfprof import _cli
from selfprof._analysis.profile import Profile
from selfprof._reports import html


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in "COLUMNS", "NO_COLOR", "FORCE_COLOR":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")


class Result(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(tmp_path, monkeypatch, capfd):
    """Runs the command in an empty directory. Keywords are profiles, saved there as NAME.pb.gz."""
    monkeypatch.chdir(tmp_path)

    def run(*words, status=0, **profiles):
        for name, data in profiles.items():
            Profile(data).write(f"{name}.pb.gz")
        try:
            found = _cli.main([str(word) for word in words])
        except SystemExit as exit:
            found = exit.code
        result = Result(found, *capfd.readouterr())
        assert found == status, result
        return result

    return run


@pytest.fixture(scope="module")
def browser():
    """Playwright keeps an event loop running in this thread, so it must not outlive the module."""
    with package("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=tool("chromium"))
        yield browser
        browser.close()


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page(viewport={"width": 1200, "height": 900}, offline=True)


@pytest.fixture
def show(tab, tmp_path):
    """Opens a profile or a page. The test fails if it logs an error or asks for anything."""
    path, problems = tmp_path / "page.html", []
    listeners = {
        "pageerror": lambda error: problems.append(error),
        "console": lambda message: message.type == "error" and problems.append(message.text),
        "request": lambda it: it.url != path.as_uri() and problems.append(it.url),
    }

    def open_page(content, *, scheme="light", wait=True):
        path.write_bytes(content if isinstance(content, bytes) else html.encode(content))
        tab.emulate_media(color_scheme=scheme)
        tab.goto(path.as_uri())
        if wait:
            tab.wait_for_selector("body[aria-busy=false]")
        return tab

    for event, listener in listeners.items():
        tab.on(event, listener)
    yield open_page
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert not problems
