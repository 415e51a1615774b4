"""Reading and filtering profiles, with the flags that `report`, `diff` and `top` share."""

import argparse
import math
from collections.abc import Sequence
from functools import partial

from selfprof._analysis.loading import load
from selfprof._cli import download
from selfprof._cli.flags import add_option_flags, given_options
from selfprof._cli.progress import Progress
from selfprof._model import label_keys, operations
from selfprof._model.profile import ProfileData
from selfprof._reports.style import Style
from selfprof._reports.text import TOP_FUNCTIONS
from selfprof._reports.view import showing, shown_samples, shown_type, total_of, unparked
from selfprof._reports.words import amount, listed, percent
from selfprof._support.errors import OptionError

_MAX_NAMES_SHOWN = 10


def add_filter_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("filters")
    for flag, purpose in (
        ("--focus", "keep stacks in which a function, file or library matches"),
        ("--ignore", "drop stacks in which one matches"),
        ("--hide", "give the time of matching frames to their callers"),
    ):
        group.add_argument(flag, metavar="REGEX", action="append", help=purpose)
    group.add_argument(
        "--label",
        metavar="KEY=VALUE",
        dest="wanted_labels",
        action="append",
        type=label,
        help="keep samples with this label; repeat a key to allow several values",
    )
    for key in label_keys.THREAD, label_keys.ENDPOINT:
        group.add_argument(
            f"--{key}",
            metavar="NAME",
            dest="wanted_labels",
            action="append",
            type=partial(label, prefix=f"{key}="),
            help=f"short for --label {key}=NAME",
        )
    group.add_argument(
        "--parked", action="store_true", help="wall time: show threads that only wait for work"
    )
    group.add_argument(
        "--sample-type", metavar="NAME", help="the value to show, such as cpu in a wall profile"
    )


def add_spool_flags(parser: argparse.ArgumentParser, *, time_range: bool = True) -> None:
    group = parser.add_argument_group("spools and directories")
    if time_range:
        for flag, verb in ("--since", "begin"), ("--until", "end"):
            purpose = f"{verb} this long after the start or, if negative, before the end"
            group.add_argument(flag, metavar="SECONDS", type=float, help=purpose)
    add_option_flags(group, ("dwarf", "debug_dirs", "interpreter_frames"))


def add_limit_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-n",
        "--limit",
        metavar="N",
        type=_count,
        default=_NotGiven(TOP_FUNCTIONS),
        help="rows in a table (default: up to %(default)s); 0 for all rows and all frames",
    )


class _NotGiven(int):
    """A default that can be told from the same number on the command line."""


def given_limit(arguments: argparse.Namespace) -> int | None:
    return None if isinstance(arguments.limit, _NotGiven) else int(arguments.limit)


def add_style_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("what a report shows")
    choice = group.add_mutually_exclusive_group()
    for flag, detail, purpose in (
        ("--all-frames", "all", "show every C frame, and the insides of imports"),
        ("--python-only", "python", "show Python frames alone"),
    ):
        choice.add_argument(flag, dest="detail", action="store_const", const=detail, help=purpose)
    group.add_argument(
        "--mine",
        metavar="PACKAGE",
        action="append",
        default=[],
        help="count an installed package, or a path, as your own code (may be repeated)",
    )


def style_of(arguments: argparse.Namespace) -> Style:
    """`-n 0` has the functions of `go tool pprof -top`, so it folds nothing."""
    is_whole = getattr(arguments, "limit", None) == 0
    wants_all = is_whole or given_options(arguments).get("interpreter_frames")
    return Style(arguments.detail or ("all" if wants_all else None), tuple(arguments.mine))


def label(text: str, prefix: str = "") -> tuple[str, str]:
    key, equals, value = (prefix + text).partition("=")
    if not key or not equals:
        raise argparse.ArgumentTypeError(f"expected KEY=VALUE, not {text!r:.80}")
    return key, value


def _count(text: str) -> int:
    if not text.isdecimal() or len(text) > 18:
        raise argparse.ArgumentTypeError(f"expected a whole number, not {text!r:.80}")
    return int(text)


