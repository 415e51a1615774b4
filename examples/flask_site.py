"""A Flask site that profiles itself. Run: python examples/flask_site.py [HOST:PORT]"""

import json
import os
import secrets
import sys
import zlib

from flask import Flask

from selfprof.contrib.flask import Profiler

app = Flask(__name__)
app.config["SELFPROF"] = {"token": os.environ.get("SELFPROF_TOKEN") or secrets.token_hex(16)}
Profiler(app)


@app.get("/primes/<int:limit>")
def primes(limit):
    numbers = range(2, min(limit, 1_000_000))
    return {"count": sum(all(n % d for d in range(2, int(n**0.5) + 1)) for n in numbers)}


@app.get("/report")
def report():
    rows = json.dumps([{"id": n, "name": f"row {n}"} for n in range(100_000)])
    return {"bytes": len(zlib.compress(rows.encode()))}


if __name__ == "__main__":
    address = sys.argv[1] if sys.argv[1:] else "127.0.0.1:8000"
    token = app.config["SELFPROF"]["token"]
    print(f"Visit http://{address}/primes/100000 and /report, and then run")
    print(f"  go tool pprof -tags http://me:{token}@{address}/debug/pprof/profile")
    host, _, port = address.rpartition(":")
    app.run(host, int(port))
