"""The interactive report: one file with its data, style and script, which asks for nothing else.

payload      turns profiles into what the page reads, with the help of `tables`
memory, pauses and requests give the data of the scripts that have those names
page.html    the empty page; `page.css` styles it
scripts/     fill it; they are joined in the order of `_SCRIPTS` and share one scope
"""

import json
from base64 import b64encode
from hashlib import sha256
from html import escape
from importlib.resources import files
from string import Template
from typing import Any

from selfprof._model.profile import ProfileData
from selfprof._reports.comparison import Comparison
from selfprof._reports.html import payload
from selfprof._reports.style import DEFAULT, Style

_SCRIPTS = (
    *("words", "dom", "stacks", "profile", "address", "selection", "tree", "figures"),
    *("header", "filters", "timeline", "flame", "search", "functions", "own", "lines", "calls"),
    *("requests", "processes", "gil", "pauses", "memory", "main"),
)
_EMBEDDED_HEIGHT = 720

# Read now, like the code, since the process may lose its rights to them.
_FOLDER = files(__name__)
_TEMPLATE = Template((_FOLDER / "page.html").read_text("utf-8"))
_STYLE = (_FOLDER / "page.css").read_text("utf-8")
_SCRIPT = "\n".join((_FOLDER / "scripts" / f"{it}.js").read_text("utf-8") for it in _SCRIPTS)


def encode(data: ProfileData, *, style: Style = DEFAULT, source: bool = True) -> bytes:
    """With `source`, the page holds the lines of source code around those that were sampled."""
    return _page(payload.of_profile(data, style, source)).encode()


def encode_comparison(comparison: Comparison, *, source: bool = True) -> bytes:
    return _page(payload.of_comparison(comparison, source)).encode()


def embed(data: ProfileData) -> str:
    """For a notebook: the page in a frame, where it cannot touch the notebook or other cells."""
    page = escape(_page(payload.of_profile(data, DEFAULT, source=True)))
    return (
        f'<iframe title="selfprof" sandbox="allow-scripts" width="100%" height="{_EMBEDDED_HEIGHT}"'
        f' style="border: 0" srcdoc="{page}"></iframe>'
    )


def _page(content: dict[str, Any]) -> str:
    return _TEMPLATE.substitute(
        title=escape(content["title"]),
        style=_STYLE,
        style_hash=_hash(_STYLE),
        script=_SCRIPT,
        script_hash=_hash(_SCRIPT),
        # Without "<", no text in it can end its element.
        payload=json.dumps(content, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _hash(text: str) -> str:
    return "sha256-" + b64encode(sha256(text.encode()).digest()).decode()
