"""The real SGLang server and scheduler, on one rank and on two. Only the model is a stand-in."""

import contextlib
import http.client
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.gate.rig import write_zone
from tests.router.command import routing
from tests.support.components import ROOT, TOOLS_DIR, missing
from tests.support.processes import eventually, free_port

pytestmark = [pytest.mark.sglang, pytest.mark.timeout(900)]

STAND_IN = Path(__file__).with_name("sglang_stand_in")
SGLANG = TOOLS_DIR / "venvs/sglang/bin/sglang"
CHUNK_TOKENS = 32
LONG_TOKENS = 3200
BANDS = {"THERMOLEDGER_HEAT_HIGH": "92", "THERMOLEDGER_HEAT_LOW": "88"}
SETUPS = {
    "one-rank-band": (["--disable-overlap-schedule", "--disable-radix-cache"], [BANDS]),
    "two-ranks-overlap-pace": (["--tp-size", 2], [BANDS | {"THERMOLEDGER_HEAT_MODE": "pace"}] * 2),
}


class Server:
    def __init__(self, folder, environments):
        self.port = free_port()
        self.folder = folder
        self.ranks = [folder / f"rank{rank}" for rank in range(len(environments))]
        self.numbers = itertools.count(1)
        for rank, environment in zip(self.ranks, environments, strict=True):
            write_zone(rank, 80)
            (rank / "environment").write_text(json.dumps(environment))
            (rank / "steps").touch()

    def heat(self, temperature_c):
        """Only the last rank's host, so the first must learn of it."""
        write_zone(self.ranks[-1], temperature_c)

    def call(self, path, body=None):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        method, text = ("POST", json.dumps(body)) if body else ("GET", None)
        connection.request(method, path, text, {"Content-Type": "application/json"})
        return connection

    def answer(self, path, body=None):
        with contextlib.closing(self.call(path, body)) as connection:
            reply = connection.getresponse()
            return reply.status, reply.read().decode()

    def submit(self, prompt_tokens, max_tokens=4):
        number = next(self.numbers)  # Also its tokens, so that no prefix is cached.
        sampling = {"max_new_tokens": max_tokens, "temperature": 0, "ignore_eos": True}
        body = {"rid": f"r{number}", "input_ids": [number] * prompt_tokens}
        return f"r{number}", self.call("/generate", body | {"sampling_params": sampling})

    def steps(self, rank=0):
        return list(map(json.loads, (self.ranks[rank] / "steps").read_text().split("\n")[:-1]))

    def tokens_run(self, name):
        return sum(step.get(name, 0) for step in self.steps())

    def hold_a_long_prompt(self):
        name, connection = self.submit(LONG_TOKENS)
        eventually(lambda: self.tokens_run(name))
        self.heat(95)
        return name, connection, self.held_tokens(name)

    def held_tokens(self, name):
        """The tokens run, once the gate holds and they have stood still for a second."""

        def still():
            before = self.tokens_run(name)
            time.sleep(1)
            return self.metric("gate_holding") and self.tokens_run(name) == before

        eventually(still)
        return self.tokens_run(name)

    def cpu_s(self):
        stats = (Path("/proc", (rank / "pid").read_text(), "stat") for rank in self.ranks)
        ticks = (map(int, stat.read_text().rpartition(")")[2].split()[11:13]) for stat in stats)
        return [sum(each) / os.sysconf("SC_CLK_TCK") for each in ticks]

    @property
    def log(self):
        return (self.folder / "log").read_text()

    def metric(self, name):
        page = self.answer("/metrics")[1]
        return float(re.search(rf"^thermoledger_{name} (\S+)", page, re.MULTILINE)[1])

    def wait_until_ready(self):
        eventually(lambda: "ready to roll" in self.log or self.process.poll() is not None, 600)
        assert self.process.poll() is None, self.log[-4000:]


def tokens_of(connection):
    with contextlib.closing(connection):
        return json.load(connection.getresponse())["output_ids"]


