"""Parses C++ symbols: one method for each rule in section 5.1 of the Itanium C++ ABI."""

from collections.abc import Callable
from typing import NamedTuple

from selfprof._symbols.demangle import cxx_codes as codes
from selfprof._symbols.demangle.cursor import Cursor
from selfprof._symbols.demangle.cxx_tree import Node, Printer, Tree, form, listed


def demangle(symbol: str) -> str | None:
    if not symbol.startswith("_Z"):
        return None
    parser = _Parser(symbol[2:])
    tree = parser.encoding()
    return None if parser.peek() else Printer().text(tree)


class _Name(NamedTuple):
    node: Node
    arguments: Node = ""  # if its last part is a template
    has_result: bool = False  # only templates state theirs, and constructors have none
    qualifiers: str = ""  # of a method


class _Parser(Cursor):
    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._substitutions: list[Node] = []
        self._class_name = ""  # the latest, which a constructor repeats

    def _remember(self, node: Node) -> Node:
        self._substitutions.append(node)
        return node

    def _until_end(self, rule: Callable[[], Node]) -> list[Node]:
        items = []
        while not self.accept("E"):
            items.append(rule())
        return items

    def _index(self, base: int = 10) -> int:
        """_ is the first, and 0_ the second."""
        digits = self.until("_")
        if digits and (len(digits) > 9 or not digits.isalnum()):
            raise ValueError("not an index")
        return int(digits, base) + 1 if digits else 0

    # Names

    def encoding(self, with_result: bool = True) -> Node:
        with self.limits:
            if self.peek() in ("T", "G"):
                return self._special_name()
            name = self._name()
            if self.peek() in ("", "E"):
                return name.node
            result = self._type() if name.has_result else ""
            parts = result if with_result else "", self._parameters()
            function = Tree("function", name.qualifiers, parts)
            return Tree("encoding", "", (name.node, function, name.arguments))

    def _special_name(self) -> Node:
        code = self.take(2)
        if code in codes.SPECIAL_NAMES_OF_TYPES:
            return form(codes.SPECIAL_NAMES_OF_TYPES[code] + " for {}", self._type())
        if code in codes.SPECIAL_NAMES_OF_OBJECTS:
            return form(codes.SPECIAL_NAMES_OF_OBJECTS[code] + " for {}", self._name().node)
        if code == "GT":
            kind = {"t": "transaction", "n": "non-transaction"}[self.take()]
            return form(kind + " clone for {}", self.encoding())
        kind = {"Th": "non-virtual", "Tv": "virtual", "Tc": "covariant return"}[code]
        for _ in range(2 if code == "Tc" else 1):
            offset_kind = self.take() if code == "Tc" else code[1]
            for _ in range(2 if offset_kind == "v" else 1):
                self.until("_")
        return form(kind + " thunk to {}", self.encoding())

    def _name(self) -> _Name:
        with self.limits:
            if self.accept("N"):
                return self._nested_name()
            if self.accept("Z"):
                return self._local_name()
            if self.accept("St"):
                node: Node = form("{}::{}", "std", self._unqualified_name())
            elif self.peek() == "S":
                return self._template(self._substitution())
            else:
                node = self._unqualified_name()
            return self._template(self._remember(node)) if self.peek() == "I" else _Name(node)

    def _template(self, name: Node) -> _Name:
        self.expect("I")
        class_name = self._class_name
        arguments = listed(self._until_end(self._template_argument))
        self._class_name = class_name
        return _Name(Tree("template", "", (name, arguments)), arguments, has_result=True)

    def _nested_name(self) -> _Name:
        qualifiers = self._qualifiers()
        qualifiers += " &" if self.accept("R") else " &&" if self.accept("O") else ""
        name, is_typeless = _Name(""), False
        while not self.accept("E"):
            with self.limits:
                code = self.peek(2)
                if code[:1] == "S":
                    name = _Name("std" if self.accept("St") else self._substitution())
                    continue
                if self.accept("M"):  # a lambda in the initializer of a member
                    continue
                if code[:1] == "I":
                    name = self._template(name.node)
                elif code[:1] == "T":
                    name = _Name(self._template_parameter())
                elif code in ("Dt", "DT"):
                    name = _Name(self._decltype())
                else:
                    is_typeless = code[:1] in "CD" or code == "cv"
                    part = self._unqualified_name()
                    name = _Name(form("{}::{}", name.node, part) if name.node else part)
                if self.peek() != "E":
                    self._remember(name.node)
        return name._replace(has_result=name.has_result and not is_typeless, qualifiers=qualifiers)

    def _local_name(self) -> _Name:
        function = self.encoding(with_result=False)
        self.expect("E")
        if self.accept("d"):
            function = form("{}::{{default arg#{}}}", function, str(self._index() + 1))
        name = _Name("string literal") if self.accept("s") else self._name()
        self._discriminator()
        return name._replace(node=form("{}::{}", function, name.node))

    def _discriminator(self) -> None:
        if self.accept("__"):
            self.until("_")
        elif self.peek() == "_" and self.peek(2)[1:].isdigit():
            self.take(2)

    def _source_name(self) -> str:
        name = self.take(int(self.digits()))
        return "(anonymous namespace)" if name.startswith("_GLOBAL__N") else name

    def _unqualified_name(self) -> Node:
        is_internal = self.accept("L")
        node: Node
        if self.peek().isdigit():
            node = self._class_name = self._source_name()
            if is_internal:
                self._discriminator()
        elif self.accept("Ut"):
            node = f"{{unnamed type#{self._index() + 1}}}"
        elif self.accept("Ul"):
            parameters = self._parameters()
            self.expect("E")
            node = Tree("lambda", str(self._index() + 1), (parameters,))
        elif self.accept("CI"):  # an inherited constructor
            self.take()
            self._type()
            node = self._class_name
        elif self.peek() in ("C", "D"):
            node = ("~" if self.take(2)[0] == "D" else "") + self._class_name
        else:
            node = self._operator_name()
        while self.accept("B"):
            with self.limits:
                node = form("{}[abi:{}]", node, self._source_name())
        return node

    def _operator_name(self) -> Node:
        code = self.take(2)
        if code == "cv":
            # In `operator T<int>`, the arguments are the operator's, and not those of T.
            is_parameter = self.peek() == "T"
            target = self._remember(self._template_parameter()) if is_parameter else self._type()
            return Tree("conversion", "", (target,))
        if code == "li":
            return f'operator"" {self._source_name()}'
        sign = codes.OPERATORS[code]
        return f"operator {sign}" if sign[0].isalpha() else f"operator{sign}"

    def _substitution(self) -> Node:
        if self.peek(2) in codes.ABBREVIATIONS:
            name = codes.ABBREVIATIONS[self.take(2)]
            self._class_name = name.removeprefix("std::").partition("<")[0]
            return name
        self.expect("S")
        return self._substitutions[self._index(36)]

    def _template_parameter(self) -> Node:
        self.expect("T")
        return Tree("parameter", str(self._index()))

    def _template_argument(self) -> Node:
        with self.limits:
            # Since version 18, clang may state the parameter before its argument.
            self.accept("Tp")
            if self.accept("Tn"):
                self._type()
            elif self.accept("Tk"):
                self._name()
            else:
                self.accept("Ty")
            if self.accept("X"):
                expression = self._expression()
                self.expect("E")
                return expression
            if self.accept("J") or self.accept("I"):
                return listed(self._until_end(self._template_argument), "pack")
            return self._literal() if self.accept("L") else self._type()

    # Types

    def _qualifiers(self) -> str:
        restrict, volatile, const = self.accept("r"), self.accept("V"), self.accept("K")
        return " const" * const + " volatile" * volatile + " restrict" * restrict

    def _parameters(self) -> Node:
        types = [self._type()]
        while self.peek() not in ("", "E") and self.peek(2) not in ("RE", "OE"):
            types.append(self._type())
        return listed([] if types == ["void"] else types)

    def _type(self) -> Node:
        with self.limits:
            for length in (1, 2):
                if self.peek(length) in codes.BUILTIN_TYPES:
                    return codes.BUILTIN_TYPES[self.take(length)]
            if self.accept("DF"):
                bits = self.digits()
                return {"_": f"_Float{bits}", "x": f"_Float{bits}x", "b": "std::bfloat16_t"}[
                    self.take()
                ]
            if self.peek() == "S" and self.peek(2) != "St":
                node = self._substitution()
            elif self.peek() == "T":
                node = self._remember(self._template_parameter())
            else:
                return self._remember(self._compound_type())
            return self._remember(self._template(node).node) if self.peek() == "I" else node

    def _compound_type(self) -> Node:
        qualifiers = self._qualifiers()
        if self.peek() == "F" or self.peek(2) == "Do":
            return self._function_type(qualifiers)
        if qualifiers:
            return Tree("qualified", qualifiers, (self._type(),))
        if self.peek() in codes.TYPE_WRAPPERS:
            return Tree("pointer", codes.TYPE_WRAPPERS[self.take()], (self._type(),))
        if self.accept("M"):
            return Tree("member", "", (self._type(), self._type()))
        if self.accept("A"):
            return Tree("array", "", (self._size(), self._type()))
        if self.accept("Dv"):
            self.accept("_")
            return form("{1} __vector({0})", self._size(), self._type())
        if self.accept("Dp"):
            return Tree("expansion", "", (self._type(),))
        if self.peek(2) in ("Dt", "DT"):
            return self._decltype()
        if self.accept("C"):
            return form("{} _Complex", self._type())
        if self.accept("u"):
            return self._source_name()
        if self.peek() == "U" and self.peek(2)[1:].isdigit():
            self.take()
            return form("{1} {0}", self._source_name(), self._type())
        return self._name().node

    def _size(self) -> Node:
        size = self.digits() if self.peek() in "_0123456789" else self._expression()
        self.expect("_")
        return size

    def _function_type(self, qualifiers: str) -> Node:
        qualifiers = " noexcept" * self.accept("Do") + qualifiers
        self.expect("F")
        self.accept("Y")
        parts = self._type(), self._parameters()
        qualifiers += " &" if self.accept("R") else " &&" if self.accept("O") else ""
        self.expect("E")
        return Tree("function", qualifiers, parts)

    def _decltype(self) -> Node:
        self.take(2)
        expression = self._expression()
        self.expect("E")
        return form("decltype ({})", expression)

    # Expressions, which appear in template arguments and in decltype

    def _literal(self) -> Node:
        if self.accept("_Z") or self.accept("Z"):
            entity = self.encoding()
            self.expect("E")
            return entity
        code = self.peek()
        kind = self._type()
        value = self.until("E")
        value = f"-{value[1:]}" if value.startswith("n") else value
        if code in codes.LITERAL_SUFFIXES:
            return form("{}", value + codes.LITERAL_SUFFIXES[code])
        if code == "b" and value in ("0", "1"):
            return form("true" if value == "1" else "false")
        return form("({})[{}]" if code in "fde" else "({}){}", kind, value) if value else kind

    def _operand(self) -> Node:
        return Tree("operand", "", (self._expression(),))

    def _expressions(self) -> Node:
        return listed(self._until_end(self._expression))

    def _simple_name(self) -> Node:
        self.accept("on")
        name = form("~{}", self._type()) if self.accept("dn") else self._unqualified_name()
        return self._template(name).node if self.peek() == "I" else name

    def _scoped_name(self) -> Node:
        if self.peek().isdigit():
            # Levels that end in E; GCC has also written a type here, without the E.
            start, remembered = self.at, len(self._substitutions)
            levels = []
            while self.peek().isdigit():
                levels.append(self._simple_name())
            if self.accept("E") and (self.peek().isdigit() or self.peek(2) in ("on", "dn")):
                return self._member(form("::".join(["{}"] * len(levels)), *levels))
            self.at = start
            del self._substitutions[remembered:]
        return self._member(self._type())

    def _member(self, scope: Node) -> Node:
        name = self._simple_name()
        if isinstance(name, Tree) and name.kind == "template":
            return name._replace(parts=(form("{}::{}", scope, name.parts[0]), name.parts[1]))
        return form("{}::{}", scope, name)

    def _expression(self) -> Node:
        with self.limits:
            if self.accept("L"):
                return self._literal()
            if self.peek() == "T":
                return self._template_parameter()
            if self.peek().isdigit() or self.peek(2) in ("on", "dn"):
                return self._simple_name()
            code = self.take(2)
            if code == "fL":
                self.until("p")
            if code in ("fp", "fL"):
                self._qualifiers()
                return "this" if self.accept("T") else f"{{parm#{self._index() + 1}}}"
            return self._scoped_name() if code == "sr" else self._operation(code)

    def _operation(self, code: str) -> Node:
        if code in codes.BINARY_OPERATORS:
            text = "({}{}{})" if code == "gt" else "{}{}{}"
            return form(text, self._operand(), codes.BINARY_OPERATORS[code], self._operand())
        if code == "ad" and self.peek(4) == "L_ZN" and self.peek(5)[-1] not in "KVRO":
            entity = self._expression()
            if isinstance(entity, Tree) and entity.kind == "encoding" and not entity.parts[2]:
                entity = entity.parts[0]  # the address of a member, without its parameters
            return form("&{}", Tree("operand", "", (entity,)))
        if code in codes.UNARY_OPERATORS:
            is_postfix = code in ("pp", "mm") and not self.accept("_")
            return form("{1}{0}" if is_postfix else "{}{}", codes.OPERATORS[code], self._operand())
        if code in codes.CASTS:
            return form(codes.CASTS[code] + "<{}>({})", self._type(), self._expression())
        if code == "cv":
            kind = self._type()
            value = form("({})", self._expressions()) if self.accept("_") else self._operand()
            return form("({}){}", kind, value)
        if code == "nw":
            place = []
            while not self.accept("_"):
                place.append(self._expression())
            new = form("new ({0}) {1}" if place else "new {1}", listed(place), self._type())
            if self.accept("pi"):
                return form("{}({})", new, self._expressions())
            self.expect("E")
            return new
        if code in ("fl", "fr"):
            sign = codes.BINARY_OPERATORS[self.take(2)]
            return form("(...{0}{1})" if code == "fl" else "({1}{0}...)", sign, self._operand())
        if code == "sp":
            return Tree("expansion", "", (self._expression(),))
        if code == "sZ":
            return Tree("count", "", (self._expression(),))
        expression, operand = self._expression, self._operand
        forms: dict[str, tuple[str, list[Callable[[], Node]]]] = {
            "cl": ("{}({})", [operand, self._expressions]),
            "ix": ("{}[{}]", [operand, expression]),
            "qu": ("{}?{} : {}", [operand, operand, operand]),
            "il": ("{{{}}}", [self._expressions]),
            "tl": ("{}{{{}}}", [self._type, self._expressions]),
            "st": ("sizeof ({})", [self._type]),
            "sz": ("sizeof {}", [operand]),
            "at": ("alignof ({})", [self._type]),
            "az": ("alignof {}", [operand]),
            "nx": ("noexcept({})", [expression]),
            "gs": ("::{}", [expression]),
        }
        text, rules = forms[code]
        return form(text, *[rule() for rule in rules])
