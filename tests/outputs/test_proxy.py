"""Pushing through the proxy in HTTPS_PROXY, which runs on loopback."""

import select
import socket
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from outputs.test_pyroscope import made, no_proxy_of_the_machine, recording, self_signed, sink  # noqa: F401

import selfprof
from selfprof._outputs import addresses, pyroscope


class Tunnel(BaseHTTPRequestHandler):
    """It leads to the recorder, whatever host is asked for."""

    def do_CONNECT(self):
        self.server.asked.append((self.path, dict(self.headers)))
        if self.headers["Proxy-Authorization"] != "Basic dTpQUklWQVRFQA==":
            self.send_error(407)
            return
        self.send_response(200)
        self.end_headers()
        with socket.create_connection(self.server.recorder) as onward, suppress(OSError):
            other = {self.connection: onward, onward: self.connection}
            while True:
                for source in select.select(other, [], [])[0]:
                    if not (content := source.recv(1 << 16)):
                        return
                    other[source].sendall(content)

    def log_message(self, *_):
        pass


@pytest.fixture
def context(tmp_path, monkeypatch):
    context, certificate = self_signed(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    monkeypatch.setattr(pyroscope, "EXIT_SECONDS", 60)
    return context


@contextmanager
def proxying(recorder, context=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), Tunnel) as proxy:
        if context:
            proxy.socket = context.wrap_socket(proxy.socket, server_side=True)
        proxy.recorder, proxy.asked = recorder.server_address, []
        threading.Thread(target=proxy.serve_forever, args=(0.02,)).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


def push(url):
    it = sink(url, auth="me:mine")
    it.deliver(made())
    it.close()


@pytest.mark.parametrize("scheme", ["", "http://", "https://"])
def test_a_push_goes_through_the_proxy_and_each_sees_its_own_password(context, monkeypatch, scheme):
    with (
        recording(context=context) as server,
        proxying(server, context if scheme == "https://" else None) as proxy,
    ):
        monkeypatch.setenv("HTTPS_PROXY", f"{scheme}u:PRIVATE%40@127.0.0.1:{proxy.server_port}")
        push(server.url)
        ((target, headers),) = proxy.asked
        assert (f"https://{target}", set(headers)) == (server.url, {"Host", "Proxy-Authorization"})
        with pytest.raises(selfprof.Error, match="mismatch"):
            push(server.url.replace("127.0.0.1", "localhost"))
        proxy.asked.clear()
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        push(server.url)
    assert (len(server.pushes), proxy.asked) == (2, [])
    assert server.pushes[0].headers["Authorization"] == "Basic bWU6bWluZQ=="
    assert "Proxy-Authorization" not in server.pushes[0].headers


def test_a_proxy_that_refuses_is_named_without_its_password(context, monkeypatch, caplog):
    with recording(context=context) as server, proxying(server) as proxy:
        monkeypatch.setenv("https_proxy", f"http://u:PRIVATE@127.0.0.1:{proxy.server_port}/")
        words = f"through http://127.0.0.1:{proxy.server_port}: the proxy answered with status 407"
        with pytest.raises(selfprof.Error, match=words) as caught:
            push(server.url)
    assert "PRIVATE" not in caplog.text + str(caught.value) and not server.pushes


@pytest.mark.parametrize(
    ("url", "exceptions", "is_direct"),
    [
        ("http://a.test", "", True),
        ("https://a.test", "", False),
        ("https://a.test", "*", True),
        ("https://b.a.test", "other, A.test", True),
        ("https://a.test", ".a.test", True),
        ("https://b.a.test", "*.a.test", True),
        ("https://ba.test", "a.test", False),
        ("https://a.test", "a.test:443", True),
        ("https://a.test:4040", "a.test:443", False),
        ("https://127.0.0.2", "127.0.0.0/8", True),
        ("https://127.0.0.2", "127.0.0.1,::1", False),
        ("https://[::1]:4040", "[::1]", True),
    ],
)
def test_no_proxy_names_the_servers_that_are_reached_directly(
    monkeypatch, url, exceptions, is_direct
):
    monkeypatch.setenv("HTTPS_PROXY", "127.0.0.1:3128")
    monkeypatch.setenv("no_proxy", exceptions)
    assert (addresses.proxy_for(addresses.parse(url)) is None) == is_direct


@pytest.mark.parametrize("text", ["socks5://u:PRIVATE@127.0.0.1", "http://u:1/PRIVATE@127.0.0.1"])
def test_a_proxy_that_cannot_be_used_is_refused_at_once(monkeypatch, text):
    monkeypatch.setenv("HTTPS_PROXY", text)
    with pytest.raises(selfprof.OptionError, match="HTTPS_PROXY must be") as caught:
        sink("https://127.0.0.1")
    assert "PRIVATE" not in str(caught.value)
