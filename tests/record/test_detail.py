"""The core keeps only the detail that some subscriber can show."""

from support import chance_error, run_program, seconds_in

import selfprof

SOURCE = """
from selfprof._record import sampler
from selfprof._support.options import resolve

class Listener:
    def __init__(self, **options):
        self.options, self.samples = resolve({"hz": 250, **options}, web=True), []
    def receive(self, recording):
        self.frames = recording.frames
        self.samples += [it for it in recording.samples if it.samples]
    def due(self):
        return float("inf")

def listen(**options):
    listener = Listener(**options)
    sampler.current().subscribe(listener)
    end = time.thread_time() + 0.6
    while time.thread_time() < end:
        for x in range(20_000): x + x * x - x
    sampler.current().unsubscribe(listener)
    python = [it for it in listener.frames if hasattr(it, "line")]
    return {
        "most in one": max(it.samples for it in listener.samples),
        "all counted": sum(it.samples for it in listener.samples) == selfprof.stats()["samples"],
        "eval frames": any(getattr(it, "role", "") == "eval" for it in listener.frames),
        "lines repeat": len(python) > len(set(python)),
    }

print(json.dumps([listen(), listen(token="t"), listen(output="x.spool")]))
"""


def test_samples_stay_apart_only_for_those_who_keep_their_times(tmp_path):
    plain, history, spool = run_program(tmp_path, SOURCE)
    assert plain.pop("most in one") > 1
    assert plain == {"all counted": True, "eval frames": False, "lines repeat": False}
    assert history == {**plain, "most in one": 1}
    assert spool == {**history, "eval frames": True}


def test_a_block_that_wants_more_gets_it_beside_one_that_does_not(tmp_path):
    source = """
    selfprof.start("plain.pb.gz", hz=250)
    burn(0.2)
    with selfprof.profile("all.spool", hz=250):
        burn(0.4)
    burn(0.2)
    selfprof.stop()
    print(0)
    """
    run_program(tmp_path, source)
    plain = selfprof.load(tmp_path / "plain.pb.gz")
    whole = selfprof.load(tmp_path / "all.spool", interpreter_frames=True, dwarf=False)
    assert abs(seconds_in(plain, "__main__.burn") - 0.8) < chance_error(0.8, 250)
    assert max(it.count for it in whole.samples()) == 1

    def depth(profile):
        return min(len(it.frames) for it in profile.filter(focus="__main__.burn").samples())

    assert depth(plain) == 2 and depth(whole) > 4
