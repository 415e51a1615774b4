"""Our own copies of `os`, `time` and `_thread`, which the host's patches do not reach.

Mocks, freezegun, pyfakefs, gevent and eventlet replace functions in the standard modules, and some
of them also replace every name that any module has imported from there. Our threads must neither
call those stand-ins nor be stopped by them. A module that is loaded a second time has new functions
and types, and these copies are not in `sys.modules`, where a patcher would find them.
"""

import _io
import builtins
import sys
from functools import partial
from importlib._bootstrap import module_from_spec
from types import ModuleType, SimpleNamespace
from typing import TYPE_CHECKING, Any

__all__ = ["open", "os", "thread", "time"]

_COPIED = ("os", "posix", "posixpath", "genericpath", "time", "_thread")

# `os` would enter its `path` in the real sys.modules.
_copies: dict[str, Any] = {"sys": SimpleNamespace(**{**vars(sys), "modules": {}})}


def _import(name: str, *arguments: Any, **keywords: Any) -> Any:
    if name in _copies:
        return _copies[name]
    return _copy_of(name) if name in _COPIED else __import__(name, *arguments, **keywords)


def _copy_of(name: str) -> ModuleType:
    spec: Any = __import__(name).__spec__
    module = _copies[name] = module_from_spec(spec)
    vars(module)["__builtins__"] = {**vars(builtins), "__import__": _import}
    spec.loader.exec_module(module)
    module.__name__ = f"{__name__}.{name}"  # pyfakefs goes by this
    return module


if TYPE_CHECKING or (sys.platform, sys.implementation.name) != ("linux", "cpython"):
    import _thread as thread  # nothing is sampled there
    import os
    import time

    open = builtins.open
else:
    os, time, thread = map(_copy_of, ("os", "time", "_thread"))
    vars(os)["environ"] = __import__("os").environ
    open = partial(_io.open)
