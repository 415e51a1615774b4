"""Shortens a Rust name to its function, and to the closure that it was compiled for.

Generic code is named mostly by its arguments, which are adapters within adapters. What a copy of
it does is told by the innermost closure among them.
"""

import re

_TOKEN = re.compile(r"(->|(?:::)?<|>)")
_CLOSURE = re.compile(r"(\w+)((?:::\w+)+)::\{closure")
_CALLED_CLOSURE = re.compile(r"<(?:&(?:mut )?)*(.*\}) as Fn(?:Mut|Once)?>")
_TRAIT_PATH = re.compile(r"(?<= as )(?:\w+::)+")
# Their closures only pass a call on.
_CARRIERS = {"core", "std", "alloc", "rayon", "rayon_core", "tokio", "futures_util", "hashbrown"}


def _without_arguments(name: str) -> list[str]:
    """The name, and then each list of arguments in it, all without the lists that they contain."""
    texts = [""]
    within = [0]  # the text that each open bracket adds to
    for token in _TOKEN.split(name):
        at = within[-1]
        if token == "::<" or (token == "<" and re.match(r"\w", texts[at][-1:])):
            within.append(len(texts))
            texts.append("")
        elif token == "<":  # as in <Type as Trait>
            within.append(at)
            texts[at] += token
        elif token != ">" or len(within) == 1 or within.pop() == within[-1]:
            texts[at] += token
    return texts


def shorten(name: str) -> str:
    head, *lists = _without_arguments(name)
    head = _CALLED_CLOSURE.sub(r"\1", _TRAIT_PATH.sub("", head))
    paths = [it for text in lists for it in _CLOSURE.findall(text) if it[0] not in _CARRIERS]
    work = "::".join("".join(paths[-1]).split("::")[-2:]) if paths else ""
    return head if work in head else f"{head}<..., {work}>"
