"""Tells the reader when much of a recording's wall time has no stack."""

from selfprof._model import label_keys, markers
from selfprof._model.recording import NamedFrame, Recording, pack_stack

_LEAST_MISSED_NS = 10**9
_LEAST_MISSED_SHARE = 0.01
_MISSED = (
    "some waits are [unsampled]: their threads ended, or moved on, before there was time to read "
    "their stacks"
)


def noting_missed_waits(recording: Recording) -> Recording:
    """Returns the recording, with a notice if enough of its wall time has no stack."""
    window, frames, rows = recording
    if window.mode != "wall" or (marker := NamedFrame(markers.UNSAMPLED, "marker")) not in frames:
        return recording
    stack, blocked = pack_stack([frames.index(marker)]), (label_keys.STATE, "blocked")
    missed_ns = sum(it.values[-1] for it in rows if it.stack == stack and blocked in it.labels)
    if missed_ns < max(_LEAST_MISSED_NS, _LEAST_MISSED_SHARE * sum(it.values[-1] for it in rows)):
        return recording
    return recording._replace(window=window._replace(notices=(*window.notices, _MISSED)))
