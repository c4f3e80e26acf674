"""Real servers on loopback. All handlers are inside their `with` at once, and each must keep its own stream."""

import asyncio
import socket

import onestream
import pytest
from conftest import DEFAULT, now

HANDLERS = 200


class Handlers:
    def __init__(self, library):
        self.library, self.inside, self.all_inside = library, 0, asyncio.Event()

    async def handle(self):
        seen = [now() == DEFAULT]
        with onestream.Stream("cpu") as stream:
            self.inside += 1
            if self.inside % HANDLERS == 0:
                self.all_inside.set()
            await self.all_inside.wait()
            await stream
            seen += [each == stream for each in (now(), self.library.get(), await asyncio.to_thread(now))]
        return str(all(seen) and now() == DEFAULT)

    async def check(self, port):
        aiohttp = pytest.importorskip("aiohttp")
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:

            async def get():
                async with session.get(f"http://127.0.0.1:{port}/") as response:
                    return await response.text()

            # The second round reuses the connections.
            for _ in range(2):
                self.all_inside.clear()
                assert (
                    await asyncio.wait_for(asyncio.gather(*(get() for _ in range(HANDLERS))), 60) == ["True"] * HANDLERS
                )


async def serve_with_aiohttp(handlers, listener):
    web = pytest.importorskip("aiohttp.web")

    async def handler(_):
        return web.Response(text=await handlers.handle())

    (app := web.Application()).router.add_get("/", handler)
    await (runner := web.AppRunner(app)).setup()
    try:
        await web.SockSite(runner, listener, backlog=HANDLERS).start()
        await handlers.check(listener.getsockname()[1])
    finally:
        await runner.cleanup()


async def serve_with_uvicorn(handlers, listener):
    uvicorn = pytest.importorskip("uvicorn")

    async def app(scope, receive, send):
        body = (await handlers.handle()).encode()
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": body})

    server = uvicorn.Server(uvicorn.Config(app, lifespan="off", log_config=None))
    serving = asyncio.create_task(server.serve([listener]))
    try:
        await handlers.check(listener.getsockname()[1])
    finally:
        server.should_exit = True
        await serving


@pytest.mark.parametrize("loop", ["asyncio", "uvloop"])
@pytest.mark.parametrize("serve", [serve_with_aiohttp, serve_with_uvicorn])
def test_concurrent_handlers_each_keep_their_stream(library, serve, loop):
    async def main():
        onestream.isolate_tasks()
        with socket.create_server(("127.0.0.1", 0), backlog=HANDLERS) as listener:
            await serve(Handlers(library), listener)

    pytest.importorskip(loop).run(main())
