"""Makes samples add up to what the process's own clock says, in both directions."""

from selfprof._model import markers
from selfprof._model.recording import NamedFrame, RawFrame, RawSample, Recording, pack_stack
from selfprof._support.pacing import paced
from selfprof._support.text import Labels

_new = tuple.__new__


def marker_stack(frames: list[RawFrame], name: str) -> bytes:
    """Every frame list of the sampler begins with the markers."""
    return pack_stack([frames.index(NamedFrame(name, "marker"))])


def balance(recording: Recording, labels: Labels, gap: int) -> Recording:
    """Add `gap` as [unsampled] with these labels or, if it is negative, scale the samples down.

    A signal stands for a whole period, so the samples can exceed the truth by chance.
    """
    window, frames, samples = recording
    if gap > 0:
        wall_ns = gap if window.mode == "wall" else 0
        end_ns = window.start_ns + window.duration_ns if samples and samples[0].time_ns else 0
        stack = marker_stack(frames, markers.UNSAMPLED)
        return recording._replace(
            samples=[*samples, RawSample(stack, labels, 0, gap, wall_ns, end_ns)]
        )
    measured = marker_stack(frames, markers.SELFPROF)
    estimated = sum([it.weight for it in samples if it.stack != measured])
    if gap == 0 or estimated == 0:
        return recording
    wanted, scaled = max(estimated + gap, 0), []
    for sample in paced(samples):
        stack, pairs, count, weight, wall_ns, time_ns, span = sample
        if weight and stack != measured:
            weight = weight * wanted // estimated
            sample = _new(
                RawSample, (stack, pairs, count, weight, wall_ns and weight, time_ns, span)
            )
        scaled.append(sample)
    return recording._replace(samples=scaled)


def weight_of(recording: Recording) -> int:
    return sum([sample.weight for sample in recording.samples])


class RunningBooks:
    """Balances Recordings that are written as they come, and so cannot be corrected later."""

    _MAX_CUT = 0.25  # of one Recording; the rest is carried on

    def __init__(self) -> None:
        self._gap = self._samples = 0

    def balance(self, recording: Recording, labels: Labels, *, last: bool) -> Recording:
        window, weight = recording.window, weight_of(recording)
        if not window.total:
            return recording
        self._gap += window.total - weight
        self._samples += len(recording.samples)
        chance = 0 if last else (2 + min(self._samples**0.5, 10)) * window.period
        if self._gap > chance:
            correction = self._gap
        elif self._gap < (0 if last else -window.period):
            correction = max(self._gap, -int(weight * (1 if last else self._MAX_CUT)))
        else:
            return recording
        self._gap -= correction
        self._samples = 0
        return balance(recording, labels, correction)
