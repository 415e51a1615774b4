import pytest
from symbols.recordings import build


@pytest.fixture(autouse=True)
def no_debuginfod_of_the_machine(monkeypatch, tmp_path):
    monkeypatch.delenv("DEBUGINFOD_URLS", raising=False)
    monkeypatch.setenv("DEBUGINFOD_CACHE_PATH", str(tmp_path / "cache"))


@pytest.fixture(scope="session")
def built(tmp_path_factory):
    """work.c with debug info. Tests copy it before they change it."""
    return build(tmp_path_factory.mktemp("built") / "libwork.so", "-g")
