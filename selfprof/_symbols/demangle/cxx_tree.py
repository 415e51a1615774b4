"""A parsed C++ name, and how to print it in the words and spacing of GNU c++filt."""

from typing import NamedTuple, Union

from selfprof._symbols.demangle.cursor import Limits, bounded

Node = Union[str, "Tree"]
_Scopes = tuple[tuple[Node, ...], ...]


class Tree(NamedTuple):
    """
    kind         text              parts
    format       with {} in it     what fills them
    list, pack                     the items; a pack is a template argument
    template                       name, list of arguments
    parameter    its index
    expansion                      the pattern, printed once for each item of its pack
    count                          a parameter that is a pack, printed as its size
    conversion                     the type of `operator T`
    operand                        an expression, in parentheses unless it is simple
    lambda       its number        list of parameters
    encoding                       name, function, the pack of arguments that parameters refer to
    qualified    such as " const"  a type
    pointer      *, & or &&        a type
    member                         class, type
    array                          size, type
    function     its qualifiers    result or "", list of parameters
    """

    kind: str
    text: str
    parts: tuple[Node, ...] = ()


def form(text: str, *parts: Node) -> Tree:
    return Tree("format", text, parts)


def listed(items: list[Node], kind: str = "list") -> Tree:
    return Tree(kind, "", tuple(items))


class _Type(NamedTuple):
    """C declares from the inside out: what is declared stands between `left` and `right`."""

    left: str
    right: str = ""
    shape: str = ""  # "function", "array", "&" or "&&"


class Printer:
    def __init__(self) -> None:
        self._limits = Limits()
        self._scopes: _Scopes = ()  # template arguments, innermost last
        self._own_scopes: _Scopes = ()  # with those of the function whose name is being printed
        self._in_lambda = False
        self._pack_index: int | None = None  # while an expansion is printed
        self._pack_size: int | None = None  # of the pack that it met

    def text(self, node: Node) -> str:
        if isinstance(node, str):
            return node
        left, right, shape = self._print(node)
        return bounded(
            f"{left} {right}" if shape == "function" and _is_plain(left) else left + right
        )

    def _print(self, node: Node) -> _Type:
        with self._limits:
            if isinstance(node, str):
                return _Type(node)
            if node.kind == "parameter":
                return self._parameter(int(node.text))
            if node.kind in ("qualified", "pointer", "member", "array", "function"):
                return self._declarator(node)
            return _Type(self._name(node))

    def _name(self, node: Tree) -> str:
        kind, text, parts = node
        if kind == "format":
            return bounded(text.format(*[self.text(it) for it in parts]))
        if kind in ("list", "pack"):
            text = ""
            for part in parts:
                if item := self.text(part):
                    text = bounded(f"{text}, {item}" if text else item)
            return text
        if kind == "template":
            name, arguments = self.text(parts[0]), self.text(parts[1])
            opening = " <" if name.endswith("<") else "<"
            return f"{name}{opening}{arguments}{' >' if arguments.endswith('>') else '>'}"
        if kind == "operand":
            text = self.text(parts[0])
            is_name = isinstance(parts[0], str) or parts[0].text == "{}::{}"
            return text if is_name else f"({text})"
        if kind == "conversion":
            outer_scopes, self._scopes = self._scopes, self._own_scopes
            text = f"operator {self.text(parts[0])}"
            self._scopes = outer_scopes
            return text
        if kind == "lambda":
            outer, self._in_lambda = self._in_lambda, True
            text = f"{{lambda({self.text(parts[0])})#{text}}}"
            self._in_lambda = outer
            return text
        if kind == "encoding":
            return self._encoding(*parts)
        text, size = self._expand(parts[0])
        if kind == "count":
            return str(size or 0)
        return f"({text})..." if size is None else text if size else ""

    def _encoding(self, name: Node, function: Node, arguments: Node) -> str:
        outer = self._scopes
        scopes = (*self._scopes, arguments.parts) if isinstance(arguments, Tree) else self._scopes
        self._own_scopes = scopes
        title = self.text(name)
        self._scopes = scopes
        left, right, _ = self._print(function)
        self._scopes = outer
        return f"{left}{' ' if left and _is_plain(left) else ''}{title}{right}"

    def _expand(self, pattern: Node) -> tuple[str, int | None]:
        outer = self._pack_index, self._pack_size
        self._pack_index, self._pack_size = 0, None
        text = self.text(pattern)
        size: int | None = self._pack_size
        for self._pack_index in range(1, size or 0):
            text = bounded(f"{text}, {self.text(pattern)}")
        self._pack_index, self._pack_size = outer
        return text, size

    def _parameter(self, index: int) -> _Type:
        if self._in_lambda:
            return _Type(f"auto:{index + 1}")
        scopes = self._scopes
        argument = scopes[-1][index]
        if isinstance(argument, Tree) and argument.kind == "pack" and self._pack_index is not None:
            self._pack_size = len(argument.parts)
            argument = argument.parts[self._pack_index] if argument.parts else ""
        pack = self._pack_index, self._pack_size
        self._scopes, self._pack_index = scopes[:-1], None
        printed = self._print(argument)
        self._scopes, (self._pack_index, self._pack_size) = scopes, pack
        return printed

    def _declarator(self, node: Tree) -> _Type:
        kind, text, parts = node
        if kind == "function":
            left, right, _ = self._print(parts[0])
            return _Type(left, bounded(f"({self.text(parts[1])}){text}{right}"), kind)
        left, right, shape = self._print(parts[-1])
        if kind == "array":
            inner = right[1:] if shape == "array" else right
            return _Type(left, bounded(f" [{self.text(parts[0])}]{inner}"), kind)
        if kind == "qualified":
            if shape == "function":
                return _Type(left, right + text, shape)
            return _Type(left if left.endswith(text) else left + text, right, shape)
        if text in ("&", "&&") and shape in ("&", "&&"):  # references to references collapse
            collapsed = min(text, shape)
            return _Type(left.removesuffix(shape) + collapsed, right, collapsed)
        sign = text or f"{self.text(parts[0])}::*"
        if shape in ("function", "array"):
            space = " " if shape == "array" or _is_plain(left) else ""
            return _Type(f"{left}{space}({sign}", f"){right}", text)
        return _Type(f"{left}{'' if text else ' '}{sign}", right, text)


def _is_plain(left: str) -> bool:
    """Whether a type is whole, rather than the start of a pointer to a function or an array."""
    return left.count("(") <= left.count(")")
