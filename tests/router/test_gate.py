"""The router's gate against a scripted llama-server, for faults that a real one rarely has."""

import asyncio
import json
import logging

import msgspec
import pytest
from aiohttp import web

from tests.router.rig import CHAT, Engine, on_loop, until
from tests.router.test_steering import Feed
from tests.support.processes import run_cli
from thermoledger.control.placement.placer import PlacementSettings
from thermoledger.router.gating import feeder
from thermoledger.router.settings import BackendSettings, GateSettings

GATE = GateSettings(high_c=92, low_c=88, chunk_tokens=64)
WAIT_HEADER = "X-Thermoledger-Heat-Wait-S"
CALLS = ("/props", "/apply-template", "/tokenize", "/completion")


def chat(letter="a", tokens=300, **options):
    return {"messages": [{"role": "user", "content": letter * tokens}]} | options


class Llama(Engine):
    """One slot, and a token for each character."""

    def __init__(self):
        super().__init__(["m"])
        self.cache = []
        self.steps = []  # how many tokens were cached, and how many were sent
        self.faults = {}
        self.last_event = ""
        self.after_step = lambda: None

    async def __call__(self, request):
        if request.path == "/v1/models":
            return web.json_response({"data": [{"id": "m", "owned_by": "llamacpp"}]})
        return await super().__call__(request)

    async def answer(self, request, body):
        if fault := self.faults.get(request.path):
            return await fault(request)
        match request.path:
            case "/props":
                return web.json_response({"default_generation_settings": {"n_ctx": 1000}})
            case "/apply-template":
                return web.json_response({"prompt": json.loads(body)["messages"][0]["content"]})
            case "/tokenize":
                return web.json_response({"tokens": list(json.loads(body)["content"].encode())})
            case "/completion":
                return self.prefill(json.loads(body)["prompt"])
        return await super().answer(request, body)

    def prefill(self, tokens):
        shortest = min(len(tokens), len(self.cache))
        cached = next((at for at in range(shortest) if tokens[at] != self.cache[at]), shortest)
        self.cache = list(tokens)
        self.steps.append((cached, len(tokens)))
        self.after_step()
        event = {"prompt_progress": {"cache": cached, "processed": len(tokens)}}
        return web.Response(text=f"data: {json.dumps(event)}\n\n{self.last_event}")

    @property
    def paths(self):
        return [path.partition("?")[0] for path, _, _ in self.seen]


@pytest.fixture(autouse=True)
def steady_steps(monkeypatch):
    for name in ("HANG_UP_NOTICED_S", "HANDOVER_S"):
        monkeypatch.setattr(feeder, name, 0)
    monkeypatch.setattr(feeder, "STEP_S", 1e-9)


async def gated(rig, temperature_c=60, gate=GATE, **settings):
    llama = await rig.serve(Llama())
    status = {"state": "normal", "age_s": 0, "device_ids": ["gpu0"], "hottest_c": temperature_c}
    guard = await rig.serve(Feed(**status))
    await rig.route(llama, guards=(guard.url,), gate=gate, **settings)
    return llama, guard


async def held(rig, **body):
    asked = rig.begin(**chat() | body)
    await until(lambda: rig.backends[0].meters.holding)
    return asked


@pytest.mark.parametrize("stream", [False, True])
@on_loop
async def test_it_waits_for_low_and_then_sends_the_request_unchanged(rig, stream):
    llama, guard = await gated(rig, 95)
    asked = await held(rig, headers={"Authorization": "Bearer key"}, stream=stream)
    assert llama.steps == []
    guard.answer["hottest_c"] = 88
    waited_s = float((await asked).headers[WAIT_HEADER])
    assert llama.steps == [(0, 64), (64, 128), (128, 192), (192, 256)]
    assert llama.seen[-1][2] == json.dumps(chat(stream=stream)).encode()
    assert {headers["Authorization"] for _, headers, _ in llama.seen} == {"Bearer key"}
    metrics = await rig.metrics()
    assert 0 < waited_s == pytest.approx(metrics["heat_wait_seconds_total", llama.url], abs=0.01)
    assert not rig.backends[0].meters.token_times, "a wait must not look like a slow GPU"


