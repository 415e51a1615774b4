"""RQ has no signal for the start or the end of a job, so its workers' method is wrapped."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import wraps
from typing import Any

_Around = Callable[[Any, Any], AbstractContextManager[None]]

_arounds: dict[type, _Around] = {}


def wrap_jobs(worker_class: Any, around: _Around) -> None:
    """Each job runs inside `around(job, worker)`, in its own process. The last call holds."""
    if worker_class not in _arounds:
        perform = worker_class.perform_job

        @wraps(perform)
        def perform_job(worker: object, job: object, *arguments: Any, **keywords: Any) -> Any:
            with _arounds[worker_class](job, worker):
                return perform(worker, job, *arguments, **keywords)

        worker_class.perform_job = perform_job
    _arounds[worker_class] = around
