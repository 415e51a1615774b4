"""The Python names of built-ins and extension functions."""

from selfprof._model.recording import BuiltinFrame

SYSTEM_NAME = "[builtin]"

# While these run Python code, they say nothing that the calling line does not.
_PASSING_ON = frozenset(
    [
        "exec",
        "eval",
        "next",
        "getattr",
        "setattr",
        "hasattr",
        "isinstance",
        "issubclass",
        "__build_class__",
        "__import__",
        "generator.send",
        "generator.throw",
        "coroutine.send",
        "coroutine.throw",
        "_contextvars.Context.run",
    ]
)


def builtin_name(frame: BuiltinFrame) -> str:
    owner = frame.owner
    if owner == "numpy.ufunc":  # a ufunc knows no module, but its loops lie in one
        path = frame.module.path if frame.module else ""
        owner = "numpy" if "/numpy/" in path else "ufunc"
    return frame.name if owner in ("", "builtins") else f"{owner}.{frame.name}"


def only_passes_on(frame: BuiltinFrame) -> bool:
    return frame.role != "leaf" and builtin_name(frame) in _PASSING_ON
