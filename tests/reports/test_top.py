import os
import re
import signal
import termios
import time
from pathlib import Path

import pytest
from formats import writing
from reports.profiles import Recorder, row_of, shop
from reports.terminals import Terminal

LEAVE_SCREEN = "\x1b[?25h\x1b[?1049l"


class Program:
    """Appends to a spool, as a profiled program does."""

    def __init__(self, path, **options):
        self.path = path
        self._recorder = Recorder(**options)

    def spend(self, *names):
        with open(self.path, "ab") as file:
            for name in names:
                file.write(writing.segment(self._recorder.second(name)))


@pytest.fixture
def program(tmp_path):
    return Program(tmp_path / "a.spool", start_ns=time.time_ns())


def screen(terminal):
    """The last one that was drawn to its end."""
    screens = re.findall(r"\x1b\[H(.*?)\x1b\[J", terminal.text, re.DOTALL)
    return re.sub(r"\x1b\[[0-9;]*[mK]", "", screens[-1]) if screens else ""


def test_in_a_pipe_it_prints_the_last_seconds_once(cli):
    Program("a.spool").spend("early", "late", "late", "last")
    out = cli("top", "a.spool", "--window=3").out
    assert row_of(out, "app.late")[:3] == ["2.00", "s", "66.7%"]
    assert "app.early" not in out
    assert "nothing new for" in out


def test_it_follows_the_spool_and_forgets_what_is_old(program):
    with Terminal("top", program.path, "--window=2", columns=300) as terminal:
        terminal.wait_until(lambda: f"waiting for {program.path}" in screen(terminal))
        program.spend("early")
        terminal.wait_until(lambda: "app.early" in screen(terminal))
        program.spend("late", "\x1b[2Jlast")
        terminal.wait_until(lambda: r"app.\x1b[2Jlast" in screen(terminal))
        assert "app.early" not in screen(terminal)
        assert row_of(screen(terminal), "app.late")[:3] == ["1.00", "s", "50.0%"]
        terminal.press("q")
        assert terminal.finish() == 0
        assert terminal.text.endswith(LEAVE_SCREEN)


def test_it_sorts_pauses_and_fits_a_resized_terminal(program):
    program.spend(*(f"f{number}" for number in range(30)))
    with Terminal("top", program.path, "--window=60") as terminal:
        terminal.wait_until(lambda: "CPU 30.00 s" in screen(terminal))
        terminal.press("s ")
        terminal.wait_until(lambda: "sort by self · space pause · paused" in screen(terminal))
        program.spend("more")
        terminal.resize(50, 12)
        terminal.wait_until(lambda: len(screen(terminal).splitlines()) < 12)
        assert max(map(len, screen(terminal).splitlines())) <= 50
        assert "CPU 30.00 s" in screen(terminal)
        terminal.press(" ")
        terminal.wait_until(lambda: "CPU 31.00 s" in screen(terminal))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_gives_the_terminal_back(program, number):
    program.path.touch()
    with Terminal("top", program.path) as terminal:
        terminal.wait_until(lambda: "waiting for samples" in screen(terminal))
        assert termios.tcgetattr(terminal.slave) != terminal.modes
        terminal.process.send_signal(number)
        assert terminal.finish() == 128 + number
        assert terminal.text.endswith(LEAVE_SCREEN)
        assert termios.tcgetattr(terminal.slave) == terminal.modes


def test_suspending_gives_the_terminal_back_and_resuming_redraws(program):
    program.spend("work")
    with Terminal("top", program.path) as terminal:
        terminal.wait_until(lambda: "app.work" in screen(terminal))
        terminal.process.send_signal(signal.SIGTSTP)
        terminal.wait_until(lambda: os.waitpid(terminal.process.pid, os.WUNTRACED | os.WNOHANG)[0])
        assert termios.tcgetattr(terminal.slave) == terminal.modes
        terminal.process.send_signal(signal.SIGCONT)
        terminal.wait_until(lambda: "app.work" in terminal.text.partition(LEAVE_SCREEN)[2])


def test_damage_is_reported_after_the_terminal_is_given_back(program):
    program.spend("work")
    with Terminal("top", program.path) as terminal:
        terminal.wait_until(lambda: "app.work" in screen(terminal))
        with open(program.path, "ab") as file:
            file.write(b"junk" * 100)
        assert terminal.finish() == 2
        assert "the spool is damaged" in terminal.text.partition(LEAVE_SCREEN)[2]


def test_it_takes_only_a_spool(cli):
    assert "is not a spool" in cli("top", "a.pb.gz", a=shop(), status=2).err
    assert "No such file" in cli("top", "missing.spool", status=2).err
    Path("empty.spool").touch()
    assert "waiting for samples" in cli("top", "empty.spool").out