@on_loop
async def test_quick_steps_grow(rig, monkeypatch):
    monkeypatch.setattr(feeder, "STEP_S", 600)
    llama, _ = await gated(rig)
    await rig.ask(**chat(tokens=900))
    assert [sent for _, sent in llama.steps] == [64, 192, 448, 896]


IMAGE = [{"type": "text", "text": "a" * 300}, {"type": "image_url", "image_url": {"url": "x"}}]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, chat(tokens=10)),
        (CHAT, {"messages": [{"role": "user", "content": IMAGE}]}),
        (CHAT, chat(cache_prompt=False)),
        (CHAT, chat(id_slot=0)),
        (CHAT, chat(lora=[{"id": 0, "scale": 1}])),
        (CHAT, chat(temperature=float("nan"))),
        ("/v1/completions", {"prompt": ["a" * 300, "b"]}),
        ("/v1/completions", {"prompt": {"prompt_string": "a" * 300, "multimodal_data": []}}),
        ("/v1/messages", chat()),
        ("/v1/embeddings", {"input": "a" * 300}),
    ],
)
@on_loop
async def test_what_cannot_be_split_passes_untouched(rig, path, body):
    llama, _ = await gated(rig, 95)
    assert WAIT_HEADER not in (await rig.ask(path, **body)).headers
    assert llama.paths == [path]


@pytest.mark.parametrize("prompt", [[500] * 128, [500] * 1000, [1 << 40] * 300])
@on_loop
async def test_a_prompt_that_is_short_or_will_be_refused_is_not_fed(rig, prompt):
    llama, _ = await gated(rig, 95)
    assert (await rig.ask("/v1/completions", prompt=prompt)).status == 200
    assert llama.steps == []


@on_loop
async def test_other_engines_and_unguarded_backends_are_not_gated_and_the_log_says_so(rig, caplog):
    other, unguarded = await rig.engine(), await rig.serve(Llama())
    guard = await rig.serve(Feed(state="normal", age_s=0, device_ids=["gpu0"], hottest_c=95))
    await rig.route(other, unguarded, guards=(guard.url,), gate=GATE)
    await rig.shares(4, **chat())
    assert {path for path, _, _ in other.seen + unguarded.seen} == {CHAT}
    assert caplog.text.count("is not gated") == 2


@on_loop
async def test_a_backend_has_its_own_bands_and_finds_its_guard_by_host(rig):
    llama = await rig.serve(Llama())
    guard = await rig.serve(Feed(state="normal", age_s=0, host="spark-1", hottest_c=85))
    own = GateSettings(high_c=80, low_c=70, chunk_tokens=64, max_wait_s=0.05)
    backend = BackendSettings(url=llama.url, devices=("spark-1",), gate=own)
    await rig.route(backend, guards=(guard.url,), gate=GATE)
    assert float((await rig.ask(**chat())).headers[WAIT_HEADER]) >= 4 * 0.05


@on_loop
async def test_a_client_that_leaves_ends_its_wait_or_its_step(rig):
    llama, guard = await gated(rig, 95)
    (await held(rig)).cancel()
    await until(lambda: not (rig.outstanding or rig.backends[0].meters.holding))
    guard.answer["hottest_c"] = 60
    llama.faults["/completion"] = lambda _: llama.release.wait()
    asked = rig.begin(**chat())
    await until(lambda: "/completion" in llama.paths)
    asked.cancel()
    await until(lambda: llama.cancelled and not rig.outstanding)
    assert CHAT not in llama.paths
    llama.faults.clear()
    assert (await rig.ask(**chat())).status == 200


async def refuses(_):
    return web.Response(status=500, text="secret")


async def babbles(_):
    return web.Response(text='data: {"error": "secret"}\n\n')


