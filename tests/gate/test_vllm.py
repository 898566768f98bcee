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
from types import SimpleNamespace

import pytest

from tests.gate.fake_guard import fake_guard
from tests.gate.rig import write_zone
from tests.support.components import ROOT, require_module
from tests.support.fake_nvml import FakeNvml
from tests.support.models import model_dir
from tests.support.processes import eventually, free_port, running
from thermoledger.gate import HeatConfigError
from thermoledger.gate.vllm import HeatScheduler

pytestmark = [pytest.mark.vllm, pytest.mark.timeout(900)]

STAND_IN = Path(__file__).with_name("vllm_stand_in")
CHUNK_TOKENS = 32
LONG_TOKENS = 3200


class Server:
    def __init__(self, folder, guard):
        self.port = free_port()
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

    def metric(self, name):
        with contextlib.closing(self.call("GET", "/metrics")) as connection:
            text = connection.getresponse().read().decode()
        return float(re.search(rf"^vllm:{name}{{.*}} (\S+)", text, re.MULTILINE)[1])


def text_of(connection):
    with contextlib.closing(connection):
        return json.load(connection.getresponse())["choices"][0]["text"]


@pytest.fixture(
    scope="module",
    params=[("--async-scheduling", "pace"), ("--no-async-scheduling", "band")],
    ids=["async-pace", "sync-band"],
)
def started(request, tmp_path_factory):
    require_module("vllm")
    scheduling, mode = request.param
    folder = tmp_path_factory.mktemp("vllm")
    (folder / "steps").touch()
    with fake_guard() as guard, (folder / "log").open("w") as log:
        server = Server(folder, guard)
        server.mode = mode
        server.heat(80)
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join([str(STAND_IN), os.environ.get("PYTHONPATH", "")]),
            "STAND_IN_STEPS": str(folder / "steps"),
            "VLLM_NO_USAGE_STATS": "1",
            "VLLM_HOST_IP": "127.0.0.1",
            "THERMOLEDGER_HEAT_HIGH": "92",
            "THERMOLEDGER_HEAT_LOW": "88",
            "THERMOLEDGER_HEAT_MODE": mode,
            "THERMOLEDGER_HEAT_ROOT": str(folder),
            "THERMOLEDGER_HEAT_SENSORS": f"zones,guard:{guard.url}",
        }
        command = [
            *(Path(sys.executable).with_name("vllm"), "serve", model_dir()),
            *("--served-model-name", "m", "--host", "127.0.0.1", "--port", server.port),
            *("--max-model-len", 8192, "--enforce-eager", "--no-enable-prefix-caching"),
            *("--max-num-batched-tokens", CHUNK_TOKENS, "--max-num-seqs", 8, scheduling),
            *("--scheduler-cls", "thermoledger.gate.vllm.HeatScheduler"),
            *("--distributed-executor-backend", "stand_in_executor.StandInExecutor"),
        ]
        with running(*command, env=environment, stdout=log, stderr=subprocess.STDOUT) as process:

            def ready():
                assert process.poll() is None, server.log[-6000:]
                return server.call("GET", "/health").getresponse().status == 200

            eventually(ready, timeout_s=800)
            yield server
    assert "heat gate failed" not in server.log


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


def test_another_request_keeps_decoding_while_old_and_new_prompts_hold(server):
    decoding, decoding_connection = server.submit(8, max_tokens=8000)
    eventually(lambda: server.tokens_run(decoding) > 8)
    held, held_connection = held_midway(server)
    newcomer, newcomer_connection = server.submit(100)
    eventually(lambda: server.metric("num_requests_waiting") == 1)
    held_at, decoded = server.tokens_run(held), server.tokens_run(decoding)
    eventually(lambda: server.tokens_run(decoding) > decoded + 50)
    assert (server.tokens_run(held), server.tokens_run(newcomer)) == (held_at, 0)
    decoding_connection.close()
    server.heat(80)
    assert text_of(held_connection) and text_of(newcomer_connection)


