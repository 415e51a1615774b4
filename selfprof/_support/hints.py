"""What the modules behind `import selfprof` and `start()` need of `typing`.

Before Python 3.13 that module, with the `re` and `enum` that it imports, would add half to the time
that those two take. So there, these names have light stand-ins. Type checkers see the real ones.
"""

import sys

__all__ = ["TYPE_CHECKING", "Any", "Literal", "NamedTuple", "Protocol", "Self", "TypeVar"]

TYPE_CHECKING = False

if TYPE_CHECKING or sys.version_info >= (3, 13):
    from typing import Any, Literal, NamedTuple, Protocol, Self, TypeVar
else:
    from collections import namedtuple

    Any = Protocol = Self = object

    def TypeVar(name, bound=object):
        return bound

    class Literal:
        def __class_getitem__(cls, words):
            return str

    class _MakesTuples(type):
        def __new__(cls, name, bases, body):
            if not bases:
                return super().__new__(cls, name, bases, body)
            fields = body["__annotations__"]
            defaults = [body.pop(field) for field in fields if field in body]
            made = namedtuple(name, fields, defaults=defaults)
            for key, value in body.items():
                setattr(made, key, value)
            return made

    class NamedTuple(metaclass=_MakesTuples):
        pass
