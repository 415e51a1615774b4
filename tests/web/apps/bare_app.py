"""Quick to import, for tests that start many workers."""

import threading

import work

from selfprof.contrib.wsgi import ProfilerMiddleware


def bare(environ, start_response):
    path = environ["selfprof.route"] = environ["PATH_INFO"]
    start_response("200 OK", [])
    if path.endswith("/spin"):
        threading.Thread(target=work.burn, args=(60,), daemon=True).start()
    return [work.heavy() if path.endswith("/heavy") else work.receipt(0)]


application = ProfilerMiddleware(bare)
