"""The real gateways, on loopback, each in front of two stand-in engines."""

import contextlib
import json
import os
import socket
import uuid
from collections import Counter
from pathlib import Path

import httpx

from tests.cluster.rig import DEPLOY, section
from tests.support.components import ROOT, TOOLS_DIR, missing, require_program
from tests.support.exporter import serving
from tests.support.models import model_dir
from tests.support.processes import eventually, free_port, running

# Each is a host, its engine's whole vocabulary, and one token of the test model.
NAMES = ("red", "blue")
LOOPBACK = "127.0.0.1"
STREAM_TOKENS = 3
ROUTING = {"preferred_taints": {"thermoledger/warm": -0.1, "thermoledger/hot": -1.0}}


def program(venv, name):
    path = TOOLS_DIR / "venvs" / venv / "bin" / name
    return path if path.exists() else missing(f"{venv} is not installed (make test-gateways)")


class Gateway(httpx.Client):
    """`workers` has each engine's URL by its name, and `fields` go into each request."""

    def __init__(self, port, folder, workers):
        super().__init__(base_url=f"http://{LOOPBACK}:{port}", timeout=60, trust_env=False)
        self.url, self.go_file, self.workers = str(self.base_url), folder / "go", workers
        self.fields = {}

    def body(self, **fields):
        # A new prompt each time, so that no cache holds it.
        messages = [{"role": role, "content": uuid.uuid4().hex * 2} for role in ("system", "user")]
        return {"model": "m", "messages": messages, "max_tokens": 1} | self.fields | fields

    def ask(self):
        answer = self.post("/v1/chat/completions", json=self.body()).raise_for_status()
        return answer.json()["choices"][0]["message"]["content"]

    def share(self, name, requests=40):
        """Any request that fails raises."""
        return Counter(self.ask() for _ in range(requests))[name] / requests

    def wait_for_both(self):
        eventually(lambda: 0 < self.share(NAMES[0], 10) < 1, 120, ignoring=httpx.HTTPError)

    def stream_from(self, name, stack):
        """Opens a stream on an engine. Returns a function that lets it end, and gives its text."""
        while True:
            body = self.body(stream=True, max_tokens=STREAM_TOKENS)
            reply = stack.enter_context(self.stream("POST", "/v1/chat/completions", json=body))
            words = _words(reply)
            if next(words) == name:
                return lambda: self.go_file.touch() or name + "".join(words)
            reply.close()

    def settings(self, kind, **keys):
        """Those by which `serve` acts on it."""
        keys = {"dry_run": False, "hold_s": 0.5, "interval_s": 0.2} | keys
        table = section("gateways.dynamo", **keys)
        if kind != "dynamo":
            table = section(f"[gateways.{kind}]", url=self.url, **keys)
        names = {f'"{url}"': [name] for name, url in self.workers.items()}
        return "[cooldown]\nramp_s = 0\n" + table + section(f"gateways.{kind}.workers", **names)

    def listed(self):
        """The workers of SMG or vllm-router, by URL."""
        return {each["url"]: each for each in self.get("/workers").json()["workers"]}


def _words(reply):
    for line in reply.raise_for_status().iter_lines():
        if line == "data: [DONE]":
            return
        choices = json.loads(line[5:])["choices"] if line.startswith("data:") else ()
        yield from filter(None, (choice["delta"].get("content") for choice in choices))
    raise AssertionError("the stream was cut")


def _chunked(stream):
    body = b""
    while size := int(stream.readline(), 16):
        body += stream.read(size + 2)[:-2]
    stream.readline()
    return body


def engine(name, go_file, key=None):
    def answer(request):
        if request.command == "GET":
            models = [{"id": "m", "object": "model", "owned_by": "sglang"}]
            return {"object": "list", "data": models, "served_model_name": "m", "dp_size": 2}
        if key and request.headers["Authorization"] != f"Bearer {key}":
            return 401, {}
        reply = {"id": "1", "created": 1, "model": "m", "object": "chat.completion"}
        said = {"role": "assistant", "content": name}
        if not json.loads(request.body or _chunked(request.rfile)).get("stream"):
            choices = [{"index": 0, "message": said, "finish_reason": "stop"}]
            return 200, reply | {"choices": choices}, {"Content-Type": "application/json"}
        request.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Type: text/event-stream\r\n\r\n")
        for number in range(1, STREAM_TOKENS + 1):
            end = "stop" if number == STREAM_TOKENS else None
            chunk = reply | {"choices": [{"index": 0, "delta": said, "finish_reason": end}]}
            request.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
            eventually(go_file.exists, 280)
        request.wfile.write(b"data: [DONE]\n\n")
        return None

    return serving(answer)


