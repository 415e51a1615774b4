"""Makes the texts and labels of users fit for every format."""

from collections.abc import Mapping

MAX_LABELS = 16
MAX_LABEL_KEY_BYTES = 64
MAX_LABEL_VALUE_BYTES = 200

Labels = tuple[tuple[str, str | int], ...]
"""Key and value pairs, sorted by key, each key once."""


def valid_text(text: str, max_bytes: int = 4096) -> str:
    """`text` as valid UTF-8 of at most `max_bytes`, cut between characters."""
    return text.encode("utf-8", "backslashreplace")[:max_bytes].decode("utf-8", "ignore")


def label_pairs(labels: Mapping[str, object]) -> Labels:
    """Labels as pprof can hold them: 64-bit integers stay numbers, all else becomes text."""
    return tuple(
        sorted(
            {
                valid_text(key, MAX_LABEL_KEY_BYTES): value
                if type(value) is int and -(1 << 63) <= value < 1 << 63
                else valid_text(str(value), MAX_LABEL_VALUE_BYTES)
                for key, value in labels.items()
            }.items()
        )
    )
