"""What a reader can choose about any report."""

from typing import Literal, NamedTuple

from selfprof._support.system import os

Detail = Literal["folded", "all", "python"]

MINE_VARIABLE = "SELFPROF_MINE"


class Style(NamedTuple):
    detail: Detail | None = None  # which frames to show; None leaves that to the profile
    mine: tuple[str, ...] = ()  # packages and paths that are the user's wherever they are installed

    def declared(self) -> list[str]:
        """The environment reaches the reports that take no flags, such as `print(profile)`."""
        lists = self.mine or [os.environ.get(MINE_VARIABLE, "")]
        return [name for it in lists for word in it.split(",") if (name := word.strip())]


DEFAULT = Style()
