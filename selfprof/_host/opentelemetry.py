"""OpenTelemetry tells nobody when its current span changes, so its context is wrapped."""

from collections.abc import Callable
from typing import Any


def watch_context(runtime: Any, on_change: Callable[[], None]) -> None:
    """`on_change` runs in the thread or task whose context has just been attached or detached."""
    attach, detach = runtime.attach, runtime.detach

    def attach_and_tell(context: object) -> object:
        token = attach(context)
        on_change()
        return token

    def detach_and_tell(token: object) -> None:
        detach(token)
        on_change()

    runtime.attach, runtime.detach = attach_and_tell, detach_and_tell
