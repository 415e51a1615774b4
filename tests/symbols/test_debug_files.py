"""Symbols and DWARF that are kept apart from the library."""

import http.server
import lzma
import shutil
import socket
import subprocess
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

import pytest
from support import tool
from symbols.recordings import build, frame_at, frames_in, functions, module_of, objcopy, symbolize

from selfprof._symbols import debuginfod


def split(original, directory):
    library, debug = directory / "lib" / "libwork.so", directory / "away" / "libwork.so.debug"
    library.parent.mkdir()
    debug.parent.mkdir()
    objcopy("--only-keep-debug", "--compress-debug-sections", original, debug)
    objcopy("--strip-all", f"--add-gnu-debuglink={debug}", original, library)
    address = functions(original)["hot_static"].start

    def lookup(**options):
        data = symbolize([[frame_at(module, address)]], **{"dwarf": True, **options})
        frame = frames_in(data)[0][-1]
        result.notices = data.notices
        return frame.name.partition("+")[0], bool(frame.line)

    module = module_of(library)
    result = SimpleNamespace(library=library, debug=debug, id=module.build_id, lookup=lookup)
    return result


FOUND, NAME_ONLY, NOT_FOUND = ("hot_static", True), ("hot_static", False), ("libwork.so", False)


@pytest.fixture
def work(built, tmp_path):
    return split(built, tmp_path)


@pytest.fixture(scope="module")
def impostor(tmp_path_factory):
    return build(tmp_path_factory.mktemp("impostor") / "lib.so", "-g", "-Dhot_static=impostor")


@pytest.mark.parametrize(
    "place",
    [
        "{home}/libwork.so.debug",
        "{home}/.debug/libwork.so.debug",
        "{extra}/{home}/libwork.so.debug",
        "{extra}/libwork.so.debug",
        "{extra}/libwork.so",
        "{extra}/.build-id/{first}/{rest}.debug",
    ],
)
def test_each_place_is_searched_and_another_build_is_refused(work, impostor, tmp_path, place):
    extra = tmp_path / "extra"
    words = {"home": work.library.parent, "extra": extra, "first": work.id[:2], "rest": work.id[2:]}
    path = tmp_path / place.format(**words)
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(impostor, path)
    assert work.lookup(debug_dirs=extra) == NOT_FOUND
    shutil.copy(work.debug, path)
    assert work.lookup(debug_dirs=extra) == FOUND
    assert work.lookup(debug_dirs=extra, dwarf=False, offline=False) == NAME_ONLY


def test_a_debug_file_serves_when_the_library_is_gone(work):
    work.library.unlink()
    assert work.lookup(debug_dirs=work.debug.parent) == FOUND
    assert work.notices == ()


def test_without_a_build_id_the_links_checksum_decides(tmp_path):
    work = split(build(tmp_path / "libwork.so", "-g", "-Wl,--build-id=none"), tmp_path)
    assert work.lookup(debug_dirs=work.debug.parent) == FOUND
    work.debug.write_bytes(work.debug.read_bytes() + b"\0")
    assert work.lookup(debug_dirs=work.debug.parent) == NOT_FOUND


def test_mini_debug_info(work, tmp_path):
    objcopy("--strip-all", "--keep-symbol=hot_static", work.debug, tmp_path / "mini")
    (tmp_path / "mini.xz").write_bytes(lzma.compress((tmp_path / "mini").read_bytes()))
    objcopy(f"--add-section=.gnu_debugdata={tmp_path}/mini.xz", work.library)
    assert work.lookup() == NAME_ONLY


@contextmanager
def real_debuginfod(directory, tmp_path):
    environment = {"LD_PRELOAD": build(tmp_path / "loopback.so", source="loopback.c")}
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [tool("debuginfod"), "-F", "-p", str(port), "-d", ":memory:", "-c", "1", directory]
    with (
        open(tmp_path / "debuginfod.log", "w") as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=environment) as server,
    ):
        try:
            yield f"http://127.0.0.1:{port}/"
        finally:
            server.kill()


def test_a_real_debuginfod_is_asked_offline_only_and_only_once(work, tmp_path, monkeypatch):
    with real_debuginfod(work.debug.parent, tmp_path) as url, monkeypatch.context() as starting:
        starting.setenv("DEBUGINFOD_URLS", url)
        starting.setattr(debuginfod, "_ASK_AGAIN_SECONDS", -1)
        deadline = time.monotonic() + 60
        while work.lookup() != FOUND:  # until it has scanned its directory
            assert time.monotonic() < deadline, work.notices
            time.sleep(0.1)
        assert work.lookup(offline=False) == NOT_FOUND
    monkeypatch.setenv("DEBUGINFOD_URLS", url)
    work.library.unlink()
    assert work.lookup() == FOUND
    assert work.notices == ()