def number(text: str, low: float, high: float) -> float:
    """Parse the value of a flag that takes a number between two bounds."""
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not low <= value <= high:
        raise argparse.ArgumentTypeError(f"expected {low:,} to {high:,}, not {text!r:.80}")
    return value


def read(
    paths: Sequence[str], arguments: argparse.Namespace, progress: Progress, *, timed: bool = False
) -> ProfileData:
    """The sum of the files, directories and URLs, filtered."""
    return filtered(read_whole(paths, arguments, progress, timed=timed), arguments)


def read_whole(
    paths: Sequence[str], arguments: argparse.Namespace, progress: Progress, *, timed: bool = False
) -> ProfileData:

    def read_one(path: str) -> ProfileData:
        progress.say(f"reading {download.without_secrets(path)}")
        if download.is_url(path):
            if arguments.since is not None or arguments.until is not None:
                raise OptionError("only a spool can be sliced by time; a URL takes ?seconds=N")
            return download.fetch(path)
        profile = load(
            path,
            since=arguments.since,
            until=arguments.until,
            timed=timed,
            progress=progress.say,
            **given_options(arguments),
        )
        return profile._data

    return read_one(paths[0]) if len(paths) == 1 else operations.merge(map(read_one, paths))


def filtered(
    data: ProfileData, arguments: argparse.Namespace, more: Sequence[tuple[str, str]] = ()
) -> ProfileData:
    """A notice says what the filters left, so that no file passes a part off as the whole."""
    if arguments.sample_type is not None:
        data = _with_sample_type(data, arguments.sample_type)
    labels: dict[str, list[str]] = {}
    for key, value in (*(arguments.wanted_labels or ()), *more):
        labels.setdefault(key, []).append(value)
    focus, ignore, hide = (
        "|".join(getattr(arguments, name) or ()) for name in ("focus", "ignore", "hide")
    )
    kept = operations.select(data, focus=focus, ignore=ignore, hide=hide, labels=labels)
    if len(kept.samples) == len(data.samples):
        return kept
    whole, part = (
        total_of(shown_samples(with_parked_if_wanted(it, arguments)), -1) for it in (data, kept)
    )
    notices = [f"the filters keep {percent(part, whole)} of {amount(whole, shown_type(data).unit)}"]
    if uncounted := operations.uncounted_keys(data, labels):
        notices.append(f"requests are not counted by {_listed(set(uncounted))}")
    if not kept.samples:
        notices += [_describe_label(data, key) for key in labels]
    return kept._replace(notices=(*data.notices, *notices))


def grouped(data: ProfileData, keys: list[str]) -> ProfileData:
    for key in reversed(keys):
        if not any(key in dict(sample.labels) for sample in data.samples):
            data = data._replace(notices=(*data.notices, _describe_label(data, key)))
        data = operations.group_by(data, key)
    return data


def _describe_label(data: ProfileData, key: str) -> str:
    """Helps with a misspelt key or value."""
    pairs = {pair for labels in {sample.labels for sample in data.samples} for pair in labels}
    if values := {str(value) for its_key, value in pairs if its_key == key}:
        return f"the values of {key} are {_listed(values)}"
    return f"no sample has the label {key}; the labels are {_listed({key for key, _ in pairs})}"


def _listed(names: set[str]) -> str:
    return listed(sorted(names), _MAX_NAMES_SHOWN) or "none"


def with_parked_if_wanted(data: ProfileData, arguments: argparse.Namespace) -> ProfileData:
    by_label = any(key == label_keys.PARKED for key, _ in arguments.wanted_labels or ())
    return unparked(data) if arguments.parked or by_label else data


def _with_sample_type(data: ProfileData, name: str) -> ProfileData:
    for value_type in data.value_types:
        if value_type.name == name:
            return showing(data, value_type)
    names = ", ".join(value_type.name for value_type in data.value_types)
    raise OptionError(f"--sample-type must be one of {names}, not {name!r:.80}")