def expected_tokens(prompt_tokens, count=4):
    return [(prompt_tokens + index) % 1024 for index in range(count)]


@pytest.fixture(scope="module")
def mounted(tmp_path_factory):
    """The folder that an operator mounts into the engine's container."""
    if not SGLANG.exists():
        missing("SGLang is not installed; `make test-sglang` installs it")
    folder = tmp_path_factory.mktemp("mounted")
    install = [sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", folder, ROOT]
    subprocess.run(install, check=True)
    return folder


@contextlib.contextmanager
def launched(folder, mounted, flags, environments):
    server = Server(folder, environments)
    command = [SGLANG, "serve", "--model-path", STAND_IN / "model"]
    command += ["--load-format", "dummy", "--skip-tokenizer-init", "--device", "cpu"]
    command += ["--attention-backend", "torch_native", "--sampling-backend", "pytorch"]
    command += ["--grammar-backend", "none", "--max-total-tokens", 16384, "--enable-metrics"]
    command += ["--chunked-prefill-size", CHUNK_TOKENS, "--sleep-on-idle", *flags]
    command += ["--host", "127.0.0.1", "--port", server.port]
    environment = os.environ | {
        "PYTHONPATH": f"{mounted}{os.pathsep}{STAND_IN}",
        "STAND_IN_FOLDER": str(folder),
        "SGLANG_USE_CPU_ENGINE": "1",
        "SGLANG_CPU_OMP_THREADS_BIND": "|".join("0" * len(environments)),
        "SGLANG_HOST_IP": "127.0.0.1",
        "SGLANG_NCCL_SO_PATH": str(folder / "absent"),  # PyTorch brings NCCL, which needs a GPU.
        "GLOO_SOCKET_IFNAME": "lo",
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",
    }
    with (folder / "log").open("w") as log:
        server.process = subprocess.Popen(
            list(map(str, command)), env=environment, stdout=log, stderr=log, process_group=0
        )
    try:
        yield server
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(server.process.pid, signal.SIGKILL)
        server.process.wait()


@pytest.fixture(scope="module", params=SETUPS)
def started(request, tmp_path_factory, mounted):
    with launched(tmp_path_factory.mktemp("sglang"), mounted, *SETUPS[request.param]) as server:
        server.wait_until_ready()
        yield server


@pytest.fixture
def server(started):
    yield started
    started.heat(80)
    assert tokens_of(started.submit(8)[1]) == expected_tokens(8)
    eventually(lambda: started.steps(0) == started.steps(-1))
    assert "heat gate failed" not in started.log


def test_every_rank_says_that_the_gate_is_live(server):
    assert server.log.count("heat gate live: SGLang") == len(server.ranks)
    assert (server.metric("gate_live"), server.metric("heat_cost")) == (1, 0)
    assert "\nsglang:" in server.answer("/metrics")[1]


def test_a_long_prompt_holds_above_high_and_goes_on_at_low(server):
    waited_s = server.metric("gate_wait_seconds_total")
    name, connection, held = server.hold_a_long_prompt()
    assert 0 < held < LONG_TOKENS
    server.heat(90)
    held_s = server.metric("gate_wait_seconds_total")
    eventually(lambda: server.metric("gate_wait_seconds_total") > held_s + 3)
    assert server.tokens_run(name) == held
    server.heat(88)
    assert tokens_of(connection) == expected_tokens(LONG_TOKENS)
    assert LONG_TOKENS + 3 <= server.tokens_run(name) <= LONG_TOKENS + 4
    assert server.metric("gate_wait_seconds_total") > waited_s + 4
    assert "heat gate cooled" in server.log


def test_decodes_go_on_while_a_new_prompt_is_held(server):
    decoding, first = server.submit(8, max_tokens=600)
    eventually(lambda: server.tokens_run(decoding) > 8)
    server.heat(95)
    queued, second = server.submit(100)
    eventually(lambda: server.metric("gate_holding"))
    assert server.tokens_run(decoding) < 600
    assert tokens_of(first) == expected_tokens(8, 600)
    assert server.tokens_run(queued) == 0
    server.heat(80)
    assert tokens_of(second) == expected_tokens(100)


def test_near_high_each_chunk_ends_before_the_next_is_scheduled(server):
    server.heat(89)
    decoding, first = server.submit(8, max_tokens=200)
    eventually(lambda: server.tokens_run(decoding) > 8)
    prompt, second = server.submit(10 * CHUNK_TOKENS, max_tokens=1)
    tokens_of(second)
    chunks = [at for at, step in enumerate(server.steps()) if step.get(prompt) == CHUNK_TOKENS]
    assert len(chunks) == 10
    assert all(later - earlier > 1 for earlier, later in itertools.pairwise(chunks))
    assert tokens_of(first) == expected_tokens(8, 200)


def test_held_prompts_can_be_aborted(server):
    begun, first, held = server.hold_a_long_prompt()
    queued, second = server.submit(100)
    assert server.held_tokens(queued) == 0
    assert server.answer("/abort_request", {"rid": begun})[0] == 200
    with contextlib.closing(first):
        assert "abort" in first.getresponse().read().decode().lower()
    second.close()
    eventually(lambda: not server.metric("gate_holding"))
    assert (server.tokens_run(begun), server.tokens_run(queued)) == (held, 0)
    assert "heat gate cancelled" in server.log


def test_a_hot_server_passes_its_health_check_idle_or_held(server):
    server.heat(95)
    assert server.answer("/health")[0] == 200
    name, connection = server.submit(100)
    assert server.held_tokens(name) == 0
    assert server.answer("/health")[0] == 200
    connection.close()


def test_a_held_scheduler_does_not_spin(server):
    _, connection, _ = server.hold_a_long_prompt()
    before_s, waited_s = server.cpu_s(), server.metric("gate_wait_seconds_total")
    time.sleep(4)
    used_s = [after - before for before, after in zip(before_s, server.cpu_s(), strict=True)]
    waited_s = server.metric("gate_wait_seconds_total") - waited_s
    print(f"share of a core: {[round(each / waited_s, 3) for each in used_s]}")
    assert max(used_s) < 0.25 * waited_s
    connection.close()


def test_health_generates_a_token_and_the_routers_probes_do_not(server, tmp_path):
    def probes():
        return server.log.count('"GET /v1/models')

    (tmp_path / "route.toml").write_text("[route]\nhealth_interval_s = 0.1\n")
    flags = ["--backend", f"http://127.0.0.1:{server.port}", "--config", tmp_path / "route.toml"]
    start = probes()
    with routing(*flags) as router:
        eventually(lambda: probes() > start + 2)  # The first probe cannot know the engine yet.
        steps = len(server.steps())
        eventually(lambda: probes() > start + 10)
        assert router.get("/healthz").json()["backends_up"] == 1
    assert len(server.steps()) == steps
    assert server.answer("/health")[0] == 200
    assert len(server.steps()) > steps


def test_with_no_bands_it_serves_and_says_that_it_is_off(tmp_path, mounted):
    with launched(tmp_path, mounted, [], [{}]) as server:
        server.heat(95)
        server.wait_until_ready()
        assert tokens_of(server.submit(100)[1]) == expected_tokens(100)
        assert "heat gate off" in server.log
        assert (server.metric("gate_live"), server.metric("heat_cost")) == (0, 0)


@pytest.mark.parametrize(
    ("flag", "environments", "message"),
    [
        ("--tp-size", [BANDS, {}], "has bands on some ranks and none on others"),
        ("--pp-size", [BANDS, BANDS], "cannot hold SGLang's pipeline stages"),
    ],
    ids=["a-rank-without-bands", "pipeline"],
)
def test_what_cannot_be_held_stops_the_start(tmp_path, mounted, flag, environments, message):
    with launched(tmp_path, mounted, [flag, 2], environments) as server:
        assert server.process.wait(600) != 0
    assert message in server.log
    assert "ready to roll" not in server.log
