"""Fetches a profile from a /debug/pprof route. No message repeats the URL's credentials."""

import os
import re
from base64 import b64encode
from http.client import HTTPException
from typing import Any
from urllib import request
from urllib.error import HTTPError
from urllib.parse import parse_qs, unquote, unquote_to_bytes, urlsplit

from selfprof._formats import detect
from selfprof._model.profile import ProfileData
from selfprof._support.errors import Error, FormatError
from selfprof._support.options import environment_name

# A password can hold any character, so credentials reach to the last "@", unless a query has it.
_URL = re.compile(
    r"(?:([a-z][\w+.-]*)://)?(?:(?![^@]*/debug/pprof)(.*)@)?([^?#]*)(\?[^#]*)?.*", re.I | re.S
)
_ROUTE = "/debug/pprof/profile"
_DEFAULT_SECONDS = 30
_PATIENCE_SECONDS = 30  # beyond the length of the profile, for which Go's route is silent
_MAX_ERROR_BYTES = 4096
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def is_url(text: str) -> bool:
    return ("://" in text or "/debug/pprof" in text) and not os.path.exists(text)


def without_secrets(text: str) -> str:
    """A path as it is, or a URL without its credentials and its query."""
    if not is_url(text):
        return text
    scheme, _, place, _ = _parts(text)
    return f"{scheme}://{place}"


def fetch(url: str) -> ProfileData:
    scheme, credentials, place, query = _parts(url)
    name = without_secrets(url)
    if scheme not in ("http", "https"):
        raise Error(f"cannot read {name}: a URL must begin with http:// or https://")
    user, colon, password = credentials.partition(":")
    token = (password if colon else user) or os.environ.get(environment_name("token"), "")
    headers = {}
    if token:
        secret = unquote_to_bytes(os.fsencode(token)) if credentials else os.fsencode(token)
        pair = unquote_to_bytes(os.fsencode(user if colon else "")) + b":" + secret
        headers["Authorization"] = f"Basic {b64encode(pair).decode()}"
    if "/" not in place.rstrip("/"):
        place = place.rstrip("/") + _ROUTE
    try:
        return _get(f"{scheme}://{place}{query}", headers)
    except FormatError as error:
        problem = str(error)
    except HTTPError as error:
        problem = _refusal(error, has_token=bool(token))
    except (OSError, ValueError, HTTPException) as error:
        problem = str(getattr(error, "reason", error))
    # The server's answer and the library's errors may quote the request.
    for text in filter(None, (query, token, unquote(token))):
        problem = problem.replace(text, "…")
    raise Error(f"cannot read {name}: {problem[:300]}")


def _parts(url: str) -> tuple[str, str, str, str]:
    found = _URL.fullmatch(url)
    assert found  # every part is optional
    scheme, credentials, place, query = found.groups("")
    return scheme.lower() or "http", credentials, place, query


def _get(url: str, headers: dict[str, str]) -> ProfileData:
    parts = urlsplit(url)
    seconds = parse_qs(parts.query).get("seconds", [""])[0]
    length = int(seconds) if seconds.isdecimal() and len(seconds) < 6 else _DEFAULT_SECONDS
    proxies = request.ProxyHandler({} if parts.hostname in _LOOPBACK else None)
    opener = request.build_opener(proxies, _NoRedirects)
    wanted = request.Request(url, headers=headers)
    with opener.open(wanted, timeout=length + _PATIENCE_SECONDS) as answer:
        return detect.read(answer)


class _NoRedirects(request.HTTPRedirectHandler):
    """A redirect would take the credentials elsewhere."""

    def redirect_request(self, *_: Any, **__: Any) -> None:
        return None


def _refusal(error: HTTPError, has_token: bool) -> str:
    status = f"the server answered {error.code} {error.reason}"
    with error:
        if error.code == 401:
            advice = f"give the token in {environment_name('token')}, or as http://me:TOKEN@HOST/"
            return f"{status}: {'the token is wrong' if has_token else advice}"
        if 300 <= error.code < 400:
            return f"{status}, and redirects are not followed"
        if not error.headers.get("X-Go-Pprof"):  # any other body is a page for a browser
            return status
        try:
            return f"{status}: {error.read(_MAX_ERROR_BYTES).decode(errors='replace').strip()}"
        except (OSError, HTTPException):
            return status
