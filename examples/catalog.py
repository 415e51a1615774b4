"""A Flask service that got slower with RELEASE=2. docs/regression.md finds out where."""

import copy
import os

from flask import Flask

from selfprof.contrib.flask import Profiler

app = Flask(__name__)
Profiler(app)

PRODUCTS = [{"id": number, "price": number * 37 % 1000} for number in range(12_000)]


@app.get("/cheapest")
def cheapest():
    products = copy.deepcopy(PRODUCTS) if os.environ.get("RELEASE") == "2" else PRODUCTS
    return sorted(products, key=lambda product: product["price"])[:10]


@app.get("/export")
def export():
    return PRODUCTS[:4000]
