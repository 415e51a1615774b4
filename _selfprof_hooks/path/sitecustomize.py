"""Stands in for selfprof.pth, and then makes way for the real `sitecustomize`.

Any Python in a recorded tree may import this file, so its syntax is that of all versions.
"""

import os
import sys

_folder = os.path.dirname(os.path.abspath(__file__))
sys.path[:] = [it for it in sys.path if os.path.abspath(it) != _folder]


def _start():
    # type: () -> None
    from importlib.machinery import PathFinder

    if not any(it.find_spec("selfprof", None) for it in sys.meta_path):
        return
    spec = PathFinder.find_spec("_selfprof_hooks.start", [os.path.dirname(_folder)])
    if spec and spec.loader and spec.name not in sys.modules:
        module = sys.modules[spec.name] = type(sys)(spec.name)
        spec.loader.exec_module(module)
        module.now()


if sys.version_info >= (3, 11):  # noqa: UP036
    _start()

# `site` ignores the ImportError if there is no other. Python 2 would clear a dropped module.
_this = sys.modules.pop("sitecustomize")
__import__("sitecustomize")
