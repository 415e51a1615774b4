"""What every middleware shares.

service         one configuration: starts a `worker` in each process, at its first request
request         one request's span, and the labels of a body that is streamed
asgi_templates  finds the route of a request in Starlette and FastAPI
worker          what runs in one process: its output, `history`, `dumps` and `slow`
history         the last minutes of all workers, as `history_files` in a `private` directory
dumps           what each worker is doing now, by way of the same directory
slow            the profiles of slow requests
failures        reports a part that has failed, so that the others go on
endpoint        the routes under /debug/pprof/, which share `limits` with the history
servers         what has to be known about gunicorn, uWSGI and uvicorn

`service`, `request` and `endpoint` can be imported where the extension is missing.
"""
