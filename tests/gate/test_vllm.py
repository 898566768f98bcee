"""The real `vllm serve`: API server, engine core and scheduler. Only the GPU is a stand-in."""

import contextlib
import http.client
import itertools
import json
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.gate.fake_guard import fake_guard
from tests.gate.rig import write_zone
from tests.support.components import ROOT, missing
from tests.support.fake_nvml import FakeNvml
from tests.support.models import model_dir
from tests.support.processes import THERMOLEDGER, eventually, free_port, running
from tests.support.server import serving_ledger

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(900)]

VENVS = [Path(each) for each in os.environ.get("VLLM_VENVS", "no-vllm").split(":")]
CHUNK_TOKENS = 32
LONG_TOKENS = 3200


class Server:
    def __init__(self, folder, guard, mode):
        self.port, self.ledger_port = free_port(), free_port()
        self.mode = mode
        self.folder = folder
        self.guard = guard
        self.names = (f"r{number}x" for number in itertools.count())

    def heat(self, temperature_c):
        write_zone(self.folder, temperature_c)

    def call(self, method, path, body=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        connection.request(method, path, body, {"Content-Type": "application/json"})
        return connection

    def submit(self, prompt_tokens, max_tokens=4):
        name = next(self.names)
        body = {"model": "m", "request_id": name, "prompt": [500] * prompt_tokens}
        body |= {"max_tokens": max_tokens, "temperature": 0, "ignore_eos": True}
        return name, self.call("POST", "/v1/completions", json.dumps(body))

    def steps(self, name):
        lines = (self.folder / "steps").read_text().split("\n")[:-1]
        return [
            step | {"tokens": tokens}
            for step in map(json.loads, lines)
            for request_id, tokens in step["tokens"].items()
            if name in request_id
        ]

    @property
    def empty_steps(self):
        return (self.folder / "steps.empty").stat().st_size

    def tokens_run(self, name):
        return sum(step["tokens"] for step in self.steps(name))

    def settled_tokens(self, name):
        """The tokens run, once they have stood still for a second."""

        def still():
            before = self.tokens_run(name)
            time.sleep(1)
            return [before] if self.tokens_run(name) == before else None

        return eventually(still)[0]

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def heat_wait_s(self, name):
        pattern = rf"heat gate request: '\S*{name}\S*' heat_wait_s=([\d.]+)"
        return float(eventually(lambda: re.search(pattern, self.log))[1])

    def page(self):
        with contextlib.closing(self.call("GET", "/metrics")) as connection:
            return connection.getresponse().read().decode()

    def metric(self, name):
        (value,) = re.findall(rf"^{name}(?:{{.*}})? (\S+)", self.page(), re.MULTILINE)
        return float(value)


def text_of(connection):
    with contextlib.closing(connection):
        return json.load(connection.getresponse())["choices"][0]["text"]


@pytest.fixture(scope="module")
def mount(tmp_path_factory):
    """The folder that the manual has people mount into a container."""
    folder = tmp_path_factory.mktemp("mount")
    command = [sys.executable, "-m", "pip", "install", "--no-deps", "--target", folder, ROOT]
    subprocess.run(command, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module", params=VENVS, ids=lambda venv: venv.name)
def venv(request):
    if not (request.param / "bin/vllm").exists():
        missing("vLLM is not installed; `make test-vllm` installs it")
    return request.param


@contextlib.contextmanager
def serving(venv, mount, server, *words):
    (server.folder / "steps").touch()
    server.heat(80)
    own = ("THERMOLEDGER_", "TF_HEAT_", "CUDA_VISIBLE_DEVICES")
    environment = {name: text for name, text in os.environ.items() if not name.startswith(own)} | {
        "PYTHONPATH": str(mount),
        "STAND_IN_STEPS": str(server.folder / "steps"),
        "VLLM_NO_USAGE_STATS": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "NVIDIA_VISIBLE_DEVICES": FakeNvml.uuid(1),
        "THERMOLEDGER_HEAT_HIGH": "92",
        "THERMOLEDGER_HEAT_LOW": "88",
        "THERMOLEDGER_HEAT_MODE": server.mode,
        "THERMOLEDGER_HEAT_ROOT": str(server.folder),
        "THERMOLEDGER_HEAT_SENSORS": f"zones,guard:{server.guard.url}",
        "THERMOLEDGER_HEAT_LEDGER": f"http://127.0.0.1:{server.ledger_port}",
    }
    command = [
        *(venv / "bin/vllm", "serve", model_dir(), *words),
        *("--served-model-name", "m", "--host", "127.0.0.1", "--port", server.port),
        *("--max-model-len", 8192, "--enforce-eager", "--no-enable-prefix-caching"),
        *("--max-num-batched-tokens", CHUNK_TOKENS, "--max-num-seqs", 8),
        *("--scheduler-cls", "thermoledger.gate.vllm.HeatScheduler"),
    ]
    with (
        (server.folder / "log").open("w") as log,
        running(*command, env=environment, cwd=server.folder, stdout=log, stderr=log) as process,
    ):
        yield process


@pytest.fixture(
    scope="module",
    params=[("--async-scheduling", "pace", 1), ("--no-async-scheduling", "band", 2)],
    ids=["async-pace", "sync-band-two-api-servers"],
)
def started(request, venv, mount, tmp_path_factory):
    scheduling, mode, api_servers = request.param
    with fake_guard() as guard:
        server = Server(tmp_path_factory.mktemp("vllm"), guard, mode)
        server.decodes_go_on = venv.name >= "vllm-0.24"
        with serving(venv, mount, server, scheduling, "--api-server-count", api_servers) as process:

            def ready():
                is_alive = process.poll() is None and "EngineDeadError" not in server.log
                assert is_alive, server.log[-6000:]
                return server.log.count("Application startup complete") == api_servers

            eventually(ready, timeout_s=800)
            eventually(lambda: server.metric("thermoledger_gate_live") == 1)
            yield server
    assert "heat gate failed" not in server.log and "ran a held prompt" not in server.log


@pytest.fixture
def server(started):
    started.heat(80)
    started.guard.status["hottest_c"] = 60
    text_of(started.submit(8)[1])
    return started


def held_midway(server):
    name, connection = server.submit(LONG_TOKENS)
    eventually(lambda: server.tokens_run(name))
    server.heat(95)
    assert server.settled_tokens(name) < LONG_TOKENS
    return name, connection


def test_a_lone_long_prompt_holds_until_low_and_ends_with_the_same_text(server):
    cool_text = text_of(server.submit(LONG_TOKENS)[1])
    name, connection = held_midway(server)
    held_at = server.tokens_run(name)
    lines_logged = server.log.count("\n")
    server.heat(90)
    time.sleep(3)
    assert server.tokens_run(name) == held_at
    assert server.log.count("\n") - lines_logged < 5
    server.heat(80)
    assert text_of(connection) == cool_text != ""
    assert server.heat_wait_s(name) >= 3


def test_old_and_new_prompts_hold_and_decodes_do_as_the_log_says(server):
    decoding, decoding_connection = server.submit(8, max_tokens=8000)
    eventually(lambda: server.tokens_run(decoding) > 8)
    held, held_connection = held_midway(server)
    newcomer, newcomer_connection = server.submit(100)
    eventually(lambda: server.metric("vllm:num_requests_waiting") == 1)
    held_at, decoded = server.tokens_run(held), server.tokens_run(decoding)
    if server.decodes_go_on:
        assert "and decodes go on" in server.log
        eventually(lambda: server.tokens_run(decoding) > decoded + 50)
    else:
        assert "and decodes wait with them" in server.log
        assert server.settled_tokens(decoding) == decoded
    assert (server.tokens_run(held), server.tokens_run(newcomer)) == (held_at, 0)
    server.heat(80)
    assert text_of(held_connection) and text_of(newcomer_connection)
    assert server.tokens_run(decoding) > decoded
    decoding_connection.close()


def test_a_held_request_is_aborted_while_it_is_still_hot(server):
    cancels = server.log.count("heat gate cancelled")
    name, connection = held_midway(server)
    held_at = server.tokens_run(name)
    connection.close()
    assert server.heat_wait_s(name) > 0
    eventually(lambda: server.metric("vllm:num_requests_running") == 0)
    eventually(lambda: server.metric("vllm:kv_cache_usage_perc") == 0)
    assert server.log.count("heat gate cancelled") == cancels + 1
    server.heat(80)
    assert text_of(server.submit(100)[1])
    assert server.tokens_run(name) == held_at


def test_a_hot_sibling_host_holds_prefill_here(server):
    server.guard.status["hottest_c"] = 95
    time.sleep(1)
    name, connection = server.submit(LONG_TOKENS)
    assert server.settled_tokens(name) < LONG_TOKENS
    server.guard.status["hottest_c"] = 60
    assert text_of(connection)
    assert server.heat_wait_s(name) > 0


def test_just_under_high_only_pacing_leaves_the_device_idle(server):
    server.heat(91.9)
    name, connection = server.submit(LONG_TOKENS)
    text_of(connection)
    if server.mode == "band":
        assert not re.search(rf"heat gate request: '\S*{name}", server.log)
        return
    steps = server.steps(name)
    idle_s = sum(after["began_s"] - step["ended_s"] for step, after in itertools.pairwise(steps))
    assert 0 < server.heat_wait_s(name) <= idle_s + 0.1
    eventually(lambda: "heat gate paced" in server.log)


def test_every_api_server_shows_the_gate_and_its_waits(server):
    eventually(lambda: server.metric("thermoledger_gate_holding") == 0)
    waits = server.metric("thermoledger_gate_waits_total")
    before_s = server.metric("thermoledger_gate_wait_seconds_total")
    name, connection = held_midway(server)
    eventually(lambda: server.metric("thermoledger_gate_wait_seconds_total") > before_s + 1)
    # Each new connection may reach another API server.
    assert {server.metric("thermoledger_gate_holding") for _ in range(40)} == {1}
    assert server.metric("thermoledger_gate_waits_total") > waits
    server.heat(80)
    text_of(connection)
    total_s = pytest.approx(before_s + server.heat_wait_s(name), abs=0.1)
    eventually(lambda: server.metric("thermoledger_gate_wait_seconds_total") == total_s)
    eventually(lambda: server.metric("thermoledger_gate_holding") == 0)


def test_the_cost_gauge_follows_the_engines_gpu_and_outlives_the_ledger(server, tmp_path):
    def shown():
        return server.metric("thermoledger_heat_cost"), server.metric("thermoledger_heat_cost_gpus")

    assert server.page().count("# TYPE thermoledger_heat_cost gauge\n") == 1
    assert shown() == (0, 0)
    nvml = FakeNvml(tmp_path, count=2)
    nvml.set(0, die_c=95)
    words = ("--source", "nvml", "--interval", 0.5)
    with serving_ledger(tmp_path, *words, port=server.ledger_port, env=nvml.env):
        eventually(lambda: shown() == (0, 1))
        nvml.set(1, die_c=95)
        eventually(lambda: shown() == (1, 1))
    eventually(lambda: shown() == (0, 0))


def test_a_held_engine_sleeps_between_empty_steps(server):
    _, connection = held_midway(server)
    began_s, before = time.monotonic(), server.empty_steps
    eventually(lambda: server.empty_steps > before + 40)
    assert (server.empty_steps - before) / (time.monotonic() - began_s) < 30
    server.heat(80)
    text_of(connection)


def test_a_guard_that_refuses_the_token_stops_the_start(venv, mount, tmp_path):
    with fake_guard() as guard:
        guard.token = "another"
        server = Server(tmp_path, guard, "band")
        with serving(venv, mount, server) as process:
            assert process.wait(800) != 0
    assert "it needs a token" in server.log


def test_tune_sweeps_it(server, tmp_path):
    nvml = FakeNvml(tmp_path)
    command = [*THERMOLEDGER, "tune", "--url", f"http://127.0.0.1:{server.port}"]
    command += ["--source=nvml", "--state-dir", tmp_path, "--minutes=0.2", "--steps=1500"]
    command += ["--prompt-tokens=200", "--output-tokens=16", "--json"]
    done = subprocess.run(command, env=nvml.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    points = json.loads(done.stdout)["points"]
    assert [point["clock_mhz"] for point in points] == [1980, 1500]
    assert all(point["prefill_tokens_per_s"] > point["tokens_per_s"] > 0 for point in points)
    assert nvml.calls()[-1][0] == "ResetGpuLockedClocks"
