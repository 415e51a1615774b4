"""Rust's symbols, legacy and v0, without their hashes and crate ids."""

import re
from collections.abc import Callable

from selfprof._symbols.demangle.cursor import Cursor, bounded

_LEGACY_HASH = re.compile(r"17h[0-9a-f]{16}E")
_ESCAPES = {"SP": "@", "BP": "*", "RF": "&", "LT": "<", "GT": ">", "LP": "(", "RP": ")", "C": ","}

_BASE_62 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
_TYPE_NAMES = "i8 bool char f64 str f32 u8 isize usize i32 u32 i128 u128 _ i16 u16 () ... i64 u64 !"
_BASIC_TYPES = dict(zip("abcdefhijlmnopstuvxyz", _TYPE_NAMES.split(), strict=True))


def demangle(symbol: str) -> str | None:
    if symbol.startswith("_R"):
        return _V0(symbol[2:]).path(in_value=True)
    if symbol.startswith("_ZN") and _LEGACY_HASH.fullmatch(symbol[-20:]):
        cursor = Cursor(symbol[3:-20])
        parts = []
        while cursor.peek():
            with cursor.limits:
                part = cursor.take(int(cursor.digits()))
                part = part[1:] if part.startswith("_$") else part
                parts.append(re.sub(r"\$(\w+)\$", _unescape, part.replace("..", "::")))
        return "::".join(parts)
    return None


def _unescape(match: re.Match[str]) -> str:
    return _ESCAPES.get(match[1]) or chr(int(match[1].removeprefix("u"), 16))


class _V0(Cursor):
    """One method for each rule of the grammar in the rustc book, "v0 Symbol Format"."""

    _bound_lifetimes = 0

    def _number(self) -> int:
        digits = self.until("_")
        if len(digits) > 11:
            raise ValueError("a number is too large")
        value = 0
        for digit in digits:
            value = value * 62 + _BASE_62.index(digit)
        return value + 1 if digits else 0

    def _tagged_number(self, tag: str) -> int:
        return self._number() + 1 if self.accept(tag) else 0

    def _identifier(self) -> str:
        is_punycode = self.accept("u")
        length = 0 if self.accept("0") else int(self.digits())
        self.accept("_")
        name = self.take(length)
        if is_punycode and length <= 256:
            plain, _, encoded = name.rpartition("_")
            return f"{plain}-{encoded}".encode("ascii").decode("punycode")
        return name

    def _back_reference(self, rule: Callable[[], str]) -> str:
        start = self.at - 1
        target = self._number()
        if target >= start:
            raise ValueError("a reference points forwards")
        resume, self.at = self.at, target
        text = rule()
        self.at = resume
        return text

    def _list(self, rule: Callable[[], str], separator: str = ", ") -> str:
        text = "" if self.peek() == "E" else rule()
        while not self.accept("E"):
            text = bounded(text + separator + rule())
        return text

    def path(self, in_value: bool = False) -> str:
        with self.limits:
            tag = self.take()
            if tag == "C":
                self._tagged_number("s")
                return self._identifier()
            if tag == "N":
                namespace, parent = self.take(), self.path(in_value)
                index, name = self._tagged_number("s"), self._identifier()
                if namespace.isupper():
                    kind = {"C": "closure", "S": "shim"}.get(namespace, namespace)
                    name = f"{{{kind}{':' if name else ''}{name}#{index}}}"
                return f"{parent}::{name}" if name else parent
            if tag in "MXY":
                if tag != "Y":  # where the impl stands is not shown
                    self._tagged_number("s")
                    self.path()
                subject = self._type()
                return bounded(f"<{subject}>" if tag == "M" else f"<{subject} as {self.path()}>")
            if tag == "I":
                name = self.path(in_value)
                return bounded(f"{name}{'::' if in_value else ''}<{self._list(self._argument)}>")
            if tag == "B":
                return self._back_reference(lambda: self.path(in_value))
            raise ValueError(f"unknown path {tag}")

    def _argument(self) -> str:
        if self.accept("L"):
            return self._lifetime(self._number())
        return self._constant() if self.accept("K") else self._type()

    def _lifetime(self, index: int) -> str:
        depth = self._bound_lifetimes - index
        return (
            "'_" if not index else f"'{chr(ord('a') + depth)}" if 0 <= depth < 26 else f"'_{depth}"
        )

    def _binding(self, rule: Callable[[], str]) -> str:
        count = self._tagged_number("G")
        if count > 64:
            raise ValueError("too many lifetimes")
        self._bound_lifetimes += count
        names = ", ".join(self._lifetime(index) for index in range(count, 0, -1))
        text = rule()
        self._bound_lifetimes -= count
        return f"for<{names}> {text}" if count else text

    def _type(self) -> str:
        with self.limits:
            tag = self.take()
            if tag in _BASIC_TYPES:
                return _BASIC_TYPES[tag]
            if tag in "RQ":
                index = self._number() if self.accept("L") else 0
                lifetime = f"{self._lifetime(index)} " if index else ""
                return f"&{lifetime}{'mut ' if tag == 'Q' else ''}{self._type()}"
            if tag in "PO":
                return f"*{'const' if tag == 'P' else 'mut'} {self._type()}"
            if tag == "A":
                return f"[{self._type()}; {self._constant()}]"
            if tag == "S":
                return f"[{self._type()}]"
            if tag == "T":
                if self.accept("E"):
                    return "()"
                first = self._type()
                return f"({first},)" if self.accept("E") else f"({first}, {self._list(self._type)})"
            if tag == "F":
                return self._binding(self._signature)
            if tag == "D":
                traits = self._binding(lambda: self._list(self._trait, " + "))
                self.expect("L")
                index = self._number()
                return f"dyn {traits} + {self._lifetime(index)}" if index else f"dyn {traits}"
            if tag == "B":
                return self._back_reference(self._type)
            self.at -= 1
            return self.path()

    def _signature(self) -> str:
        text = "unsafe " if self.accept("U") else ""
        if self.accept("K"):
            text += f'extern "{"C" if self.accept("C") else self._identifier().replace("_", "-")}" '
        text += f"fn({self._list(self._type)})"
        return text if self.accept("u") else bounded(f"{text} -> {self._type()}")

    def _trait(self) -> str:
        text = self.path()
        while self.accept("p"):
            opened = f"{text[:-1]}, " if text.endswith(">") else f"{text}<"
            text = bounded(f"{opened}{self._identifier()} = {self._type()}>")
        return text

    def _constant(self) -> str:
        with self.limits:
            tag = self.take()
            if tag == "p":
                return "_"
            if tag == "B":
                return self._back_reference(self._constant)
            kind = _BASIC_TYPES[tag]
            sign = -1 if self.accept("n") else 1
            value = sign * int(self.until("_")[:32] or "0", 16)
            if kind == "bool":
                return "true" if value else "false"
            return repr(chr(value)) if kind == "char" else str(value)
