"""uvicorn ends by raising SIGTERM again, so it runs no exit function."""

from collections.abc import Callable
from typing import Any


def call_at_shutdown(server: Any, finish: Callable[[], None]) -> None:
    shutdown = server.shutdown

    async def shutdown_and_finish(*args: Any, **kwargs: Any) -> None:
        try:
            await shutdown(*args, **kwargs)
        finally:
            finish()

    server.shutdown = shutdown_and_finish
