"""A Flask service that hangs after a refund. docs/hang.md finds out why."""

import threading

from flask import Flask

from selfprof.contrib.flask import Profiler

app = Flask(__name__)
Profiler(app)

ledger = [100]
ledger_lock = threading.Lock()


def total():
    with ledger_lock:
        return sum(ledger)


@app.get("/balance")
def balance():
    return {"balance": total()}


@app.post("/refund")
def refund():
    with ledger_lock:
        ledger.append(-10)
        return {"balance": total()}
