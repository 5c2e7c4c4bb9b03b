"""A stock FastAPI app with those paths of plain_app.py that need no low-level access."""

import asyncio
import os

from fastapi import BackgroundTasks, FastAPI, Request, Response

app = FastAPI()


@app.api_route("/echo", methods=["GET", "POST"])
async def echo(request: Request):
    return Response(request.url.query.encode() + await request.body())


@app.api_route("/unread", methods=["GET", "POST"])
async def unread():
    return Response("unread")


@app.post("/refuse")
async def refuse():
    return Response("refused", 401)


@app.get("/raise")
async def fail():
    raise RuntimeError("on purpose")


@app.get("/raise_later")
async def fail_later(tasks: BackgroundTasks):
    tasks.add_task(asyncio.sleep, 0.05)
    tasks.add_task(fail)


@app.post("/slow")
async def slow():
    await asyncio.sleep(0.2)


@app.get("/die")
async def die():
    os._exit(9)


@app.get("/watch")
async def watch(request: Request):
    note("watching")
    for _ in range(400):
        if await request.is_disconnected():
            return note("left")
        await asyncio.sleep(0.05)


def note(event):
    with open("notes", "a") as notes:
        notes.write(f"{event}\n")
