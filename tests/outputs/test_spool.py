"""A running program's spool."""

import signal

import pytest
from support import PRELUDE, chance_error, names, run_program, run_python, seconds_in

import selfprof

KILLED = """
selfprof.start("out.spool")
began = time.monotonic()
while time.monotonic() < began + 3:
    burn(0.01)
print(time.time(), flush=True)
os.kill(os.getpid(), 9)
"""


def test_a_spool_has_each_samples_time_and_balanced_books(tmp_path):
    source = """
    def early(): burn(0.7)
    def late(): burn(0.7)
    selfprof.start("out.spool", hz=1000)
    early()
    turn = time.time_ns()
    late()
    print(json.dumps([turn, selfprof.stop().cpu_ns]))
    """
    turn, cpu_ns = run_program(tmp_path, source)
    profile = selfprof.load(tmp_path / "out.spool", dwarf=False)  # its time limit gives a notice
    assert not profile.notices
    assert profile.cpu_ns == pytest.approx(cpu_ns, rel=0.002)
    assert abs(seconds_in(profile, "__main__.early") - 0.7) <= chance_error(0.7, 1000)
    for sample in selfprof.read_samples(tmp_path / "out.spool"):
        if "__main__.early" in names(sample):
            assert sample.time_ns <= turn + 10**6
        if "__main__.late" in names(sample):
            assert sample.time_ns >= turn - 10**6


def test_sigkill_loses_two_seconds_at_most_and_a_restart_keeps_the_evidence(tmp_path):
    result = run_python(tmp_path, PRELUDE + KILLED, check=False)
    assert result.returncode == -signal.SIGKILL
    for _ in range(2):
        run_program(tmp_path, "selfprof.start('out.spool')")
    last = max(it.time_ns for it in selfprof.read_samples(tmp_path / "out.previous.spool"))
    assert last / 1e9 >= float(result.stdout) - 2
    assert seconds_in(selfprof.load(tmp_path / "out.spool"), "__main__.burn") == 0


def test_a_known_stack_takes_at_most_six_bytes(tmp_path):
    source = """
    selfprof.start("out.spool", hz=2000, native=False)
    marks = []
    for seconds in (0.3, 1):
        burn(seconds)
        marks.append((selfprof.stats()["samples"], os.path.getsize("out.spool")))
    print(json.dumps(marks))
    """
    (samples, size), (more_samples, larger) = run_program(tmp_path, source)
    assert 0 < larger - size <= 6 * (more_samples - samples)