async def says_nothing(_):
    return web.json_response({})


async def breaks_off(request):
    request.transport.abort()
    return web.Response()


@pytest.mark.parametrize("fault", [refuses, babbles, says_nothing, breaks_off])
@on_loop
async def test_any_fault_in_the_feeding_falls_back_to_plain_relay(rig, caplog, fault):
    llama, _ = await gated(rig)
    for path in CALLS:
        llama.faults = {path: fault}
        assert (await rig.ask(**chat())).status == 200
    assert llama.paths.count(CHAT) == len(CALLS)
    assert caplog.text.count("ungated") == 1
    assert "secret" not in caplog.text


@on_loop
async def test_a_step_that_samples_half_a_character_does_not_end_the_feeding(rig):
    llama, _ = await gated(rig)
    llama.last_event = 'data: {"error": {"code": 500, "message": "Failed to parse input"}}\n\n'
    await rig.ask(**chat())
    assert len(llama.steps) == 4


@on_loop
async def test_a_guard_that_dies_ends_the_wait(rig):
    _, guard = await gated(rig, 95)
    asked = await held(rig)
    guard.answer["age_s"] = 100
    assert (await asked).status == 200


@on_loop
async def test_a_reload_applies_to_a_prompt_that_is_held(rig):
    llama, _ = await gated(rig, 95)
    asked = await held(rig)
    higher = msgspec.structs.replace(GATE, high_c=99)
    settings = msgspec.structs.replace(rig.router.settings, gate=higher)
    rig.router.configure(settings, PlacementSettings())
    assert (await asked).status == 200
    assert len(llama.steps) == 4


@on_loop
async def test_a_held_backend_has_not_stalled(rig):
    await gated(rig, 95, stall_s=0.01)
    asked, health = await held(rig), rig.backends[0].health
    health.silent_s = 100
    await until(lambda: health.silent_s == 0 and rig.backends[0].healthy)
    asked.cancel()


@on_loop
async def test_prompts_are_fed_one_after_another_and_each_reports_the_wait(rig):
    llama, guard = await gated(rig, 95)
    asked = [await held(rig), rig.begin(**chat("b"))]
    await until(lambda: llama.paths.count("/props") == 2)
    await asyncio.sleep(0.1)
    guard.answer["hottest_c"] = 60
    assert all(float(reply.headers[WAIT_HEADER]) > 0 for reply in await asyncio.gather(*asked))
    assert [sent for _, sent in llama.steps] == [64, 128, 192, 256] * 2


@on_loop
async def test_a_known_prompt_is_checked_and_fed_again_only_if_the_server_lost_it(rig, caplog):
    caplog.set_level(logging.DEBUG)
    llama, _ = await gated(rig)
    await rig.ask(**chat())
    await rig.ask(**chat())
    assert llama.steps[4:] == [(256, 299)]
    llama.cache, llama.steps = [], []
    await rig.ask(**chat())
    assert [sent for _, sent in llama.steps] == [299, 64, 128, 192, 256]
    assert "aaaa" not in caplog.text


@on_loop
async def test_a_cache_that_others_keep_taking_ends_the_feeding_of_that_prompt_only(rig):
    llama, _ = await gated(rig)
    llama.after_step = lambda: len(llama.cache) == 128 and llama.cache.clear()
    assert (await rig.ask(**chat())).status == 200
    assert [sent for _, sent in llama.steps] == [64, 128, 192] * feeder.MAX_LOSSES
    assert WAIT_HEADER in (await rig.ask(**chat("b"))).headers


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--gate", "92"], "two temperatures such as 92/88"),
        (["--gate", "92/88"], "takes its temperatures from guards"),
        (["--gate", "80/90", "--guard", "http://127.0.0.1:1"], "LOW (90 °C) is above its HIGH"),
    ],
)
def test_bad_bands_are_refused(flags, message):
    result = run_cli("route", "--backend", "http://127.0.0.1:1", *flags)
    assert result.returncode
    assert message in result.stderr
