"""The routes under /debug/pprof/, for a program that has no web framework."""

import os
import socket
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Self
from weakref import WeakSet

from selfprof._host import forks
from selfprof._support.errors import Error, OptionError
from selfprof._support.options import resolve
from selfprof._web import endpoint as _endpoint
from selfprof._web.service import Service

__all__ = ["Server", "serve"]

_MAX_CONNECTIONS = 8
_SILENCE_SECONDS = 10

_listeners: "WeakSet[_Listener]" = WeakSet()


class Server:
    """What `serve()` returns. As a context manager, it closes itself."""

    def __init__(self, listener: "_Listener") -> None:
        self._listener, self._pid = listener, os.getpid()
        self.port: int = listener.server_address[1]

    def close(self) -> None:
        """Stop listening and sampling, and write the `output` if there is one."""
        if self._pid == os.getpid():
            self._listener.shutdown()
            self._listener.server_close()
            self._listener.service.finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def serve(port: int = 6060, host: str = "127.0.0.1", **options: Any) -> Server:
    """Sample this process from now on, and serve /debug/pprof/ from a thread.

    It takes the options of the middleware, and needs `token`. Port 0 picks a free one.
    Raises selfprof.Error if the options or the address cannot be used.
    """
    resolved = resolve(options, web=True)
    if resolved.token is None:
        raise OptionError("serve() needs the option token, or SELFPROF_TOKEN")
    if type(port) is not int or not 0 <= port < 65536:
        raise OptionError(f"port must be a number from 0 to 65535, not {port!r:.80}")
    try:
        listener = _Listener(host, port)
    except (OSError, TypeError, ValueError) as error:
        raise Error(f"cannot listen on {host!r:.80}, port {port}: {error}") from None
    listener.service = Service(resolved)
    listener.service.worker()
    threading.Thread(target=listener.serve_forever, name="selfprof-http", daemon=True).start()
    return Server(listener)


class _Listener(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True
    service: Service

    def __init__(self, host: str, port: int) -> None:
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        self._places = threading.Semaphore(_MAX_CONNECTIONS)
        super().__init__((host, port), _Handler)
        _listeners.add(self)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._places.acquire(blocking=False)

    def process_request(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request(request, client_address)
        except RuntimeError:  # its thread could not start
            self._places.release()
            raise

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._places.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        """A client that hangs up is no news for the program's stderr."""


class _Handler(BaseHTTPRequestHandler):
    server: _Listener
    timeout = _SILENCE_SECONDS

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        if path not in _endpoint.PATHS:
            self.send_error(404)
            return
        authorization = self.headers.get("Authorization", "")
        status, headers, body = _endpoint.answer(
            self.server.service, path, "GET", query, authorization, self.headers["User-Agent"] or ""
        )
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def version_string(self) -> str:
        return "selfprof"

    def log_message(self, format: str, *args: Any) -> None:
        pass


def _leave_ports_to_parent() -> None:
    for listener in _listeners:
        with suppress(OSError):
            listener.socket.close()


forks.call_in_child(_leave_ports_to_parent)
