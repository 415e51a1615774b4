"""Profiling for web services and task queues. docs/reference/web.md has a recipe for each.

django   ProfilerMiddleware, for settings.MIDDLEWARE
flask    Profiler(app)
wsgi     ProfilerMiddleware(app)
asgi     ProfilerMiddleware(app), which knows the routes of Starlette and FastAPI
celery   install()
rq       install()
server   serve(), for a program that has no web framework

`opentelemetry` has SpanProcessor(), which labels samples with the ids of traces.

These two are loaded by their hosts. See docs/reference/integrations.md.

pytest   --selfprof and --selfprof-output
ipython  %selfprof and %%selfprof
"""
