"""Heat, guards, priorities and reports, against scripted ledgers and guards."""

import asyncio
import json

import pytest
from aiohttp import web

from tests.router.rig import on_loop, until
from thermoledger.router.settings import BackendSettings


class Feed:
    """Answers every GET with `answer`, and keeps what is posted."""

    def __init__(self, **answer):
        self.answer = answer
        self.events = []

    async def __call__(self, request):
        if request.method == "POST":
            self.events += await request.json()
        return web.Response(text=json.dumps(self.answer))


def guard(state="normal", armed=True, age_s=0.1, die_c=60):
    readings = [{"id": "gpu0", "age_s": 0.1, "values": {"die": die_c}}]
    return Feed(state=state, armed=armed, age_s=age_s, interval_s=1.0, readings=readings)


def ledger(*temperatures_c):
    return Feed(
        ranking=[
            {"id": f"gpu{index}", "age_s": 0, "temperature_c": value, "debt_minutes": 0}
            for index, value in enumerate(temperatures_c)
        ]
    )


@on_loop
async def test_heat_moves_traffic_until_the_ledger_goes(rig):
    hot, cool, feed = await rig.engine(), await rig.engine(), await rig.serve(ledger(86, 55))
    await rig.route(hot, cool, ledger=feed.url)
    assert await rig.shares(6) == {cool.url: 6}
    feed.answer = {"ranking": "nonsense"}
    await until(lambda: rig.backends[0].placed.headroom_k is None)
    assert await rig.shares(6) == {hot.url: 3, cool.url: 3}
    assert (await rig.metrics())["feed_up", feed.url] == 0


@on_loop
async def test_a_guard_gives_the_newer_temperature(rig):
    feed, node = await rig.serve(ledger(50, 60)), await rig.serve(guard(die_c=86))
    feed.answer["ranking"][0]["age_s"] = 30
    hot, cool = await rig.engine(), await rig.engine()
    await rig.route(hot, cool, ledger=feed.url, guards=(node.url,))
    assert await rig.shares(4) == {cool.url: 4}


@on_loop
async def test_a_backend_that_no_feed_watches_is_named_once(rig, caplog):
    known, mistyped, bare = [await rig.engine() for _ in range(3)]
    node = await rig.serve(guard())
    await rig.route(known, mistyped, BackendSettings(url=bare.url), guards=(node.url,))
    node.answer["state"] = "critical"
    await until(lambda: rig.backends[0].limit == 0)
    first, second = [text for text in caplog.messages if "lists the ids" in text]
    assert mistyped.url in first and "'gpu1'" in first
    assert bare.url in second and "names no device" in second


@on_loop
async def test_a_backend_follows_the_gpu_in_the_slot_or_host_that_it_names(rig):
    feed = await rig.serve(ledger(86, 55))
    for entry, host in zip(feed.answer["ranking"], ("n1", "n2"), strict=True):
        entry |= {"host": host, "index": 3}
    hot, cool = await rig.engine(), await rig.engine()
    await rig.route(
        BackendSettings(url=hot.url, devices=("n1/gpu3",)),
        BackendSettings(url=cool.url, devices=("n2",)),
        ledger=feed.url,
    )
    await until(lambda: [b.placed.device_ids for b in rig.backends] == [("gpu0",), ("gpu1",)])
    assert await rig.shares(6) == {cool.url: 6}
    feed.answer["ranking"][0]["id"] = "GPU-new"
    await until(lambda: rig.backends[0].placed.device_ids == ("GPU-new",))


@on_loop
async def test_shadow_mode_routes_by_load_and_records_the_policy(rig):
    hot, cool, feed = await rig.engine(), await rig.engine(), await rig.serve(ledger(86, 55))
    await rig.route(hot, cool, ledger=feed.url, placement={"shadow": True})
    assert await rig.shares(5) == {hot.url: 3, cool.url: 2}
    long = await rig.ask(prompt="word " * 1000)
    assert f"would choose {cool.url}" in long.headers["X-Thermoledger-Reason"]
    assert (await rig.metrics())["shadow_choices_total", cool.url] == 6
    await rig.router.stop()
    await until(lambda: feed.events)
    shares = {e["subject"]: e["numbers"] for e in feed.events if e["code"] == "share"}
    assert (shares[hot.url].pop("prompt_share"), shares[cool.url]["prompt_share"]) == (0, 1)
    assert shares[hot.url] == {"requests": 3, "share": 0.5, "shadow_requests": 0, "shadow_share": 0}


@on_loop
async def test_a_critical_guard_closes_its_backend_and_interrupts_nothing(rig):
    engine, node = await rig.engine(), await rig.serve(guard())
    await rig.route(engine, guards=(node.url,))
    stream = await rig.open(stream=True, hold=True)
    node.answer["state"] = "critical"
    await until(lambda: rig.backends[0].limit == 0)
    refused = await rig.ask(service_tier="priority")
    assert (refused.status, refused.headers["X-Thermoledger-Reason"]) == (503, "too_hot")
    assert "Retry-After" in refused.headers
    engine.release.set()
    assert (await stream.read()).endswith(b"[DONE]\n\n")
    node.answer["state"] = "normal"
    await until(lambda: rig.backends[0].limit is None)
    assert (await rig.ask()).status == 200


@pytest.mark.parametrize("changes", [{"armed": False}, {"age_s": 3.1}, {"state": "blind"}])
@on_loop
async def test_only_a_fresh_armed_guard_binds(rig, changes):
    node = await rig.serve(guard(**{"state": "critical"} | changes))
    await rig.route(await rig.engine(), guards=(node.url,))
    assert (await rig.ask()).status == 200


