"""Reads the arguments of `python`: its own flags, and then the program."""

import os
from collections.abc import Sequence
from typing import NamedTuple


class CommandLine(NamedTuple):
    flags: list[str]  # the interpreter's, one in each word but for their values
    kind: str  # "-m", "-c", "script", or "-" for standard input
    target: str  # the module, the code or the path

    @property
    def name(self) -> str:
        """For reports. It has none of the arguments or the code, which may be secret."""
        words = self.target.split(maxsplit=2)
        if self.kind == "-c" and len(words) == 3 and words[0] == "from" and "." in words[1]:
            return words[1]  # this is how multiprocessing and joblib start their helpers
        if self.kind in ("-c", "-"):
            return "python"
        return os.path.basename(self.target.rstrip("/"))

    @property
    def first_path(self) -> str:
        """What Python will put first in `sys.path`."""
        if self.kind != "script":
            return os.getcwd()
        real = os.path.realpath(self.target)
        return real if self.is_archive else os.path.dirname(real)

    @property
    def is_archive(self) -> bool:
        is_zip = self.target.endswith((".pyz", ".zip"))
        return self.kind == "script" and (is_zip or os.path.isdir(self.target))


def parse(arguments: Sequence[str]) -> CommandLine:
    flags: list[str] = []
    words = iter(arguments)
    for word in words:
        if word == "--" or word == "-" or not word.startswith("-"):
            path = next(words, "-") if word == "--" else word
            return CommandLine(flags, "-" if path == "-" else "script", path)
        if word.startswith("--"):
            flags += [word, next(words, "")] if word == "--check-hash-based-pycs" else [word]
            continue
        for end, letter in enumerate(word[1:], 2):
            if letter in "cm":
                return CommandLine(flags, f"-{letter}", word[end:] or next(words, ""))
            flags.append(f"-{letter}")
            if letter in "WX":
                flags.append(word[end:] or next(words, ""))
                break
    return CommandLine(flags, "-", "-")
