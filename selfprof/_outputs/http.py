"""One HTTP POST that ends by a deadline, however slowly the server reads or answers.

It uses the C modules behind `socket` and `ssl`, which gevent and eventlet leave alone. Their
stand-ins would give each of our threads an event loop, and never free it. Nor can it use
`http.client`: that imports `ssl`, which those two must patch before anyone has imported it.
"""

import _socket
import _ssl
import re
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from typing import Any, Protocol, TypeVar

from selfprof._native._core import lib
from selfprof._outputs.addresses import Address, basic
from selfprof._record import guest
from selfprof._support.system import os, time

_MAX_HEAD_BYTES = 1 << 16
_MAX_ANSWER_BYTES = 300
_CHUNK_BYTES = 1 << 16
_STATUS = re.compile(rb"HTTP/1\.\d (\d{3})\b")
_LENGTH = re.compile(rb"(?im)^content-length: *(\d{1,18})")
_CHUNKED = re.compile(rb"(?im)^transfer-encoding: *chunked")

_Result = TypeVar("_Result")


class Server:
    """Redirects are not followed, since they would take the credentials elsewhere."""

    def __init__(self, address: Address, proxy: Address | None = None) -> None:
        self._address, self._proxy = address, proxy
        self._context: Any = None
        self._addresses: list[Any] = []  # of the proxy, if there is one

    def post(
        self, target: str, headers: Mapping[str, str], body: bytes, deadline: float, *, lookup: bool
    ) -> tuple[int, str]:
        """The status and the start of the answer, or OSError.

        No deadline can end a name lookup. Without `lookup`, the last one's result is used again.
        """
        if lookup or not self._addresses:  # text as the host would import a codec
            host, port, *_ = self._proxy or self._address
            self._addresses = _socket.getaddrinfo(host.encode(), port, 0, _socket.SOCK_STREAM)
        own = {"Host": self._address.authority, "Content-Length": len(body), "Connection": "close"}
        with closing(self._connect(deadline)) as connected:
            stream: _Stream = _PlainStream(connected, deadline)
            if self._proxy:
                stream = self._secured(stream, self._proxy)
                _open_tunnel(stream, self._proxy, self._address)
            stream = self._secured(stream, self._address)
            stream.send(_head("POST", target, {**own, **headers}) + body)
            return _read_answer(stream)

    def _secured(self, stream: "_Stream", peer: Address) -> "_Stream":
        if not peer.tls:
            return stream
        if self._context is None:  # this protocol checks the certificate and the host's name
            context: Any = _ssl._SSLContext(_ssl.PROTOCOL_TLS_CLIENT)
            context.set_default_verify_paths()
            self._context = context
        return _TlsStream(stream, self._context, peer.host)

    def _connect(self, deadline: float) -> _socket.socket:
        failure = OSError("the name has no address")
        for index, (family, kind, protocol, _, address) in enumerate(self._addresses):
            plain = None
            try:
                plain = _socket.socket(family, kind, protocol)
                plain.setblocking(False)
                with suppress(BlockingIOError):
                    plain.connect(address)
                share = _left(deadline) / min(len(self._addresses) - index, 2)
                _wait_for(plain, time.monotonic() + share, writing=True)
                if code := plain.getsockopt(_socket.SOL_SOCKET, _socket.SO_ERROR):
                    raise OSError(code, os.strerror(code))
                return plain
            except OSError as error:
                failure = error
                if plain:
                    plain.close()
        raise failure


def _head(method: str, target: str, fields: Mapping[str, object]) -> bytes:
    lines = [f"{name}: {value}\r\n" for name, value in fields.items()]
    return f"{method} {target} HTTP/1.1\r\n{''.join(lines)}\r\n".encode()


