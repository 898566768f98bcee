"""The official clients, two real llama-server processes and a real ledger."""

import contextlib
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import anthropic
import httpx
import openai
import pytest

from tests.router.command import llama_server, routing
from tests.router.rig import CHAT
from tests.support.exporter import dcgm_text, gpu_uuid, serving
from tests.support.processes import eventually
from tests.support.server import serving_ledger

GPUS = [gpu_uuid("node-1", index) for index in range(2)]
QUESTION = {"model": "smol", "messages": [{"role": "user", "content": "Tell me a long story."}]}
# A cached prompt is evaluated in other batches, which can change the last bits of a logit.
REPEATABLE = {"extra_body": {"temperature": 0, "cache_prompt": False}}


@pytest.fixture(scope="module")
def engines():
    with llama_server() as first, llama_server() as second:
        yield first, second


def backend_flags(engines):
    return [f"--backend={engine.url}={gpu}" for engine, gpu in zip(engines, GPUS, strict=True)]


def openai_tokens(url):
    with openai.OpenAI(base_url=url + "/v1", api_key="none", max_retries=0) as client:
        stream = client.chat.completions.create(
            **QUESTION, **REPEATABLE, max_tokens=16, stream=True
        )
        tokens = [chunk.choices[0].delta.content for chunk in stream]
    return list(filter(None, tokens)), stream.response.headers.get("X-Thermoledger-Backend")


def anthropic_tokens(url):
    with (
        anthropic.Anthropic(base_url=url, api_key="none", max_retries=0) as client,
        client.messages.stream(**QUESTION, **REPEATABLE, max_tokens=16) as stream,
    ):
        return list(stream.text_stream), stream.response.headers.get("X-Thermoledger-Backend")


def served_by(router, count, stream=True):
    body = QUESTION | {"max_tokens": 1, "stream": stream}
    replies = [router.post(CHAT, json=body).raise_for_status() for _ in range(count)]
    return Counter(reply.headers["X-Thermoledger-Backend"] for reply in replies)


@pytest.mark.parametrize("tokens_from", [openai_tokens, anthropic_tokens])
def test_official_clients_get_the_tokens_that_they_get_directly(engines, tokens_from):
    direct = {engine.url: tokens_from(engine.url)[0] for engine in engines}
    assert all(len(tokens) >= 8 for tokens in direct.values())
    with routing(*backend_flags(engines)) as router:
        routed = [tokens_from(router.url) for _ in range(2)]
        assert {backend: tokens for tokens, backend in routed} == direct
        # A client stops at the last event, which comes before the end of the reply is counted.
        counter = "tokens_total", engines[0].url, "smol", "streamed"
        eventually(lambda: router.metrics().get(counter, 0) >= 8)


def test_a_disconnect_stops_the_generation(engines):
    def generating():
        return any(slot["is_processing"] for slot in httpx.get(f"{engines[0].url}/slots").json())

    with routing("--backend", engines[0].url) as router:
        body = QUESTION | {"stream": True, "max_tokens": 950, "ignore_eos": True}
        with router.stream("POST", CHAT, json=body) as reply:
            next(lines := reply.iter_lines())
            assert generating()
            lines.close()
        eventually(lambda: not generating())
    slots = httpx.get(f"{engines[0].url}/slots").json()
    assert max(each["n_decoded"] for slot in slots for each in slot.get("next_token", ())) < 900


def test_heat_moves_traffic_and_killing_the_ledger_or_a_backend_loses_nothing(engines, tmp_path):
    sensors = [{"GPU_TEMP": 55}, {"GPU_TEMP": 55}]
    with contextlib.ExitStack() as stack:
        hot, cool = engines[0], stack.enter_context(llama_server())
        exporter = stack.enter_context(serving(lambda _: dcgm_text(sensors)))
        source = ("--source", f"scrape:{exporter}/metrics", "--interval", 0.2)
        ledger = stack.enter_context(serving_ledger(tmp_path, *source))
        flags = (*backend_flags([hot, cool]), "--ledger", ledger.base_url)
        router = stack.enter_context(routing(*flags))

        def headroom_k(engine):
            return router.metrics().get(("headroom_celsius", engine.url))

        eventually(lambda: headroom_k(hot) and headroom_k(cool))
        assert served_by(router, 4) == {hot.url: 2, cool.url: 2}
        sensors[0]["GPU_TEMP"] = 86
        eventually(lambda: headroom_k(hot) < 10)
        assert served_by(router, 6) == {cool.url: 6}
        ledger.process.kill()
        assert served_by(router, 4, stream=False).total() == 4
        cool.kill()
        cool.wait()
        with ThreadPoolExecutor(4) as pool:
            shares = list(pool.map(lambda _: served_by(router, 2), range(4)))
        assert shares == [{hot.url: 2}] * 4
