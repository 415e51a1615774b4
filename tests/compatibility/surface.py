"""Describes what programs and scripts can rely on. Run on a release, it prints that as JSON."""

import argparse
import inspect
import json
import re
from importlib import import_module

import selfprof

CONTRIB = ("asgi", "celery", "django", "flask", "server", "wsgi")
COMMANDS = ("run", "report", "diff", "top", "doctor")


def parameters(function):
    return [
        [it.name, it.kind.name, None if it.default is it.empty else repr(it.default)]
        for it in inspect.signature(function).parameters.values()
    ]


def describe(name, thing):
    if not inspect.isclass(thing):
        return {name: parameters(thing)}
    found = {f"{name} bases": sorted(it.__name__ for it in thing.__mro__)}
    if not issubclass(thing, Exception):
        found[name] = parameters(thing)
    for key, member in vars(thing).items():
        if not key.startswith("_") or key in ("__enter__", "__call__", "__str__", "_repr_html_"):
            found[f"{name}.{key}"] = parameters(member) if inspect.isfunction(member) else []
    return found


def names():
    found = {}
    for module in [selfprof, *(import_module(f"selfprof.contrib.{it}") for it in CONTRIB)]:
        for name in module.__all__:
            found |= describe(f"{module.__name__}.{name}", getattr(module, name))
    return found


def flags():
    found = {}
    for command in COMMANDS:
        parser = argparse.ArgumentParser()
        import_module(f"selfprof._cli.{command}").add_arguments(parser)
        for action in parser._actions:
            for flag in action.option_strings:
                found[f"{command} {flag}"] = [action.nargs, repr(action.default)]
    return found


def options():
    try:
        selfprof.start(no_such_option=1)
    except selfprof.OptionError as error:
        return re.findall(r"\w+", str(error).partition("the options are")[2])


def stats_keys():
    with selfprof.profile():
        stats = selfprof.stats()
    inner = [f"{key}.{it}" for key, value in stats.items() if type(value) is dict for it in value]
    return sorted([*stats, *inner])


def samples_of(path):
    """All that `load` gives of a file."""
    profile = selfprof.load(path, dwarf=False)
    return {
        "totals": [profile.cpu_ns, profile.wall_ns, profile.duration_ns],
        "samples": sorted(
            json.dumps([[f"{it.name}:{it.line}" for it in sample.frames], *sample[1:]])
            for sample in profile.samples()
        ),
    }


def surface():
    return {"names": names(), "flags": flags(), "options": options(), "stats": stats_keys()}


if __name__ == "__main__":
    print(json.dumps(surface(), indent=1))
