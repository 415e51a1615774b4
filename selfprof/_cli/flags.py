"""Command-line flags for the options, made from their one definition."""

import argparse
from collections.abc import Iterable
from typing import Any

from selfprof._support.errors import OptionError
from selfprof._support.options import DEFINITIONS, DIRECTORY_BYTES, Options

_PREFIX = "option_"
_METAVARS = {
    "output": "FILE",
    "hz": "N",
    "mode": "cpu|wall",
    "clock": "auto|timer|perf",
    "labels": "KEY=VALUE",
    "interval": "SECONDS",
    "max_bytes": "SIZE",
    "hide": "LIBRARY",
    "debug_dirs": "DIRECTORY",
}


def add_option_flags(
    parser: argparse._ActionsContainer, names: Iterable[str] = DEFINITIONS
) -> None:
    """Add a flag for each of `names`, but for those that are secret, web-only or not text."""
    for name in names:
        definition, default = DEFINITIONS[name], Options._field_defaults[name]
        if definition.secret or definition.web or not definition.textual:
            continue
        flags = ["-o"] * (name == "output") + ["--" + name.replace("_", "-")]
        settings: dict[str, Any] = {"metavar": _METAVARS.get(name, "NAME")}
        remark = "" if default is None else f" (default: {default})"
        if name == "max_bytes":
            remark = f" (default: {DIRECTORY_BYTES >> 20}M for a directory)"
        elif isinstance(default, bool):
            settings, remark = {"action": argparse.BooleanOptionalAction}, ""
        elif isinstance(default, tuple):
            settings["action"], remark = "append", " (may be repeated)"
        parser.add_argument(*flags, dest=_PREFIX + name, help=definition.help + remark, **settings)


def given_options(arguments: argparse.Namespace) -> dict[str, Any]:
    """The options that were given as flags, checked, in the form that `start()` takes."""
    given = {}
    for name, definition in DEFINITIONS.items():
        value = getattr(arguments, _PREFIX + name, None)
        if value is None:
            continue
        if isinstance(value, list):
            value = ",".join(value)
        try:
            parsed = definition.parse(value)
        except (ValueError, TypeError, OverflowError):
            flag = "--" + name.replace("_", "-")
            raise OptionError(f"{flag} must be {definition.expected}, not {value!r:.80}") from None
        given[name] = dict(parsed) if name == "labels" else parsed
    return given


def split_off_program(
    parser: argparse.ArgumentParser, words: list[str]
) -> tuple[list[str], list[str]]:
    """A launcher's own flags, and the program's words, which argparse must not read."""
    flags = parser._option_string_actions
    position = 0
    while position < len(words) and (word := words[position]).startswith("-") and word != "-":
        if word == "--":
            return words[:position], words[position + 1 :]
        if word.startswith(("-m", "-c")):
            break
        if word.startswith("-q") and word != "-q":  # as in -qm and -qo
            words = [*words[:position], "-q", f"-{word[2:]}", *words[position + 1 :]]
        position += 2 if word in flags and flags[word].nargs is None else 1
    return words[:position], words[position:]
