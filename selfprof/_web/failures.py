"""A part of the middleware that fails is reported, and the other parts go on."""

from collections.abc import Callable
from typing import TypeVar

from selfprof._record import sampler
from selfprof._support.errors import Error

_Result = TypeVar("_Result")


def attempt(topic: str, function: Callable[..., _Result], *arguments: object) -> _Result | None:
    try:
        return function(*arguments)
    except Exception as error:
        report(topic, str(error) if isinstance(error, Error) else repr(error))
        return None


def report(topic: str, message: str) -> None:
    sampler.current().count_failure(f"{topic}: {message}", f"web {topic}")
