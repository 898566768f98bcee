"""`route --gate` with a real llama-server and a real guard. Only the exporter is scripted."""

import contextlib
import json
import re
import signal
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import httpx
import pytest

from tests.router.command import llama_server, routing
from tests.router.rig import CHAT
from tests.router.tiny_models import write_model
from tests.support.exporter import dcgm_text, gpu_uuid, serving
from tests.support.processes import THERMOLEDGER, eventually, free_port, running

CHUNK_TOKENS = 32
SMALL_BATCHES = ("-c", 2048, "-ub", CHUNK_TOKENS)
WAIT_HEADER = "X-Thermoledger-Heat-Wait-S"


@pytest.fixture(scope="module")
def guard(tmp_path_factory):
    sensors, address = [{"GPU_TEMP": 60}], f"127.0.0.1:{free_port()}"

    def heat(temperature_c):
        sensors[0]["GPU_TEMP"] = temperature_c
        status = f"http://{address}/api/v1/guard"
        eventually(
            lambda: httpx.get(status).json().get("hottest_c") == temperature_c,
            ignoring=httpx.TransportError,
        )

    with serving(lambda _: dcgm_text(sensors)) as exporter:
        command = [*THERMOLEDGER, "guard", "--source", f"scrape:{exporter}/metrics"]
        command += ["--interval", 0.2, "--listen", address]
        with running(*command, "--state-dir", tmp_path_factory.mktemp("guard")):
            heat(60)
            yield SimpleNamespace(url=f"http://{address}", heat=heat)


@contextlib.contextmanager
def gated(engine, guard, folder):
    gate = f"gate = {{high_c = 92, low_c = 88, chunk_tokens = {CHUNK_TOKENS}}}"
    (folder / "route.toml").write_text(f"[route]\npoll_s = 0.05\n{gate}\n")
    flags = ["--backend", f"{engine.url}={gpu_uuid('node-1', 0)}", "--guard", guard.url]
    with routing(*flags, "--config", folder / "route.toml") as router:
        yield router


@pytest.fixture(scope="module")
def site(guard, tmp_path_factory):
    folder = tmp_path_factory.mktemp("route")
    with llama_server(*SMALL_BATCHES) as engine, gated(engine, guard, folder) as router:
        yield SimpleNamespace(engine=engine, router=router)


def question(topic, sentences=8, **options):
    text = " ".join(f"Fact {number} about {topic} is worth knowing." for number in range(sentences))
    messages = [{"role": "system", "content": topic}, {"role": "user", "content": text}]
    return {"messages": messages, "temperature": 0, "max_tokens": 6, "logprobs": True} | options


def tokens_of(reply):
    """Each token with its log-probability, which shows a difference long before the text does."""
    events = re.findall(r"^data: (\{.*)", reply.raise_for_status().text, re.MULTILINE)
    choices = [json.loads(event)["choices"][0] for event in events or [reply.text]]
    chosen = [each for choice in choices for each in choice.get("logprobs", {}).get("content", ())]
    assert chosen
    return [(each["id"], each["logprob"]) for each in chosen]


def directly(engine, body):
    return tokens_of(
        httpx.post(engine.url + CHAT, json=body | {"cache_prompt": False}, timeout=200)
    )


def prefilled(engine):
    page = httpx.get(engine.url + "/metrics", timeout=200).text
    return float(re.search(r"^llamacpp:prompt_tokens_total (\S+)", page, re.MULTILINE)[1])


def test_a_long_prompt_holds_at_95_degrees_and_gives_the_same_tokens(site, guard):
    engine, body = site.engine, question("lighthouses", sentences=14, stream=True)
    start = prefilled(engine)
    with ThreadPoolExecutor(1) as pool:
        asked = pool.submit(site.router.post, CHAT, json=body)
        eventually(lambda: prefilled(engine) > start)
        engine.send_signal(signal.SIGSTOP)  # A fast machine would finish before the heat is seen.
        guard.heat(95)
        eventually(lambda: site.router.metrics()["headroom_celsius", engine.url] < 5)
        engine.send_signal(signal.SIGCONT)
        eventually(lambda: site.router.metrics()["holding", engine.url])
        held = prefilled(engine)
        guard.heat(90)
        assert httpx.get(engine.url + "/health").is_success
        assert site.router.get("/healthz").json()["backends_up"] == 1
        assert prefilled(engine) == held
        assert not asked.done()
        guard.heat(88)
        reply = asked.result()
    fed, tokens = prefilled(engine), tokens_of(reply)
    assert start < held < fed
    assert float(reply.headers[WAIT_HEADER]) > 0
    assert tokens == directly(engine, body)
    assert fed - start == prefilled(engine) - fed, "no token is computed twice"


def test_the_next_turn_of_a_conversation_keeps_its_cache(site):
    body = question("glaciers")
    first = site.router.post(CHAT, json=body)
    assert first.headers[WAIT_HEADER] == "0.00"
    body["messages"] += [first.json()["choices"][0]["message"], {"role": "user", "content": "And?"}]
    before = prefilled(site.engine)
    site.router.post(CHAT, json=body).raise_for_status()
    assert prefilled(site.engine) - before < CHUNK_TOKENS


@pytest.mark.parametrize("architecture", ["mamba", "gemma2"])
def test_a_memory_that_cannot_be_rewound_is_only_extended(guard, tmp_path, architecture):
    model, body = write_model(tmp_path / "model.gguf", architecture), question("tides", 60)
    body["grammar"] = "root ::= [a-z]+"  # Random bytes would not pass as a chat's reply.
    with (
        llama_server(*SMALL_BATCHES, model=model) as engine,
        gated(engine, guard, tmp_path) as router,
    ):
        reply = router.post(CHAT, json=body)
        assert reply.json()["timings"]["prompt_n"] <= CHUNK_TOKENS
        assert prefilled(engine) == reply.json()["usage"]["prompt_tokens"]
        assert [each for each, _ in tokens_of(reply)] == [
            each for each, _ in directly(engine, body)
        ]


def test_a_server_with_caching_off_is_found_out_and_left_alone(guard, tmp_path):
    model = write_model(tmp_path / "model.gguf", "gemma2")
    body = {"prompt": list(range(500, 700)), "max_tokens": 1, "grammar": "root ::= [a-z]+"}
    with (
        llama_server(*SMALL_BATCHES, "--no-cache-prompt", model=model) as engine,
        gated(engine, guard, tmp_path) as router,
    ):
        router.post("/v1/completions", json=body).raise_for_status()
        before = prefilled(engine)
        assert WAIT_HEADER not in router.post("/v1/completions", json=body).headers
        assert prefilled(engine) - before == 200
