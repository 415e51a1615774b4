"""Adding up in bounded memory: totals stay exact, and shares stay fair."""

import random
from collections import Counter

import pytest

from selfprof._model import markers
from selfprof._model.recording import (
    NamedFrame,
    RawSample,
    Recording,
    Window,
    pack_stack,
    unpack_stack,
)
from selfprof._profiler import totals
from selfprof._profiler.accumulator import Accumulator
from selfprof._support.options import Options

MAX_BYTES = 200_000
BATCHES, SAMPLES = 60, 500
MARKERS = [NamedFrame(it, "marker") for it in (markers.LOST, markers.UNSAMPLED, markers.SELFPROF)]


def new_frames(chance):
    named = [NamedFrame(f"f{it}", "jit") for it in range(40)]
    chance.shuffle(named)
    return MARKERS + named


def weights(recording, key):
    found = Counter()
    for sample in recording.samples:
        root = recording.frames[unpack_stack(sample.stack)[-1]].name
        found[dict(sample.labels).get(key) if key else root] += sample.weight
    return found


def fill(seed, *, epoch_batches=BATCHES, users=3):
    """Nearly every stack is new. Their roots drift, as a program's phases do."""
    chance = random.Random(seed)
    accumulator, by_root, by_user = Accumulator(Options(), MAX_BYTES), Counter(), Counter()
    for batch in range(BATCHES):
        if batch % epoch_batches == 0:
            frames = new_frames(chance)
        samples = [RawSample(pack_stack([0]), (), 0, 7)]
        for _ in range(SAMPLES):
            root = frames.index(NamedFrame(f"f{int(chance.random() * BATCHES < batch)}", "jit"))
            stack = pack_stack([*chance.choices(range(3, 43), k=6), root])
            labels = (("team", chance.randrange(users)), ("user", chance.randrange(users)))
            samples.append(RawSample(stack, labels, 1, chance.choice([500, 1000, 4000])))
        recording = Recording(Window(1, "x", "cpu", "cpu", 1000, 0, 1), frames, samples)
        by_root += weights(recording, None)
        by_user += weights(recording, "user")
        accumulator.add(recording)
        assert accumulator._size_bytes() <= MAX_BYTES
    return accumulator.result(), by_root, by_user


@pytest.fixture(autouse=True)
def seeded(monkeypatch):
    monkeypatch.setattr(totals, "_chance", random.Random(1).random)


@pytest.mark.parametrize("epoch_batches", [BATCHES, 7])
def test_thinning_keeps_totals_labels_and_markers_exact_and_shares_fair(epoch_batches):
    errors, variance = [], 0
    for seed in range(4):
        result, by_root, by_user = fill(seed, epoch_batches=epoch_batches)
        found = weights(result, None)
        assert "a fair choice" in result.window.notices[0]
        assert sum(it.samples for it in result.samples) == BATCHES * SAMPLES
        assert weights(result, "user") == by_user
        assert found[markers.LOST] == 7 * BATCHES
        assert len(result.samples) > MAX_BYTES / 300 / 4
        errors.append(found["f1"] - by_root["f1"])
        variance += sum(it.weight**2 for it in result.samples) / 4  # of a coin for each entry
    assert abs(sum(errors)) < 4 * variance**0.5


def test_too_many_kinds_of_labels_are_pooled_too():
    result, by_root, _ = fill(0, users=900)
    assert weights(result, None).total() == by_root.total()


def test_nothing_is_thinned_while_there_is_room():
    accumulator, frames = Accumulator(Options()), new_frames(random.Random(0))
    samples = [RawSample(pack_stack([it, 3]), (), 1, it) for it in range(3, 43)]
    for _ in range(2):
        accumulator.add(Recording(Window(1, "x", "cpu", "cpu", 1, 0, 1), frames, samples))
    result = accumulator.result()
    assert result.samples == [it._replace(samples=2, weight=2 * it.weight) for it in samples]
    assert result.window.notices == ()


def test_a_stack_that_has_grown_heavy_is_never_pooled(monkeypatch):
    monkeypatch.setattr(totals, "_chance", lambda: 0)  # the newcomer always wins
    hot, stray = ((pack_stack([it, 9]), ()) for it in (1, 2))
    thin = totals.Tally(least=4)
    for key in [*[hot] * 200, stray]:
        thin.add(key, (1, 1, 0))
    assert thin.totals == {hot: (200, 200, 0), stray: (1, 1, 0)}
