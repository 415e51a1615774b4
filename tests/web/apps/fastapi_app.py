import asyncio

import work
from fastapi import FastAPI, Response
from fastapi.responses import StreamingResponse

from selfprof.contrib.asgi import ProfilerMiddleware

app = FastAPI()
app.add_middleware(ProfilerMiddleware)


@app.get("/ping")
async def ping():
    return Response(work.receipt(0))


@app.get("/light")
async def light():
    return Response(work.light())


@app.get("/heavy/{id}")
def heavy(id: str):
    return Response(work.heavy())


@app.get("/stream")
async def stream():
    return StreamingResponse(work.stream())


@app.get("/nap")
async def nap():
    await asyncio.sleep(0.5)
    return Response(work.receipt(work.burn(0.1)))