@on_loop
async def test_a_dead_guard_does_not_keep_its_backend_closed(rig):
    node = await rig.serve(guard("critical"))
    await rig.route(await rig.engine(), guards=(node.url,))
    await until(lambda: rig.backends[0].limit == 0)
    await node.stop()
    await until(lambda: rig.backends[0].limit is None)


@pytest.mark.parametrize(
    "loss", [{"age_s": 60}, {"state": "blind", "readings": []}, {"state": "normal", "readings": []}]
)
@on_loop
async def test_a_critical_gpu_that_becomes_unknown_stays_closed_while_another_has_room(rig, loss):
    lost, other = await rig.engine(), await rig.engine()
    node = await rig.serve(guard("critical", die_c=95))
    await rig.route(lost, BackendSettings(url=other.url, max_requests=2), guards=(node.url,))
    await until(lambda: rig.backends[0].limit == 0)
    node.answer |= loss
    await until(lambda: rig.backends[0].limit is None)
    assert await rig.shares(6) == {other.url: 6}
    pending = [rig.begin(hold=True) for _ in range(3)]
    await until(lambda: (lost.running, other.running) == (1, 2))
    lost.release.set()
    other.release.set()
    await asyncio.gather(*pending)
    node.answer = guard().answer
    await until(lambda: not rig.backends[0].lost_hot)
    assert lost.url in await rig.shares(4)


@on_loop
async def test_a_gpu_that_the_ledger_loses_near_its_limit_stays_closed(rig):
    hot, warm, feed = await rig.engine(), await rig.engine(), await rig.serve(ledger(86, 70))
    await rig.route(hot, warm, ledger=feed.url)
    await until(lambda: rig.backends[0].placed.headroom_k is not None)
    feed.answer = ledger(None, None).answer
    await until(lambda: rig.backends[0].lost_hot)
    assert await rig.shares(6) == {warm.url: 6}


@on_loop
async def test_a_warning_halves_the_batch_and_the_rest_wait(rig):
    engine, node = await rig.engine(), await rig.serve(guard())
    await rig.route(engine, guards=(node.url,))
    for state, running, queued in (("normal", 8, 0), ("warning", 4, 4), ("normal", 8, 0)):
        node.answer["state"] = state
        await until(lambda state=state: rig.backends[0].guard.state == state)
        engine.release.clear()
        pending = [rig.begin(hold=True) for _ in range(8)]
        await until(lambda: engine.running + rig.queued == 8)
        assert (engine.running, rig.queued) == (running, queued)
        engine.release.set()
        assert {reply.status for reply in await asyncio.gather(*pending)} == {200}


@on_loop
async def test_high_priority_goes_first_and_low_yields_first(rig):
    engine = await rig.engine()
    await rig.route(BackendSettings(url=engine.url, max_requests=1), max_queued=3)
    pending = [rig.begin(hold=True, name="running")]
    await until(lambda: engine.running)
    for count, (name, tier) in enumerate([("low", "flex"), ("evicted", "flex"), ("normal", None)]):
        pending.append(rig.begin(name=name, service_tier=tier))
        await until(lambda count=count: rig.queued == count + 1)
    pending.append(rig.begin({"X-Thermoledger-Priority": "high"}, name="high", service_tier="flex"))
    evicted = await pending[2]
    assert (evicted.status, evicted.headers["X-Thermoledger-Reason"]) == (503, "yielded")
    assert (await rig.ask(service_tier="flex")).status == 503
    engine.release.set()
    await asyncio.gather(*pending)
    order = [json.loads(body)["name"] for *_, body in engine.seen]
    assert order == ["running", "high", "normal", "low"]


@on_loop
async def test_waiting_has_a_time_limit(rig):
    engine = await rig.engine()
    await rig.route(BackendSettings(url=engine.url, max_requests=1), queue_timeout_s=0.1)
    stream = await rig.open(stream=True, hold=True)
    refused = await rig.ask()
    assert (refused.status, refused.headers["X-Thermoledger-Reason"]) == (503, "no_room")
    assert (rig.queued, len(engine.seen)) == (0, 1)
    stream.close()


@on_loop
async def test_a_conversation_stays_with_the_backend_that_has_its_prefix(rig):
    await rig.route(*[await rig.engine() for _ in range(3)])
    messages, backends = [{"role": "user", "content": "word " * 8000}], set()
    for turn in range(5):
        messages.append({"role": "user", "content": f"turn {turn}"})
        backends |= set(await rig.shares(1, seed=turn, messages=messages))
    assert len(backends) == 1


@on_loop
async def test_time_per_token_is_reported_without_the_prefill(rig, monkeypatch):
    class Clock:
        now_s = 0.0

        def monotonic(self):
            return self.now_s

    clock, delivered = Clock(), asyncio.Queue()
    for module in ("exchange", "dispatch"):
        monkeypatch.setattr(f"thermoledger.router.proxy.{module}.time", clock)

    async def script(_, writer):
        writer.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
        for pause_s in (0, 1200, *[0.025] * 30):
            clock.now_s += pause_s
            writer.write(b"data: {}\n\n")
            await delivered.get()
        writer.close()

    feed = await rig.serve(ledger(60))
    await rig.route(await rig.raw_engine(script), ledger=feed.url)
    async for line in (await rig.open()).content:
        if line == b"\n":
            delivered.put_nowait(True)
    await rig.router.stop()
    await until(lambda: any(event["kind"] == "latency" for event in feed.events))
    (event,) = [event for event in feed.events if event["kind"] == "latency"]
    assert event["device_ids"] == ["gpu0"]
    assert event["numbers"]["time_per_token_ms"] == pytest.approx(25)
    assert event["numbers"]["concurrency"] == pytest.approx(1)