@pytest.fixture
def server(monkeypatch):
    """A debuginfod that answers as the test says."""
    state = SimpleNamespace(status=200, body=b"", missing_bytes=0, requests=0, moved=False)
    state.passwords = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests += 1
            state.passwords.append(self.headers["Authorization"])
            self.send_response(302 if state.moved and self.path != "/moved" else state.status)
            self.send_header("Location", "/moved")
            self.send_header("Content-Length", len(state.body) + state.missing_bytes)
            self.end_headers()
            self.wfile.write(state.body)

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as httpd:
        threading.Thread(target=httpd.serve_forever, args=(0.01,)).start()
        state.host = f"127.0.0.1:{httpd.server_port}"
        monkeypatch.setenv("DEBUGINFOD_URLS", f"http://{state.host}")
        yield state
        httpd.shutdown()


def cached(tmp_path):
    return [it.name for it in (tmp_path / "cache").rglob("*") if it.is_file()]


def test_a_miss_is_remembered(work, server):
    server.status = 404
    assert work.lookup() == work.lookup() == NOT_FOUND
    assert (server.requests, work.notices) == (1, ())


@pytest.mark.parametrize("fault", ["build id", "cut short", "MAXSIZE", "status 500"])
def test_a_bad_answer_is_neither_used_nor_kept(
    work, server, impostor, tmp_path, monkeypatch, fault
):
    server.body = (impostor if fault == "build id" else work.debug).read_bytes()
    server.missing_bytes = fault == "cut short"
    server.status = 500 if fault == "status 500" else 200
    monkeypatch.setenv("DEBUGINFOD_MAXSIZE", "100" if fault == "MAXSIZE" else "")
    assert work.lookup() == NOT_FOUND
    assert fault in work.notices[0]
    assert cached(tmp_path) == []


def test_a_password_is_sent_but_follows_no_redirect(work, server, monkeypatch):
    monkeypatch.setenv("DEBUGINFOD_URLS", f"ima:ignore http://u:p%2F@x@{server.host}/prefix/")
    server.body, server.moved = work.debug.read_bytes(), True
    assert (work.lookup(), work.notices) == (FOUND, ())
    assert server.passwords == ["Basic dTpwL0B4", None]


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("http://u:PRIVATE@{}", "status 401"),
        ("http://u:PRIVATE#?@{}", "status 401"),
        ("http://u:PRIVATE@{}x", "InvalidURL"),
        ("http://u:PRIVATE/PRIVATE@{}", "entry 1 of DEBUGINFOD_URLS"),
        ("ftp://u:PRIVATE@{}", "entry 1 of DEBUGINFOD_URLS"),
    ],
)
def test_no_message_shows_a_password(work, server, url, words):
    server.status, steps = 401, []
    servers = debuginfod.Debuginfod(url.format(server.host), steps.append)
    assert servers.fetch(work.id, "libwork.so") is None
    said = " ".join([*steps, *servers.problems.values()])
    assert words in said and "PRIVATE" not in said


def test_a_directory_serves_as_a_server(work, tmp_path, monkeypatch):
    folder = tmp_path / "my files" / "buildid" / work.id
    folder.mkdir(parents=True)
    monkeypatch.setenv("DEBUGINFOD_URLS", (tmp_path / "my files").as_uri())
    assert (work.lookup(), work.notices) == (NOT_FOUND, ())
    shutil.copy(work.debug, folder / "debuginfo")
    assert (work.lookup(), work.notices) == (FOUND, ())


def test_a_silent_server_is_given_up(work, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        monkeypatch.setenv("DEBUGINFOD_URLS", f"http://127.0.0.1:{silent.getsockname()[1]}")
        monkeypatch.setenv("DEBUGINFOD_TIMEOUT", "1")
        assert work.lookup() == NOT_FOUND
        assert "timed out" in work.notices[0]
        silent.setblocking(False)
        silent.accept()[0].close()
        with pytest.raises(BlockingIOError):
            silent.accept()


def test_the_cache_on_disk_has_a_cap(work, server, tmp_path, monkeypatch):
    monkeypatch.setattr(debuginfod, "MAX_CACHE_BYTES", 100)
    (tmp_path / "cache" / "selfprof").mkdir(parents=True)
    (tmp_path / "cache" / "selfprof" / "00.debug").write_text("older")
    time.sleep(0.02)
    server.body = work.debug.read_bytes()
    assert work.lookup() == FOUND
    assert cached(tmp_path) == [f"{work.id}.debug"]
