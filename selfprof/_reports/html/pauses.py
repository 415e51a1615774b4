"""The data for scripts/pauses.js: stalls of event loops, and pauses for garbage collection."""

from typing import Any

from selfprof._model.profile import ProfileData
from selfprof._reports import pauses
from selfprof._reports.origins import Origins
from selfprof._reports.source import excerpts
from selfprof._reports.words import printable
from selfprof._support.memo import Memo, numbering


def of_pauses(folded: ProfileData, origins: Origins, source: bool) -> list[dict[str, Any]]:
    found = []
    for kind in pauses.kinds_of(folded):
        places: Memo[pauses.Place, int] = numbering()
        parts = [
            (it.sample, places[it.place], it.begun, it.total_ns, it.reached_ns)
            for it in pauses.parts(folded, origins, kind)
        ]
        if parts:
            words = {"key": kind.key, "title": kind.title, "noun": kind.noun}
            texts = _texts(list(places), folded.start_ns if source else None)
            caveat = pauses.caveat(folded, kind)
            found.append({**words, "caveat": caveat, "places": texts, "parts": parts})
    return found


def _texts(places: list[pauses.Place], start_ns: int | None) -> list[dict[str, Any]]:
    wanted: dict[str, set[int]] = {}
    for frame, _ in places:
        wanted.setdefault(frame.filename, set()).add(frame.line)
    sources = {} if start_ns is None else excerpts(wanted, start_ns)
    texts = []
    for frame, endpoint in places:
        source = sources.get(frame.filename)
        code = source.lines.get(frame.line, "").strip() if source else ""
        words = {"name": frame.name, "file": frame.filename, "code": code, "endpoint": endpoint}
        texts.append({"line": frame.line, **{key: printable(it) for key, it in words.items()}})
    return texts