def _open_tunnel(stream: "_Stream", proxy: Address, server: Address) -> None:
    fields = {"Host": server.host_and_port}
    if proxy.credentials:
        fields["Proxy-Authorization"] = basic(proxy.credentials)
    stream.send(_head("CONNECT", server.host_and_port, fields))
    status, _, _ = _read_head(stream)
    if status >= 300:
        raise OSError(f"the proxy answered with status {status}")


def _read_head(stream: "_Stream") -> tuple[int, bytes, bytes]:
    """The status, the head, and as much of the body as came with it."""
    status, rest = 100, b""
    while status < 200:
        while (
            b"\r\n\r\n" not in rest and len(rest) < _MAX_HEAD_BYTES and (more := stream.receive())
        ):
            rest += more
        head, separator, rest = rest.partition(b"\r\n\r\n")
        if not separator or not (found := _STATUS.match(head)):
            raise OSError("the answer is not HTTP")
        status = int(found[1])
    return status, head, rest


def _read_answer(stream: "_Stream") -> tuple[int, str]:
    status, head, rest = _read_head(stream)
    length = _LENGTH.search(head)
    wanted = min(int(length[1]) if length else _MAX_ANSWER_BYTES, _MAX_ANSWER_BYTES)
    while status >= 300 and len(rest) < wanted and (more := stream.receive()):
        rest += more
    if _CHUNKED.search(head):
        rest = rest.partition(b"\r\n")[2].partition(b"\r\n")[0]
    return status, rest[:wanted].decode(errors="replace").strip()


def pause(seconds: float) -> None:
    """Sleep as our threads must, through `guest.wait`. poll ignores a negative descriptor."""
    guest.wait(lib.sp_poll, (-1, False, int(seconds * 1e3)))


def _left(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError("timed out")
    return seconds


def _wait_for(connection: _socket.socket, deadline: float, *, writing: bool) -> None:
    """Wait through `guest.wait`. A socket's own wait would hold off the host's collector."""
    while not guest.wait(
        lib.sp_poll, (connection.fileno(), writing, int(_left(deadline) * 1e3) + 1)
    ):
        pass


class _Stream(Protocol):
    def send(self, content: bytes) -> None: ...

    def receive(self) -> bytes: ...


class _PlainStream:
    def __init__(self, connected: _socket.socket, deadline: float) -> None:
        self._socket, self._deadline = connected, deadline

    def send(self, content: bytes) -> None:
        rest = memoryview(content)
        while rest:
            _wait_for(self._socket, self._deadline, writing=True)
            with suppress(BlockingIOError):
                rest = rest[self._socket.send(rest, _socket.MSG_NOSIGNAL) :]

    def receive(self) -> bytes:
        while True:
            _wait_for(self._socket, self._deadline, writing=False)
            with suppress(BlockingIOError):
                return self._socket.recv(_CHUNK_BYTES)


class _TlsStream:
    def __init__(self, below: _Stream, context: Any, host: str) -> None:
        self._below = below
        self._incoming, self._outgoing = _ssl.MemoryBIO(), _ssl.MemoryBIO()
        self._tls = context._wrap_bio(self._incoming, self._outgoing, False, host)
        self._drive(self._tls.do_handshake)

    def send(self, content: bytes) -> None:
        while content:
            content = content[self._drive(self._tls.write, content[:_CHUNK_BYTES]) :]

    def receive(self) -> bytes:
        with suppress(_ssl.SSLEOFError):  # many servers close without a farewell
            return bytes(self._drive(self._tls.read, _CHUNK_BYTES))
        return b""

    def _drive(self, step: Callable[..., _Result], *arguments: object) -> _Result:
        while True:
            try:
                result = step(*arguments)
            except _ssl.SSLWantReadError:
                self._send_pending()
                if received := self._below.receive():
                    self._incoming.write(received)
                else:
                    self._incoming.write_eof()
            else:
                self._send_pending()
                return result

    def _send_pending(self) -> None:
        if self._outgoing.pending:
            self._below.send(self._outgoing.read())
