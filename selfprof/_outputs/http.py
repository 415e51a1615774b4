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
from typing import Any, TypeVar

from selfprof._native._core import lib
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

    def __init__(self, host: str, port: int, *, tls: bool) -> None:
        self._host, self._port, self._tls = host, port, tls
        self._context: Any = None
        self._addresses: list[Any] = []
        name = f"[{host}]" if ":" in host else host
        self._authority = name if port == (443 if tls else 80) else f"{name}:{port}"

    def post(
        self, target: str, headers: Mapping[str, str], body: bytes, deadline: float, *, lookup: bool
    ) -> tuple[int, str]:
        """The status and the start of the answer, or OSError.

        No deadline can end a name lookup. Without `lookup`, the last one's result is used again.
        """
        if lookup or not self._addresses:  # text as the host would import a codec
            host = self._host.encode()
            self._addresses = _socket.getaddrinfo(host, self._port, 0, _socket.SOCK_STREAM)
        fields = {"Host": self._authority, "Content-Length": len(body), "Connection": "close"}
        lines = [f"{name}: {value}\r\n" for name, value in {**fields, **headers}.items()]
        with closing(self._connect(deadline)) as connected:
            stream = _Stream(connected, deadline)
            if self._tls:
                stream = _TlsStream(connected, deadline, self._tls_context(), self._host)
            stream.send(f"POST {target} HTTP/1.1\r\n{''.join(lines)}\r\n".encode() + body)
            return _read_answer(stream)

    def _tls_context(self) -> Any:
        if self._context is None:  # this protocol checks the certificate and the host's name
            context: Any = _ssl._SSLContext(_ssl.PROTOCOL_TLS_CLIENT)
            context.set_default_verify_paths()
            self._context = context
        return self._context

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


def _read_answer(stream: "_Stream") -> tuple[int, str]:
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
    length = _LENGTH.search(head)
    wanted = min(int(length[1]) if length else _MAX_ANSWER_BYTES, _MAX_ANSWER_BYTES)
    while status >= 300 and len(rest) < wanted and (more := stream.receive()):
        rest += more
    if _CHUNKED.search(head):
        rest = rest.partition(b"\r\n")[2].partition(b"\r\n")[0]
    return status, rest[:wanted].decode(errors="replace").strip()


def _left(deadline: float) -> float:
    if (seconds := deadline - time.monotonic()) <= 0:
        raise TimeoutError("timed out")
    return seconds


def _wait_for(connection: _socket.socket, deadline: float, *, writing: bool) -> None:
    """Not in the socket's own methods, where the host's garbage collector would stay held off."""
    while not guest.wait(
        lib.sp_poll, (connection.fileno(), writing, int(_left(deadline) * 1e3) + 1)
    ):
        pass


class _Stream:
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


class _TlsStream(_Stream):
    def __init__(self, connected: _socket.socket, deadline: float, context: Any, host: str) -> None:
        super().__init__(connected, deadline)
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
                if received := super().receive():
                    self._incoming.write(received)
                else:
                    self._incoming.write_eof()
            else:
                self._send_pending()
                return result

    def _send_pending(self) -> None:
        if self._outgoing.pending:
            super().send(self._outgoing.read())
