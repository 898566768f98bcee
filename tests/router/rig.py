"""A router, scripted engines and clients, all on one event loop."""

import asyncio
import contextlib
import functools
import json
import time
from collections import Counter

import aiohttp
import uvloop
from aiohttp import web
from prometheus_client.parser import text_string_to_metric_families

from thermoledger.control.placement.placer import PlacementSettings
from thermoledger.router.app import Router
from thermoledger.router.settings import BackendSettings, RouteSettings

CHAT = "/v1/chat/completions"
QUICK = {"listen": "127.0.0.1:0", "poll_s": 0.03, "health_interval_s": 0.05}


def on_loop(test):
    """Runs an async test, and gives it a Rig through the `rig` fixture."""

    @functools.wraps(test)
    def run(*, rig, **arguments):
        async def main():
            errors = []
            asyncio.get_running_loop().set_exception_handler(lambda _, info: errors.append(info))
            async with rig.stack:
                connector = aiohttp.TCPConnector(limit=0)
                rig.http = await rig.stack.enter_async_context(
                    aiohttp.ClientSession(connector=connector)
                )
                await test(rig=rig, **arguments)
            assert not errors

        uvloop.run(main())

    return run


async def until(check, timeout_s=60):
    deadline_s = time.monotonic() + timeout_s
    while not check():
        assert time.monotonic() < deadline_s, "it never happened"
        await asyncio.sleep(0.01)


def post_bytes(body=b"{}", target=CHAT, extra=b""):
    head = b"POST %b HTTP/1.1\r\nHost: x\r\nContent-Length: %d\r\n%b\r\n"
    return head % (target.encode(), len(body), extra) + body


def samples(text):
    families = text_string_to_metric_families(text)
    return {
        (sample.name.removeprefix("thermoledger_route_"), *sample.labels.values()): sample.value
        for family in families
        for sample in family.samples
    }


class Engine:
    """Answers at once, except that a body with `"hold": true` waits for `release`."""

    def __init__(self, models):
        self.models = models
        self.health_status = 200
        self.release = asyncio.Event()
        self.seen = []
        self.running = self.cancelled = 0

    async def __call__(self, request):
        if request.path.endswith("/health"):
            if self.health_status is None:
                await self.release.wait()
            return web.Response(status=self.health_status or 200)
        if request.path.endswith("/v1/models"):
            return web.json_response({"data": [{"id": name} for name in self.models]})
        body = await request.read()
        self.seen.append((request.path_qs, request.headers, body))
        self.running += 1
        try:
            return await self.answer(request, body)
        except asyncio.CancelledError:
            self.cancelled += 1
            raise
        finally:
            self.running -= 1

    async def answer(self, request, body):
        response = web.json_response({"usage": {"completion_tokens": 20}})
        if streamed := b'"stream": true' in body:
            response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
            await response.prepare(request)
            await response.write(b"data: first\n\n")
        if b'"hold": true' in body:
            await self.release.wait()
        if streamed:
            await response.write(b"data: [DONE]\n\n")
        return response


class Rig:
    def __init__(self):
        self.stack = contextlib.AsyncExitStack()

    async def serve(self, handler, tls=None, port=0):
        """Serves any aiohttp handler, and gives it a `url` and a `stop`."""
        app = web.Application(client_max_size=1 << 26)

        async def handle(request):
            return await handler(request)

        app.router.add_route("*", "/{rest:.*}", handle)
        runner = web.AppRunner(app, handler_cancellation=True, shutdown_timeout=0.05)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port, ssl_context=tls, backlog=1024).start()
        handler.url = f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
        handler.stop = runner.cleanup
        self.stack.push_async_callback(runner.cleanup)
        return handler

    async def engine(self, *models, **options):
        return await self.serve(Engine(models or ("m",)), **options)

    async def raw_engine(self, script):
        """`script(reader, writer)` gets each POST after its head. Returns the URL."""

        async def connected(reader, writer):
            with contextlib.suppress(asyncio.IncompleteReadError, OSError, asyncio.CancelledError):
                while not writer.is_closing():
                    head = await reader.readuntil(b"\r\n\r\n")
                    if head.startswith(b"GET"):
                        writer.write(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n")
                    else:
                        await reader.readexactly(int(head.rsplit(b"Content-Length:")[-1]))
                        await script(reader, writer)
            writer.close()

        server = await asyncio.start_server(connected, "127.0.0.1", 0)
        self.stack.callback(server.close)
        return f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"

    async def route(self, *backends, placement=None, **settings):
        """Engines and URLs become backends on the devices gpu0, gpu1 and so on."""
        listed = tuple(
            each
            if isinstance(each, BackendSettings)
            else BackendSettings(url=getattr(each, "url", each), devices=(f"gpu{index}",))
            for index, each in enumerate(backends)
        )
        self.router = Router(
            RouteSettings(backends=listed, **QUICK | settings),
            PlacementSettings(**placement or {}),
        )
        await self.router.start()
        hurry = asyncio.Event()
        hurry.set()
        self.stack.push_async_callback(self.router.stop, hurry)
        self.url = f"http://127.0.0.1:{self.router.address.port}"
        self.backends = list(self.router.fleet.backends.values())

    async def ask(self, path=CHAT, headers=None, **body):
        """The response, with its body already read."""
        response = await self.open(path, headers, **body)
        await response.read()
        return response

    async def open(self, path=CHAT, headers=None, **body):
        return await self.http.post(self.url + path, data=json.dumps(body), headers=headers)

    def begin(self, headers=None, **body):
        return asyncio.create_task(self.ask(CHAT, headers, **body))

    async def shares(self, count, **body):
        answers = [await self.ask(**body) for _ in range(count)]
        assert {answer.status for answer in answers} == {200}
        return Counter(answer.headers["X-Thermoledger-Backend"] for answer in answers)

    async def connect(self):
        reader, writer = await asyncio.open_connection("127.0.0.1", self.router.address.port)
        self.stack.callback(writer.close)
        return reader, writer

    async def exchange_bytes(self, data):
        """Everything that the router sends until it closes."""
        reader, writer = await self.connect()
        writer.write(data)
        return await reader.read()

    async def metrics(self):
        async with self.http.get(self.url + "/metrics") as response:
            return samples(await response.text())

    @property
    def outstanding(self):
        return sum(backend.placed.outstanding for backend in self.backends)

    @property
    def queued(self):
        return self.router._dispatcher.queued