def test_a_held_request_is_aborted_while_it_is_still_hot(server):
    cancels = server.log.count("heat gate cancelled")
    name, connection = held_midway(server)
    held_at = server.tokens_run(name)
    connection.close()
    assert server.heat_wait_s(name) > 0
    eventually(lambda: server.metric("num_requests_running") == 0)
    eventually(lambda: server.metric("kv_cache_usage_perc") == 0)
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


@pytest.fixture
def config(monkeypatch, tmp_path):
    """vLLM's real scheduler classes, with their set-up cut short."""
    require_module("vllm")
    from vllm.v1.core.sched.scheduler import Scheduler

    def set_up(self, vllm_config):
        vars(self).update(running=[], prefill_capacity_bound=False, _pause_state=None)

    monkeypatch.setattr(Scheduler, "__init__", set_up)
    write_zone(tmp_path, 80)
    for suffix, value in {"HIGH": "92", "LOW": "88", "ROOT": str(tmp_path)}.items():
        monkeypatch.setenv(f"THERMOLEDGER_HEAT_{suffix}", value)
    parallel = {"distributed_executor_backend": "mp", "world_size": 2, "pipeline_parallel_size": 1}
    return SimpleNamespace(
        scheduler_config=SimpleNamespace(async_scheduling=False),
        parallel_config=SimpleNamespace(**parallel),
    )


def test_a_release_with_another_interface_is_refused_by_name(config, monkeypatch):
    monkeypatch.setattr("vllm.__version__", "0.20.1")
    monkeypatch.setattr("vllm.v1.core.sched.scheduler.Scheduler.schedule", lambda self: None)
    with pytest.raises(HeatConfigError, match=r"vLLM 0\.20\.1.*throttle_prefills.*Use vLLM 0\.35"):
        HeatScheduler(vllm_config=config)


def test_a_release_with_no_pause_state_is_refused(config, monkeypatch):
    monkeypatch.delattr("vllm.v1.core.sched.interface.PauseState")
    with pytest.raises(HeatConfigError, match="PauseState"):
        HeatScheduler(vllm_config=config)


def test_an_untested_release_with_the_same_interface_starts_with_a_warning(
    config, monkeypatch, caplog
):
    monkeypatch.setattr("vllm.__version__", "0.36.0")
    HeatScheduler(vllm_config=config)
    assert "heat gate untested: vLLM 0.36.0" in caplog.text


def test_tune_sweeps_it(server, tmp_path):
    """The command runs from the project's own environment, over the fake driver."""
    nvml = FakeNvml(tmp_path)
    command = [ROOT / ".venv/bin/thermoledger", "tune", "--url", f"http://127.0.0.1:{server.port}"]
    command += ["--source=nvml", "--state-dir", tmp_path, "--minutes=0.2", "--steps=1500"]
    command += ["--prompt-tokens=200", "--output-tokens=16", "--json"]
    done = subprocess.run(command, env=nvml.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    points = json.loads(done.stdout)["points"]
    assert [point["clock_mhz"] for point in points] == [1980, 1500]
    assert all(point["prefill_tokens_per_s"] > point["tokens_per_s"] > 0 for point in points)
    assert nvml.calls()[-1][0] == "ResetGpuLockedClocks"


def test_a_scheduler_on_every_rank_is_refused(config):
    config.parallel_config.distributed_executor_backend = "external_launcher"
    with pytest.raises(HeatConfigError, match="external_launcher"):
        HeatScheduler(vllm_config=config)


def test_with_no_bands_vllm_gets_its_own_scheduler(config, monkeypatch):
    from vllm.v1.core.sched.scheduler import Scheduler

    monkeypatch.delenv("THERMOLEDGER_HEAT_HIGH")
    monkeypatch.delenv("THERMOLEDGER_HEAT_LOW")
    assert type(HeatScheduler(vllm_config=config)) is Scheduler