@contextlib.contextmanager
def engines(folder, key=None):
    with contextlib.ExitStack() as stack:
        urls = {name: stack.enter_context(engine(name, folder / "go", key)) for name in NAMES}
        stack.callback((folder / "go").touch)
        yield urls


@contextlib.contextmanager
def rust_router(kind, folder, *flags, key=None):
    launch = (program("smg", "smg"), "launch") if kind == "smg" else ()
    launch, port = launch or (require_program("vllm-router"),), free_port()
    flags += ("--host", LOOPBACK, "--port", port, "--policy", "round_robin", "--disable-retries")
    flags += ("--prometheus-host", LOOPBACK, "--prometheus-port", free_port())
    flags += ("--log-level", "error", "--worker-startup-check-interval", 1)
    with (
        engines(folder, key) as urls,
        running(*launch, *flags, "--worker-urls", *urls.values()),
        Gateway(port, folder, urls) as gateway,
    ):
        if key:
            gateway.headers["Authorization"] = f"Bearer {key}"
        gateway.wait_for_both()
        yield gateway


def _low_ports():
    """Dynamo keeps its system port in 15 bits, and the system hands out higher ones."""
    for port in range(21200, 21300):
        with contextlib.suppress(OSError):
            socket.create_server((LOOPBACK, port)).close()
            yield port


def _dynamo_env(folder):
    hosts = ("SYSTEM", "TCP_RPC", "TCP_RESPONSE_STREAM", "EVENT_PLANE")
    env = os.environ | {f"DYN_{name}_HOST": LOOPBACK for name in hosts}
    env |= {"DYN_FILE_KV": str(folder / "discovery"), "DYN_LOG": "error", "HF_HUB_OFFLINE": "1"}
    return env | {"XDG_CACHE_HOME": str(folder), "HOME": str(folder)}


@contextlib.contextmanager
def dynamo_workers(folder, discovery="file", env=None):
    worker = (program("dynamo", "python"), Path(__file__).with_name("dynamo_worker.py"))
    ports = dict(zip(NAMES, _low_ports(), strict=False))
    with contextlib.ExitStack() as stack:
        for name, port in ports.items():
            own = {"DYN_SYSTEM_PORT": str(port), "POD_NAME": name, "POD_UID": str(uuid.uuid4())}
            words = (model_dir(), name, folder / "go", discovery)
            stack.enter_context(
                running(*worker, *words, env=_dynamo_env(folder) | own | (env or {}))
            )
        stack.callback((folder / "go").touch)
        yield {name: f"http://{LOOPBACK}:{port}" for name, port in ports.items()}


@contextlib.contextmanager
def dynamo(folder):
    frontend, port = (program("dynamo", "python"), "-m", "dynamo.frontend"), free_port()
    flags = ("--discovery-backend=file", "--request-plane=tcp", "--event-plane=zmq")
    flags += ("--router-mode=kv", "--no-router-kv-events", f"--http-host={LOOPBACK}")
    with (
        dynamo_workers(folder) as urls,
        running(*frontend, *flags, f"--http-port={port}", env=_dynamo_env(folder)),
        Gateway(port, folder, urls) as gateway,
    ):
        gateway.wait_for_both()
        yield gateway


def litellm_env():
    """It fetches nothing and reports nothing, and finds thermoledger as it would a mount."""
    bundled = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS")
    env = os.environ | {f"LITELLM_LOCAL_{name}": "True" for name in (*bundled, "POLICY_TEMPLATES")}
    return env | {"LITELLM_TELEMETRY_DISABLED": "true", "PYTHONPATH": str(ROOT / "src")}


@contextlib.contextmanager
def litellm(folder, ledger_port):
    """The proxy, with the shipped files and only their addresses changed."""
    proxy, port = program("litellm", "litellm"), free_port()
    env = litellm_env() | {"LITELLM_MASTER_KEY": f"sk-{uuid.uuid4().hex}"}
    with engines(folder) as urls:
        own = {":9470": f":{ledger_port}", "node-1": NAMES[0], "node-2": NAMES[1]}
        own |= {f"http://127.0.0.1:800{n}": url for n, url in enumerate(urls.values(), 1)}
        for shipped in (DEPLOY / "litellm").glob("*.*"):
            text = shipped.read_text().replace("my-model", "m")
            for old, new in own.items():
                text = text.replace(old, new)
            (folder / shipped.name).write_text(text)
        flags = ("--config", folder / "config.yaml", "--host", LOOPBACK, "--port", port)
        with running(proxy, *flags, env=env, cwd=folder), Gateway(port, folder, urls) as gateway:
            gateway.headers["Authorization"] = f"Bearer {env['LITELLM_MASTER_KEY']}"
            gateway.wait_for_both()
            yield gateway
