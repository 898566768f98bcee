"""Backends and clients that go away, stall or misbehave."""

import asyncio
import gc
import os
import socket
import struct

import aiohttp
import anthropic
import openai
import pytest

from tests.router.rig import on_loop, post_bytes, until
from tests.router.test_relay import HELLO
from tests.support.processes import free_port
from thermoledger.control.placement.health import Health
from thermoledger.model.errors import ThermoledgerError
from thermoledger.router.backends.upstream import Upstream
from thermoledger.router.proxy.client import Client
from thermoledger.router.proxy.exchange import Exchange
from thermoledger.router.settings import BackendSettings, RouteSettings
from thermoledger.router.wire.response_reader import ResponseReader

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}"
STREAM_HEAD = (
    b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nTransfer-Encoding: chunked\r\n\r\n"
)
IN_TURN = {"policy": "round-robin"}


@on_loop
async def test_a_dead_backend_loses_no_request_even_before_a_health_check(rig):
    dying, living = await rig.engine(), await rig.engine()
    await rig.route(dying, living, health_interval_s=600)
    await rig.shares(4)
    await dying.stop()
    assert await rig.shares(6) == {living.url: 6}
    assert (await rig.metrics())["backend_up", dying.url] == 0


@on_loop
async def test_a_backend_that_starts_late_joins_with_its_models(rig):
    port, early = free_port(), await rig.engine("a")
    await rig.route(early, await rig.engine("b"), f"http://127.0.0.1:{port}")
    assert (await rig.ask(model="c")).status == 503
    late = await rig.engine("c", port=port)
    await until(lambda: rig.backends[2].healthy)
    assert await rig.shares(2, model="c") == {late.url: 2}


@on_loop
async def test_a_backend_that_dies_with_the_request_unread_loses_nothing(rig):
    living = await rig.engine()
    with socket.create_server(("127.0.0.1", 0)) as never_accepts:
        await rig.route(living, placement=IN_TURN)
        await rig.ask()
        doomed = BackendSettings(url=f"http://127.0.0.1:{never_accepts.getsockname()[1]}")
        rig.router.set_backends([*rig.router.settings.backends, doomed])
        pending = rig.begin()
        await until(lambda: rig.router.fleet.backends[doomed.url].placed.outstanding)
        await asyncio.sleep(0.1)
    assert (await pending).headers["X-Thermoledger-Backend"] == living.url


@on_loop
async def test_a_crowded_backend_is_not_taken_for_dead(rig, monkeypatch):
    await rig.route(await rig.engine(), connect_timeout_s=2, health_interval_s=600)
    loop, dropped = asyncio.get_running_loop(), asyncio.Event()
    connect = loop.create_connection

    async def drop_the_first(*arguments, **options):
        if isinstance(arguments[0](), Upstream) and not dropped.is_set():
            dropped.set()
            await asyncio.Event().wait()
        return await connect(*arguments, **options)

    monkeypatch.setattr(loop, "create_connection", drop_the_first)
    unlucky = rig.begin()
    await dropped.wait()
    assert (await rig.ask()).status == (await unlucky).status == 200


@on_loop
async def test_a_kept_connection_that_the_backend_closes_is_replaced(rig):
    served = []

    async def script(_, writer):
        served.append(1)
        writer.write(OK)
        writer.transport.pause_reading()
        await asyncio.sleep(0.02)
        writer.write_eof()
        writer.close()

    await rig.route(await rig.raw_engine(script))
    await rig.shares(5)
    assert len(served) == 5


@pytest.mark.parametrize("ending", ["close", "reset", "garbage", "status"])
@pytest.mark.parametrize("kept_connection", [False, True])
@on_loop
async def test_a_request_that_a_backend_has_read_is_never_sent_again(rig, ending, kept_connection):
    reads = []

    async def script(_, writer):
        reads.append(1)
        if len(reads) <= 2 * kept_connection:
            writer.write(OK)
            return
        if ending == "reset":
            linger = struct.pack("ii", 1, 0)
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)
        writer.write({"garbage": b"?\r\n", "status": OK.replace(b"200", b"500")}.get(ending, b""))
        writer.close()

    await rig.route(await rig.raw_engine(script), await rig.raw_engine(script), placement=IN_TURN)
    if kept_connection:
        await rig.shares(2)
    assert (await rig.ask()).status == (500 if ending == "status" else 502)
    assert (len(reads), rig.outstanding) == (1 + 2 * kept_connection, 0)


@on_loop
async def test_a_broken_stream_is_an_error_to_every_client(rig):
    async def script(_, writer):
        writer.write(STREAM_HEAD + b"3\r\n:\n\n\r\n")
        writer.close()

    await rig.route(await rig.raw_engine(script))
    with pytest.raises(aiohttp.ClientPayloadError):
        await rig.ask()
    async with openai.AsyncOpenAI(base_url=rig.url + "/v1", api_key="k") as client:
        with pytest.raises(openai.APIError, match="before the end"):
            await anext(await client.chat.completions.create(**HELLO, stream=True))
    async with anthropic.AsyncAnthropic(base_url=rig.url, api_key="k") as client:
        with pytest.raises(anthropic.APIError, match="before the end"):
            await anext(await client.messages.create(**HELLO, stream=True))


