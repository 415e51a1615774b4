"""A profile's samples by thread, for the viewers that show each thread apart."""

from operator import attrgetter
from typing import NamedTuple

from selfprof._model import label_keys
from selfprof._model.profile import IndexedSample, ProfileData
from selfprof._support.memo import Memo
from selfprof._support.text import Labels


class Track(NamedTuple):
    pid: str  # "" if unknown, or if processes are added up
    thread: str
    samples: list[IndexedSample]


def is_timed(data: ProfileData) -> bool:
    return bool(data.samples) and all(sample.time_ns for sample in data.samples)


def tracks(data: ProfileData) -> list[Track]:
    """At least one track, the heaviest first. Neither viewer can show a value below zero.

    Timed samples are in order of time. Others are sorted by stack, and threads of the same name
    in different processes share a track.
    """
    timed = is_timed(data)
    found: dict[tuple[str, str], list[IndexedSample]] = {}

    def track_of(labels: Labels) -> list[IndexedSample]:
        values = dict(labels)
        pid = str(values.get(label_keys.PID, "")) if timed else ""
        return found.setdefault((pid, str(values.get(label_keys.THREAD, "process"))), [])

    by_labels = Memo(track_of)
    for sample in data.samples:
        if sample.values[-1] > 0:
            by_labels[sample.labels].append(sample)
    for samples in found.values():
        samples.sort(key=attrgetter("time_ns") if timed else lambda it: it.stack[::-1])
    return sorted(
        [Track(*key, samples) for key, samples in found.items()] or [Track("", "process", [])],
        key=lambda track: -sum(sample.values[-1] for sample in track.samples),
    )
