"""What the demanglers share: a place in a symbol, and limits on their work."""

from selfprof._support.pacing import breathe

MAX_CHARACTERS = 1 << 16
_MAX_DEPTH = 128
_MAX_STEPS = 30_000


class Limits:
    """`with limits:` goes round each recursive step. Back references can double a name at each."""

    def __init__(self) -> None:
        self._depth = self._steps = 0

    def __enter__(self) -> None:
        breathe()
        self._depth += 1
        self._steps += 1
        if self._depth > _MAX_DEPTH or self._steps > _MAX_STEPS:
            raise ValueError("the name is too complex")

    def __exit__(self, *exception: object) -> None:
        self._depth -= 1


def bounded(text: str) -> str:
    if len(text) > MAX_CHARACTERS:
        raise ValueError("the name is too long")
    return text


class Cursor:
    def __init__(self, text: str) -> None:
        self.text = text
        self.at = 0
        self.limits = Limits()

    def peek(self, count: int = 1) -> str:
        return self.text[self.at : self.at + count]

    def take(self, count: int = 1) -> str:
        taken = self.peek(count)
        if len(taken) < count:
            raise ValueError("the name ends early")
        self.at += count
        return taken

    def accept(self, expected: str) -> bool:
        found = self.text.startswith(expected, self.at)
        if found:
            self.at += len(expected)
        return found

    def expect(self, expected: str) -> None:
        if not self.accept(expected):
            raise ValueError(f"expected {expected}")

    def until(self, end: str) -> str:
        """The text before the next `end`, which is consumed too."""
        return self.take(self.text.index(end, self.at) + 1 - self.at)[:-1]

    def digits(self) -> str:
        start = self.at
        while self.peek().isdigit() and self.at < start + 20:
            self.at += 1
        return self.text[start : self.at]