@pytest.mark.parametrize("stream", [False, True])
@on_loop
async def test_a_disconnect_reaches_the_backend(rig, stream):
    engine = await rig.engine()
    await rig.route(engine)
    pending = rig.begin(stream=stream, hold=True)
    await until(lambda: engine.running)
    pending.cancel()
    await until(lambda: engine.cancelled and not rig.outstanding)


@on_loop
async def test_ten_thousand_aborted_streams_leak_nothing(rig):
    running = set()

    async def script(reader, writer):
        running.add(writer)
        try:
            writer.write(STREAM_HEAD + b"9\r\ndata: 1\n\n\r\n")
            await reader.read()
        finally:
            running.remove(writer)

    async def abort(count):
        for number in range(count):
            reader, writer = await asyncio.open_connection("127.0.0.1", rig.router.address.port)
            writer.write(post_bytes())
            await reader.readuntil(b"data: 1")
            writer.transport.abort()
            if number % 5 == 0:  # And some that leave while uploading, waiting or connecting.
                _, writer = await asyncio.open_connection("127.0.0.1", rig.router.address.port)
                writer.write(post_bytes()[: -1 if number % 10 else None])
                writer.close()

    def alive():
        kinds = (Client, Exchange, ResponseReader, Upstream)
        return sum(type(each) in kinds for each in gc.get_objects())

    limited = BackendSettings(url=await rig.raw_engine(script), max_requests=8)
    await rig.route(limited, health_interval_s=600)
    gc.collect()
    files_before, alive_before = len(os.listdir("/dev/fd")), alive()
    await asyncio.gather(*(abort(500) for _ in range(20)))
    await until(lambda: not running and len(os.listdir("/dev/fd")) <= files_before)
    gc.collect()
    assert alive() <= alive_before
    assert (rig.outstanding, rig.queued, rig.router._clients.buffered_bytes) == (0, 0, 0)
    assert rig.backends[0].meters.outcomes["cancelled"] >= 10_000


def test_a_twenty_minute_prefill_is_healthy_and_a_deadlock_is_not():
    health = Health()
    for minute in range(1, 32):
        health.probed("timeout" if minute <= 20 else "ok", busy=True)
        health.watch(60, RouteSettings().stall_s, busy=True)
        assert (health.problem is None) == (minute <= 30)
    health.progressed = True
    health.watch(1, RouteSettings().stall_s, busy=True)
    assert health.problem is None


@on_loop
async def test_a_silent_health_route_counts_only_against_an_idle_backend(rig):
    busy, idle = await rig.engine("a"), await rig.engine("b")
    await rig.route(busy, idle, connect_timeout_s=1)
    pending = rig.begin(model="a", hold=True)
    await until(lambda: busy.running)
    busy.health_status = idle.health_status = None
    await until(lambda: not rig.backends[1].healthy)
    assert rig.backends[0].healthy
    busy.release.set()
    assert (await pending).status == 200


@on_loop
async def test_a_stalled_backend_gets_no_more_work_but_keeps_what_it_has(rig):
    stalled, working = await rig.engine(), await rig.engine()
    await rig.route(stalled, working, stall_s=0.1, placement=IN_TURN)
    pending = rig.begin(hold=True)
    await until(lambda: not rig.backends[0].healthy)
    assert await rig.shares(4) == {working.url: 4}
    stalled.release.set()
    assert (await pending).status == 200
    await until(lambda: rig.backends[0].healthy)


@on_loop
async def test_a_failing_health_check_leaves_a_backend_as_the_last_resort(rig):
    sick, well = await rig.engine(), await rig.engine()
    sick.health_status = 503
    await rig.route(sick, well)
    assert await rig.shares(4) == {well.url: 4}
    await well.stop()
    assert await rig.shares(2) == {sick.url: 2}


@on_loop
async def test_replacing_backends_interrupts_nothing(rig):
    old, new = await rig.engine(), await rig.engine()
    await rig.route(old)
    stream = await rig.open(stream=True, hold=True)
    with pytest.raises(ThermoledgerError, match="ca_file"):
        rig.router.set_backends([BackendSettings(url="https://127.0.0.1:1", ca_file="absent")])
    assert await rig.shares(1) == {old.url: 1}
    rig.router.set_backends([BackendSettings(url=new.url)])
    assert await rig.shares(2, model="m") == {new.url: 2}
    old.release.set()
    assert (await stream.read()).endswith(b"[DONE]\n\n")
    assert rig.outstanding == 0
