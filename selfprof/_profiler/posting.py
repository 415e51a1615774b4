"""One HTTP POST that ends by a deadline, however slowly the server reads or answers."""

import io
import socket
import ssl
from collections.abc import Mapping
from http.client import HTTPConnection, HTTPException
from time import monotonic
from typing import Any

_MAX_ANSWER_BYTES = 300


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
            self._addresses = socket.getaddrinfo(self._host, self._port, type=socket.SOCK_STREAM)
        with self._connect(deadline) as connected:
            connection = HTTPConnection(self._host, self._port)
            connection.default_port = 443 if self._tls else 80
            connection.sock = _Timed(connected, deadline)
            try:
                connection.request("POST", target, body, {**headers, "Connection": "close"})
                with connection.getresponse() as response:
                    text = response.read(_MAX_ANSWER_BYTES) if response.status >= 300 else b""
                    return response.status, text.decode(errors="replace").strip()
            except HTTPException as error:
                raise OSError(f"the answer is not HTTP ({type(error).__name__})") from None

    def _connect(self, deadline: float) -> socket.socket:
        failure = OSError("the name has no address")
        for index, (family, kind, protocol, _, address) in enumerate(self._addresses):
            plain = None
            try:
                plain = socket.socket(family, kind, protocol)
                plain.settimeout(_left(deadline) / min(len(self._addresses) - index, 2))
                plain.connect(address)
                if not self._tls:
                    return plain
                self._context = self._context or ssl.create_default_context()
                plain.settimeout(_left(deadline))
                return self._context.wrap_socket(plain, server_hostname=self._host)
            except OSError as error:
                failure = error
                if plain:
                    plain.close()
        raise failure


def _left(deadline: float) -> float:
    if (seconds := deadline - monotonic()) <= 0:
        raise TimeoutError("timed out")
    return seconds


class _Timed(io.RawIOBase):
    """As much of a socket as http.client needs. The socket's owner closes it."""

    def __init__(self, connected: socket.socket, deadline: float) -> None:
        self._socket, self._deadline = connected, deadline

    def sendall(self, content: bytes) -> None:
        rest = memoryview(content)
        while rest:
            self._socket.settimeout(_left(self._deadline))
            rest = rest[self._socket.send(rest[: 1 << 16]) :]

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(_Timed(self._socket, self._deadline))

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._socket.settimeout(_left(self._deadline))
        return self._socket.recv_into(buffer)
