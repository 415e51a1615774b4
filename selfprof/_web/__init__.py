"""What every middleware shares.

service    one configuration: starts a `worker` in each process, at its first request
request    one request's span, and the labels of a body that is streamed
worker     what runs in one process: its output, `history`, `dumps` and `slow`
history    the last minutes of all workers, in a `private` directory
dumps      what each worker is doing now, by way of the same directory
slow       the profiles of slow requests
endpoint   the routes under /debug/pprof/
servers    what has to be known about gunicorn, uWSGI and uvicorn

`service`, `request` and `endpoint` can be imported where the extension is missing.
"""
