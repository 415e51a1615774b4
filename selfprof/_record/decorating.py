"""`labels` as a decorator, for each kind of function."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator
from contextlib import AbstractContextManager
from typing import Any

_Block = AbstractContextManager[None]


def decorate(function: Callable[..., Any], block: _Block) -> Callable[..., Any]:
    """A generator is inside the block only while it runs, so its consumer gets no labels."""
    if isinstance(function, staticmethod | classmethod):
        return type(function)(decorate(function.__func__, block))

    def labelled(*args: Any, **kwargs: Any) -> Any:
        with block:
            return function(*args, **kwargs)

    async def labelled_coroutine(*args: Any, **kwargs: Any) -> Any:
        with block:
            return await function(*args, **kwargs)

    def labelled_generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        inner = function(*args, **kwargs)
        step, argument = inner.send, None
        while True:
            try:
                with block:
                    item = step(argument)
            except StopIteration as end:
                return end.value
            try:
                step, argument = inner.send, (yield item)
            except BaseException as error:
                step, argument = inner.throw, error

    async def labelled_async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        inner = function(*args, **kwargs)
        step, argument = inner.asend, None
        while True:
            try:
                with block:
                    item = await step(argument)
            except StopAsyncIteration:
                return
            try:
                step, argument = inner.asend, (yield item)
            except BaseException as error:
                step, argument = inner.athrow, error

    wrapper: Callable[..., Any] = labelled
    if inspect.iscoroutinefunction(function):
        wrapper = labelled_coroutine
    elif inspect.isgeneratorfunction(function):
        wrapper = labelled_generator
    elif inspect.isasyncgenfunction(function):
        wrapper = labelled_async_generator
    return functools.wraps(function)(wrapper)
