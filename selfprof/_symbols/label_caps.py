"""Finds what the store did to labels that were too many, and says so."""

from selfprof._model.label_keys import OF_TRACES, OTHER
from selfprof._support.text import Labels

_KEYS_DROPPED = (OTHER, OTHER)  # stands in a set for the labels that were left out


class LabelCaps:
    def __init__(self) -> None:
        self._seen: dict[Labels, Labels] = {}
        self.notices: dict[str, None] = {}

    def check(self, labels: Labels) -> Labels:
        """The labels as a profile shows them."""
        shown = self._seen.get(labels)
        if shown is None:
            self.notices.update({_notice(key): None for key, value in labels if value == OTHER})
            shown = self._seen[labels] = tuple([it for it in labels if it != _KEYS_DROPPED])
        return shown


def _notice(key: str) -> str:
    if key == OTHER:
        return "there were too many label keys, so some samples lack some of their labels"
    if key in OF_TRACES:
        return (
            f"there were too many traces to keep: the cheapest have {OTHER} for their ids, in "
            "whole or in part. A spool keeps them all"
        )
    return f"the label {key} had too many values, so some of them became {OTHER}"
