import sys

import work
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.handlers.asgi import ASGIRequest
from django.core.management import execute_from_command_line
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse, StreamingHttpResponse
from django.urls import path

settings.configure(
    ALLOWED_HOSTS=["127.0.0.1"],
    MIDDLEWARE=["selfprof.contrib.django.ProfilerMiddleware"],
    ROOT_URLCONF=__name__,
    SECRET_KEY="not secret",
    SELFPROF={"LABELS": {"from": "settings"}},
)


async def light(request):
    return HttpResponse(work.light())


def stream(request):
    is_async = isinstance(request, ASGIRequest)
    return StreamingHttpResponse(work.async_stream() if is_async else work.stream())


urlpatterns = [
    path("ping", lambda request: HttpResponse(work.receipt(0))),
    path("light", light),
    path("heavy/<id>", lambda request, id: HttpResponse(work.heavy())),
    path("stream", stream),
]

wsgi, asgi = get_wsgi_application(), get_asgi_application()

if __name__ == "__main__":
    execute_from_command_line(sys.argv)
