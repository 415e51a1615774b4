"""Keeps the counts of requests in a comment of a pprof file.

As a sample type they would keep `go tool pprof` from merging the file with any that lacks the type,
and as samples they would show in every other program that reads it.
"""

from json import dumps, loads

from selfprof._model import requests
from selfprof._model.profile import ProfileData, RequestCount
from selfprof._support.pacing import paced
from selfprof._support.text import label_pairs

PREFIX = "#selfprof requests="


def to_comment(data: ProfileData) -> str:
    """The start is there since `go tool pprof` keeps only one of equal comments when it merges."""
    counts = requests.without_times(data.requests or ())
    rows = ",".join([dumps([it.number, dict(it.labels)]) for it in paced(counts)])
    return f"{PREFIX}[{data.start_ns},{data.duration_ns},[{rows}]]"


def with_comments(data: ProfileData, comments: list[str]) -> ProfileData:
    """Another tool may have merged several profiles. The counts stand if all of them had some."""
    counts, counted_ns = [], 0
    try:
        for comment in comments:
            _, duration_ns, rows = loads(comment.removeprefix(PREFIX))
            counted_ns += duration_ns
            counts += [RequestCount(label_pairs(labels), number) for number, labels in rows]
        if not all(type(it.number) is int and 0 < it.number < 1 << 63 for it in counts):
            raise ValueError
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError):
        return data._replace(notices=(*data.notices, "the counts of requests are damaged"))
    if comments and counted_ns == data.duration_ns:
        return data._replace(requests=requests.without_times(counts))
    return data._replace(notices=(*data.notices, requests.PARTLY_COUNTED)) if counts else data
