"""speedscope's JSON, with one sampled profile for each thread."""

import json
from itertools import chain, groupby
from operator import attrgetter

from selfprof._formats.tracks import tracks
from selfprof._model.profile import ProfileData
from selfprof._support.memo import Memo, numbering
from selfprof._support.pacing import breathe

_UNITS = ("nanoseconds", "microseconds", "milliseconds", "seconds", "bytes")


def encode(data: ProfileData) -> bytes:
    functions: Memo[tuple[str, str, int], int] = numbering()

    def location_functions(index: int) -> list[int]:
        frames = reversed(data.locations[index].frames)
        return [functions[it.name, it.filename or it.library, it.first_line] for it in frames]

    def root_first(stack: tuple[int, ...]) -> list[int]:
        breathe()
        return list(chain.from_iterable(map(locations.__getitem__, reversed(stack))))

    locations, stacks = Memo(location_functions), Memo(root_first)
    unit = data.value_types[-1].unit
    profiles = []
    for track in tracks(data):
        samples, weights = [], []
        for stack, run in groupby(track.samples, attrgetter("stack")):
            samples.append(stacks[stack])
            weights.append(sum(sample.values[-1] for sample in run))
        profiles.append(
            {
                "type": "sampled",
                "name": f"{track.thread} (pid {track.pid})" if track.pid else track.thread,
                "unit": unit if unit in _UNITS else "none",
                "startValue": 0,
                "endValue": sum(weights),
                "samples": samples,
                "weights": weights,
            }
        )
    document = {
        "$schema": "https://www.speedscope.app/file-format-schema.json",
        "exporter": "selfprof",
        "name": data.command or "profile",
        "activeProfileIndex": 0,
        "shared": {"frames": [_frame(*function) for function in functions]},
        "profiles": profiles,
    }
    return json.dumps(document, separators=(",", ":")).encode()


def _frame(name: str, file: str, line: int) -> dict[str, object]:
    known = {"file": file, "line": line}
    return {"name": name, **{key: value for key, value in known.items() if value}}
