"""Every patch of the host program, and its forks and exit. docs/reference/safety.md lists them.

forks, exits   call functions of ours at a fork and at exit
endings        does so before an end that runs no exit function, such as `os._exit`
signals        tells us when the host takes or blocks one of our signals
threads        tells us when a thread starts or is renamed
pools          notes where the work of a thread pool was submitted
multiprocess, opentelemetry, rq and uvicorn each patch that library.
"""
