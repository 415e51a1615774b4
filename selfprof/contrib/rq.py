"""Profiling for RQ workers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rq import Worker

from selfprof._host.rq import wrap_jobs
from selfprof._web.service import service_for

__all__ = ["install"]


def install(**options: Any) -> None:
    """Profile each job, and label its samples `task=NAME`. Call it before the worker starts.

    It takes the options of the middleware; `slow_requests` then applies to jobs.
    """
    service = service_for(options)

    @contextmanager
    def around(job: Any, worker: Any) -> Iterator[None]:
        span = service.begin(None, _name_of(job), str)
        try:
            yield
        finally:
            if span:
                span.leave()
                span.end()
            if worker.is_horse:  # it was forked for this one job, and ends with os._exit
                service.finish()

    wrap_jobs(next(it for it in Worker.__mro__ if "perform_job" in vars(it)), around)


def _name_of(job: Any) -> str:
    try:
        return str(job.func_name)
    except Exception:  # RQ reports a job that it cannot unpickle, once it tries to run it
        return "[unreadable job]"
