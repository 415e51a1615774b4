"""Where an HTTP request goes: the server in a URL, and the proxy that the environment names.

`urllib.request` knows of proxies too, but imports `ssl`, which gevent must be the first to import.
"""

import re
from base64 import b64encode
from contextlib import suppress
from ipaddress import ip_address, ip_network
from typing import NamedTuple
from urllib.parse import unquote_to_bytes, urlsplit

from selfprof._support.errors import OptionError
from selfprof._support.system import os


class Address(NamedTuple):
    host: str
    port: int
    tls: bool = False
    path: str = ""
    credentials: bytes = b""  # user:password

    @property
    def host_and_port(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"

    @property
    def authority(self) -> str:
        return self.host_and_port.removesuffix(":443" if self.tls else ":80")

    def __str__(self) -> str:
        """For messages, so without the credentials."""
        return f"{'https' if self.tls else 'http'}://{self.authority}"


def parse(text: str) -> Address:
    """Raises ValueError, whose text must not be shown, since it may quote a password."""
    url = urlsplit(text)
    host, tls = (url.hostname or "").encode("idna").decode(), url.scheme == "https"
    is_http = url.scheme in ("http", "https")
    if not is_http or not re.fullmatch(r"[\w.:%-]+", host) or url.query or url.fragment:
        raise ValueError
    pair = f"{url.username}:{url.password or ''}" if url.username else ""
    port = url.port or (443 if tls else 80)
    return Address(host, port, tls, url.path.rstrip("/"), unquote_to_bytes(os.fsencode(pair)))


def basic(credentials: bytes) -> str:
    return f"Basic {b64encode(credentials).decode()}"


def proxy_for(server: Address) -> Address | None:
    text, exceptions = (
        os.environ.get(name, os.environ.get(name.upper(), "")).strip()
        for name in ("https_proxy", "no_proxy")
    )
    entries = exceptions.lower().replace(",", " ").split()
    if not (server.tls and text) or any(_covers(it, server) for it in entries):
        return None
    with suppress(ValueError):
        if not (proxy := parse(text if "://" in text else f"http://{text}")).path:
            return proxy
    raise OptionError(
        "HTTPS_PROXY must be like http://host:3128 or https://user:password@host, "
        f"unless NO_PROXY has {server.host}"
    )


def _covers(entry: str, server: Address) -> bool:
    """An entry of NO_PROXY is *, a network, or a domain with its subdomains and perhaps a port."""
    with suppress(ValueError):
        return ip_address(server.host) in ip_network(entry.strip("[]"), strict=False)
    domain = "." + entry.lstrip("*.")
    return entry == "*" or any(
        f".{name}".endswith(domain) for name in (server.host, server.host_and_port)
    )
