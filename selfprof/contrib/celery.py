"""Profiling for Celery workers."""

import os
from typing import Any

from celery import signals

from selfprof._web.service import service_for

__all__ = ["install"]

_ID = "selfprof"


def install(**options: Any) -> None:
    """Profile each process from its first task on, and label samples `task=NAME`.

    It takes the options of the middleware; `slow_requests` then applies to tasks.
    """
    # A prefork pool's processes exit on SIGPROF, and on nearly every other signal.
    service = service_for({"signal": os.environ.get("SELFPROF_SIGNAL") or "SIGURG"}, options)

    def before(task: Any, **_: object) -> None:
        task.request.selfprof_span = service.begin(None, task.name, str)

    def after(task: Any, **_: object) -> None:
        if span := vars(task.request).pop("selfprof_span", None):
            span.leave()
            span.end()

    def at_exit(**_: object) -> None:  # a pool's processes run no exit function
        service.finish()

    for signal, receiver in (
        (signals.task_prerun, before),
        (signals.task_postrun, after),
        (signals.worker_process_shutdown, at_exit),
    ):
        signal.disconnect(dispatch_uid=_ID)
        signal.connect(receiver, weak=False, dispatch_uid=_ID)
