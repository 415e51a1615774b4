"""A Django site that profiles itself. Run: python examples/django_site.py [HOST:PORT]"""

import json
import os
import secrets
import sys
import zlib

from django.conf import settings
from django.core.management import execute_from_command_line
from django.http import JsonResponse
from django.urls import path

settings.configure(
    MIDDLEWARE=["selfprof.contrib.django.ProfilerMiddleware"],
    SELFPROF={"token": os.environ.get("SELFPROF_TOKEN") or secrets.token_hex(16)},
    ALLOWED_HOSTS=["127.0.0.1", "localhost"],
    ROOT_URLCONF=__name__,
    SECRET_KEY=secrets.token_hex(),
)


def primes(request, limit):
    numbers = range(2, min(limit, 1_000_000))
    count = sum(all(n % d for d in range(2, int(n**0.5) + 1)) for n in numbers)
    return JsonResponse({"count": count})


def report(request):
    rows = json.dumps([{"id": n, "name": f"row {n}"} for n in range(100_000)])
    return JsonResponse({"bytes": len(zlib.compress(rows.encode()))})


urlpatterns = [path("primes/<int:limit>", primes), path("report", report)]

if __name__ == "__main__":
    address = sys.argv[1] if sys.argv[1:] else "127.0.0.1:8000"
    token = settings.SELFPROF["token"]
    print(f"Visit http://{address}/primes/100000 and /report, and then run")
    print(f"  go tool pprof -tags http://me:{token}@{address}/debug/pprof/profile")
    execute_from_command_line([sys.argv[0], "runserver", "--noreload", address])
