"""Backends that fail fast, clients that are at fault, and probes that must cost nothing."""

import asyncio
from collections import Counter

import pytest
from aiohttp import web

from tests.router.rig import Engine, on_loop, until
from tests.router.test_steering import guard
from thermoledger.control.placement.ejection import Record
from thermoledger.router.proxy.error_events import fault_in

ERROR = b'data: {"error": {"message": "the engine is dead", "code": 500}}\n\n'
OPENING = b'data: {"choices": [{"delta": {"role": "assistant"}}]}\n\n'


class Failing(Engine):
    """It passes its health check. `failure` is a status, or the events of a stream."""

    def __init__(self, failure=None):
        super().__init__(("m",))
        self.failure = failure

    async def answer(self, request, body):
        failure = int(request.headers.get("X-Fail", 0)) or self.failure
        if failure is None:
            await asyncio.sleep(0.01)
            return await super().answer(request, body)
        if isinstance(failure, int):
            return web.json_response({"error": {"message": "no"}}, status=failure)
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for event in failure:
            await asyncio.sleep(0.001)
            await response.write(event)
        return response


async def failures(rig, clients=8, each=40):
    async def client():
        failed = 0
        for _ in range(each):
            response = await rig.open(stream=True)
            failed += b"error" in await response.read() or response.status != 200
        return failed

    return sum(await asyncio.gather(*(client() for _ in range(clients)))) / (clients * each)


@pytest.mark.parametrize(
    ("failure", "count"),
    [
        (429, 1),
        (401, 1),
        (404, 1),
        (400, 1),
        (500, 1),
        ([ERROR], 1),
        ([OPENING, ERROR], 1),
        (429, 2),
    ],
)
@on_loop
async def test_a_backend_that_fails_fast_is_ejected(rig, failure, count):
    engines = [await rig.serve(Failing(failure if n < count else None)) for n in range(4)]
    await rig.route(*engines)
    assert await failures(rig) < 0.05
    assert len(engines[0].seen) < 0.15 * 320
    assert all(backend.healthy for backend in rig.backends[count:])
    assert rig.outstanding == 0


@on_loop
async def test_an_ejected_backend_is_tried_again_and_comes_back(rig):
    bad, good = await rig.serve(Failing(429)), await rig.serve(Failing())
    await rig.route(bad, good)
    assert await rig.shares(8) == {good.url: 8}
    assert (await rig.metrics())["backend_up", bad.url] == 0
    bad.failure = None
    await until(lambda: rig.backends[0].healthy)
    assert await rig.shares(8) == {bad.url: 4, good.url: 4}


@pytest.mark.parametrize("status", [400, 401, 404, 429, 500])
@on_loop
async def test_a_clients_own_errors_eject_nothing(rig, status, caplog):
    caplog.set_level("INFO")
    engines = [await rig.serve(Failing()) for _ in range(3)]
    await rig.route(*engines)
    statuses = Counter()
    for number in range(40):  # one long prompt, so that affinity sends it to one backend
        headers = {"X-Fail": str(status)} if number % 10 else {}
        statuses[(await rig.ask(headers=headers, prompt="x" * 20_000)).status] += 1
    assert statuses == {status: 36, 200: 4}
    assert sum(len(engine.seen) for engine in engines) <= 2 * 36 + 4
    assert "backend_down" not in caplog.text


@on_loop
async def test_an_error_event_counts_when_the_client_hangs_up_at_it(rig):
    async def script(reader, writer):
        head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"
        writer.write(head + OPENING)
        await asyncio.sleep(0.01)
        writer.write(ERROR)
        await reader.read()
        writer.close()

    await rig.route(await rig.raw_engine(script), await rig.engine())
    for _ in range(6):
        response = await rig.open(stream=True)
        async for line in response.content:
            if b"error" in line:
                break
        response.close()
        await until(lambda: not rig.outstanding)
    assert not rig.backends[0].healthy


@on_loop
async def test_the_last_backend_is_never_ejected(rig):
    await rig.route(*[await rig.serve(Failing([ERROR])) for _ in range(2)])
    assert await failures(rig, 2, 10) == 1
    assert any(backend.healthy for backend in rig.backends)


def test_each_failed_trial_doubles_the_pause():
    record, ejected_s = Record(), []
    for now_s in range(200):
        record.watch(now_s)
        record.strike()
        if record.is_out_of_strikes:
            record.eject(now_s)
            ejected_s.append(now_s)
    assert ejected_s == [2, 4, 8, 16, 32, 64, 124, 184]


@pytest.mark.parametrize(
    ("piece", "fault"),
    [
        (OPENING + ERROR, "backend"),
        (
            b'event: error\ndata: {"type":"error","error":{"type":"overloaded_error"}}\n\n',
            "backend",
        ),
        (b'data: {"error":{"type":"BadRequestError","code":400}}\n\n', "client"),
        (b'data: {"choices":[{"delta":{"content":"error"}}],"error":null}\n\n', None),
        (b'data: {"choices":[{"delta":{"content":"\\ndata: {\\"error\\": {"}}]}\n\n', None),
    ],
)
def test_an_error_event_is_told_from_text_about_errors(piece, fault):
    assert fault_in(piece) == fault


class Probed(Engine):
    def __init__(self, owner):
        super().__init__(("m",))
        self.owner, self.paths = owner, []

    async def __call__(self, request):
        self.paths.append(request.path)
        if request.path == "/v1/models":
            return web.json_response({"data": [{"id": "m", "owned_by": self.owner}]})
        return await super().__call__(request)


@pytest.mark.parametrize(
    ("owner", "state", "path"),
    [
        ("sglang", "normal", "/v1/models"),
        ("x", "critical", "/v1/models"),
        ("x", "normal", "/health"),
    ],
)
@on_loop
async def test_probes_do_not_make_a_resting_backend_generate(rig, owner, state, path):
    engine, node = await rig.serve(Probed(owner)), await rig.serve(guard(state))
    await rig.route(engine, guards=(node.url,))
    await until(lambda: len(engine.paths) >= 10)
    assert set(engine.paths[5:]) == {path}
