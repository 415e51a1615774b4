"""A FastAPI service with two slow endpoints. docs/slow-service.md finds out why."""

import difflib
import time

from fastapi import FastAPI

from selfprof.contrib.asgi import ProfilerMiddleware

app = FastAPI()
app.add_middleware(ProfilerMiddleware)

NAMES = [f"walnut table number {number}" for number in range(800)]


@app.get("/products")
def products():
    return NAMES[:20]


@app.get("/search")
def search(text: str = "walnut table"):
    return difflib.get_close_matches(text, NAMES)


def charge_card():
    """The sleep stands for a call of a synchronous HTTP client."""
    time.sleep(0.3)


@app.get("/checkout")
async def checkout():
    charge_card()
    return "paid"
