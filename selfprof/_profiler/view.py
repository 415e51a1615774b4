"""What one subscriber sees of the sampler's Recordings, which may hold more than it asked for."""

import os

from selfprof._model import label_keys
from selfprof._model.recording import RawSample, Recording
from selfprof._support.options import Options
from selfprof._support.pacing import paced
from selfprof._support.text import Labels

MAX_KEYS = 64
MAX_VALUES = 1000  # of one key; later ones become [other]
_MAX_REMEMBERED = 4096

_new = tuple.__new__


class View:
    """Adds the subscriber's own labels, caps distinct values, and keeps waits only in wall mode."""

    def __init__(self, options: Options) -> None:
        self._options = options
        self._wall = options.mode == "wall"
        self._values: dict[str, dict[str | int, str | int]] = {}
        self._known: dict[Labels, Labels] = {}

    def apply(self, recording: Recording) -> Recording:
        window, frames, samples = recording
        wall, known, kept = self._wall, self._known.get, []
        for sample in paced(samples):
            stack, given, count, weight, wall_ns, time_ns, span = sample
            if weight or wall:
                labels = given
                if weight and wall:
                    labels, wall_ns = (*labels, (label_keys.STATE, "running")), weight
                labels = known(labels) or self._relabel(labels)
                if labels is not given:
                    sample = _new(RawSample, (stack, labels, count, weight, wall_ns, time_ns, span))
                kept.append(sample)
        return Recording(window._replace(mode=self._options.mode), frames, kept)

    def process_labels(self) -> Labels:
        """For CPU time that belongs to no known thread."""
        state = ((label_keys.STATE, "running"),) if self._wall else ()
        return self._relabel(((label_keys.PID, os.getpid()), *state))

    def _relabel(self, labels: Labels) -> Labels:
        pairs = []
        for key, value in dict((*self._options.labels, *labels)).items():
            if key not in self._values and len(self._values) >= MAX_KEYS:
                continue
            values = self._values.setdefault(key, {})
            if len(values) < MAX_VALUES:
                values.setdefault(value, value)
            pairs.append((key, values.get(value, label_keys.OTHER)))
        if len(self._known) >= _MAX_REMEMBERED:
            self._known.clear()
        result = tuple(sorted(pairs))
        self._known[labels] = result = labels if result == labels else result
        return result
