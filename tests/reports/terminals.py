"""The command on a real pseudo-terminal."""

import contextlib
import fcntl
import os
import select
import struct
import subprocess
import sys
import termios
import time


class Terminal:
    def __init__(self, *words, columns=80, rows=24, env=None):
        self.master, self.slave = os.openpty()
        self.resize(columns, rows)
        self.modes = termios.tcgetattr(self.slave)
        self.output = b""
        self.process = subprocess.Popen(
            [sys.executable, "-m", "selfprof", *map(str, words)],
            stdin=self.slave,
            stdout=self.slave,
            stderr=self.slave,
            env={**os.environ, "PYTHONIOENCODING": "utf-8", **(env or {})},
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
        os.close(self.slave)

    def resize(self, columns, rows):
        fcntl.ioctl(self.slave, termios.TIOCSWINSZ, struct.pack("4H", rows, columns, 0, 0))

    def press(self, keys):
        os.write(self.master, keys.encode())

    @property
    def text(self):
        return self.output.decode(errors="replace").replace("\r\n", "\n")

    def wait_until(self, condition):
        deadline = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < deadline, self.text[-3000:]
            self._read(0.05)

    def finish(self):
        self.wait_until(lambda: self.process.poll() is not None)
        while self._read(0.05):
            pass
        return self.process.returncode

    def _read(self, seconds):
        chunk = b""
        if select.select([self.master], [], [], seconds)[0]:
            with contextlib.suppress(OSError):
                chunk = os.read(self.master, 1 << 16)
        self.output += chunk
        return chunk
