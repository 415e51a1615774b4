"""One HTTP POST that ends by a deadline, however slowly the server reads or answers.

It uses the C module's sockets, with TLS through buffers, since gevent leaves those alone. Its
stand-ins would give each of our threads an event loop and a thread pool, and never free them.
"""

import _socket
import io
import ssl
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from time import monotonic
from typing import Any, TypeVar

_MAX_ANSWER_BYTES = 300
_CHUNK_BYTES = 1 << 16

_Result = TypeVar("_Result")


class Server:
    """Redirects are not followed, since they would take the credentials elsewhere."""

    def __init__(self, host: str, port: int, *, tls: bool) -> None:
        self._host, self._port, self._tls = host, port, tls
        self._context: ssl.SSLContext | None = None
        self._addresses: list[Any] = []

    def post(
        self, target: str, headers: Mapping[str, str], body: bytes, deadline: float, *, lookup: bool
    ) -> tuple[int, str]:
        """The status and the start of the answer, or OSError.

        No deadline can end a name lookup. Without `lookup`, the last one's result is used again.
        """
        if lookup or not self._addresses:
            self._addresses = _socket.getaddrinfo(self._host, self._port, 0, _socket.SOCK_STREAM)
        with closing(self._connect(deadline)) as connected:
            stream = _Stream(connected, deadline)
            if self._tls:
                self._context = self._context or ssl.create_default_context()
                stream = _TlsStream(connected, deadline, self._context, self._host)
            connection = HTTPConnection(self._host, self._port)
            connection.default_port = 443 if self._tls else 80
            connection.sock = stream
            try:
                connection.request("POST", target, body, {**headers, "Connection": "close"})
                with connection.getresponse() as response:
                    text = response.read(_MAX_ANSWER_BYTES) if response.status >= 300 else b""
                    return response.status, text.decode(errors="replace").strip()
            except HTTPException as error:
                raise OSError(f"the answer is not HTTP ({type(error).__name__})") from None

    def _connect(self, deadline: float) -> _socket.socket:
        failure = OSError("the name has no address")
        for index, (family, kind, protocol, _, address) in enumerate(self._addresses):
            plain = None
            try:
                plain = _socket.socket(family, kind, protocol)
                plain.settimeout(_left(deadline) / min(len(self._addresses) - index, 2))
                plain.connect(address)
                return plain
            except OSError as error:
                failure = error
                if plain:
                    plain.close()
        raise failure


def _left(deadline: float) -> float:
    if (seconds := deadline - monotonic()) <= 0:
        raise TimeoutError("timed out")
    return seconds


class _Stream(io.RawIOBase):
    """As much of a socket as http.client needs. The socket's owner closes it."""

    def __init__(self, connected: _socket.socket, deadline: float) -> None:
        self._socket, self._deadline = connected, deadline

    def sendall(self, content: bytes) -> None:
        self._socket.settimeout(_left(self._deadline))  # of the whole call
        self._socket.sendall(content, _socket.MSG_NOSIGNAL)

    def receive(self, size: int) -> bytes:
        self._socket.settimeout(_left(self._deadline))
        return self._socket.recv(size)

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def close(self) -> None:
        """http.client calls this before it has read the answer's body."""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        content = self.receive(len(buffer))
        buffer[: len(content)] = content
        return len(content)


class _TlsStream(_Stream):
    def __init__(
        self, connected: _socket.socket, deadline: float, context: ssl.SSLContext, host: str
    ) -> None:
        super().__init__(connected, deadline)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)
        self._drive(self._tls.do_handshake)

    def sendall(self, content: bytes) -> None:
        while content:
            content = content[self._drive(self._tls.write, content[:_CHUNK_BYTES]) :]

    def receive(self, size: int) -> bytes:
        with suppress(ssl.SSLEOFError):  # many servers close without a farewell
            return self._drive(self._tls.read, size)
        return b""

    def _drive(self, step: Callable[..., _Result], *arguments: object) -> _Result:
        while True:
            try:
                result = step(*arguments)
            except ssl.SSLWantReadError:
                self._send_pending()
                if received := super().receive(_CHUNK_BYTES):
                    self._incoming.write(received)
                else:
                    self._incoming.write_eof()
            else:
                self._send_pending()
                return result

    def _send_pending(self) -> None:
        if self._outgoing.pending:
            super().sendall(self._outgoing.read())
