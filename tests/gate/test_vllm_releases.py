"""What the adapter makes of releases and settings that the real servers of test_vllm.py lack."""

import sys
import time
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import pytest

from tests.gate.rig import write_zone
from thermoledger.gate import HeatConfigError
from thermoledger.gate.vllm import HeatScheduler, plugin

SCHED = "vllm.v1.core.sched"


class Scheduler:
    """Gives each running request a token if it has any budget."""

    def __init__(self, vllm_config):
        self.running = []
        self.max_num_scheduled_tokens = 32

    def add_request(self, request):
        self.running.append(request)

    def get_num_unfinished_requests(self):
        return len(self.running)

    def schedule(self):
        tokens = {each.request_id: 1 for each in self.running if self.max_num_scheduled_tokens}
        return SimpleNamespace(num_scheduled_tokens=tokens, finished_req_ids=set())

    def update_from_output(self, scheduler_output):
        pass


class IgnoresItsThrottle(Scheduler):
    prefill_capacity_bound = False

    def schedule(self, throttle_prefills=False):
        return super().schedule()


class HoldsPrefillItself(IgnoresItsThrottle):
    prefill_hold = object()


@pytest.fixture
def release(monkeypatch, tmp_path):
    """Installs a made-up vLLM on a hot machine, and returns its configuration."""
    write_zone(tmp_path, 95)
    for suffix, value in {"HIGH": "92", "LOW": "88", "ROOT": str(tmp_path)}.items():
        monkeypatch.setenv(f"THERMOLEDGER_HEAT_{suffix}", value)

    def install(version, stock=Scheduler):
        for name in ("vllm", f"{SCHED}.scheduler", f"{SCHED}.async_scheduler"):
            module = SimpleNamespace(__version__=version, Scheduler=stock, AsyncScheduler=stock)
            monkeypatch.setitem(sys.modules, name, module)
        parallel = SimpleNamespace(distributed_executor_backend="mp", world_size=2)
        vars(parallel).update(pipeline_parallel_size=1, data_parallel_size=1, data_parallel_rank=0)
        scheduling = SimpleNamespace(async_scheduling=False)
        return SimpleNamespace(scheduler_config=scheduling, parallel_config=parallel)

    return install


def steps_beside_a_decode(scheduler):
    for name, is_prefill_chunk in {"decode": False, "prompt": True}.items():
        scheduler.add_request(SimpleNamespace(request_id=name, is_prefill_chunk=is_prefill_chunk))
    for _ in range(3):
        output = scheduler.schedule()
        scheduler.update_from_output(output)
        yield list(output.num_scheduled_tokens)


def test_a_throttle_that_does_nothing_is_given_up_after_one_chunk(release, caplog):
    scheduler = HeatScheduler(vllm_config=release("0.36.0", IgnoresItsThrottle))
    assert list(steps_beside_a_decode(scheduler)) == [["decode", "prompt"], [], []]
    assert caplog.text.count("decodes now wait too") == 1
    assert scheduler.max_num_scheduled_tokens == 32


def test_under_vllms_own_prefill_hold_everything_waits(release, caplog):
    scheduler = HeatScheduler(vllm_config=release("0.36.0", HoldsPrefillItself))
    assert list(steps_beside_a_decode(scheduler)) == [[], [], []]
    assert "decodes wait with them" in caplog.text


@pytest.mark.parametrize(("engines", "sleeps"), [(1, 3), (2, 0)])
def test_a_held_engine_sleeps_unless_others_step_with_it(engines, sleeps, release, monkeypatch):
    config, slept_s = release("0.13.0"), []
    config.parallel_config.data_parallel_size = engines
    clock = SimpleNamespace(sleep=slept_s.append, monotonic=time.monotonic)
    monkeypatch.setattr("thermoledger.gate.polling.time", clock)
    monkeypatch.setattr("thermoledger.gate.heat_gate.HeatGate._pause_left_s", lambda _: 2)
    assert list(steps_beside_a_decode(HeatScheduler(vllm_config=config))) == [[], [], []]
    assert slept_s == [0.05] * sleeps


def test_a_gate_that_breaks_lets_the_engine_run(release, monkeypatch, caplog):
    scheduler = HeatScheduler(vllm_config=release("0.20.1"))
    monkeypatch.setattr(scheduler.heat_gate, "should_hold", None)
    assert list(steps_beside_a_decode(scheduler)) == [["decode", "prompt"]] * 3
    assert caplog.text.count("heat gate failed") == 1


def test_a_release_with_another_interface_is_refused_by_name(release, monkeypatch):
    monkeypatch.setattr(Scheduler, "__init__", lambda self, _: None)
    with pytest.raises(HeatConfigError, match=r"0\.99\.0.*max_num_scheduled_tokens.*0\.11 to"):
        HeatScheduler(vllm_config=release("0.99.0"))


@pytest.mark.parametrize(
    ("version", "warns"), [("0.11.1+9114fd76.nv25.12", False), ("1.0.0rc1", True), ("dev", True)]
)
def test_an_unchecked_release_starts_with_a_warning(version, warns, release, caplog):
    HeatScheduler(vllm_config=release(version))
    assert (f"heat gate untested: vLLM {version}" in caplog.text) == warns


def test_a_scheduler_on_every_rank_is_refused(release):
    config = release("0.36.0")
    config.parallel_config.distributed_executor_backend = "external_launcher"
    with pytest.raises(HeatConfigError, match="external_launcher"):
        HeatScheduler(vllm_config=config)


def test_a_model_with_a_scheduler_of_its_own_is_refused(release, monkeypatch):
    config, name = release("0.36.0"), f"{SCHED}.diffusion_scheduler"
    config.diffusion_config = object()
    monkeypatch.setitem(sys.modules, name, SimpleNamespace(__spec__=ModuleSpec(name, None)))
    with pytest.raises(HeatConfigError, match="diffusion"):
        HeatScheduler(vllm_config=config)


def test_the_release_that_would_drop_the_gate_is_refused(release, monkeypatch):
    release("0.11.0+582e4e37.nv25.11")
    words = ["--scheduler-cls=thermoledger.gate.vllm.HeatScheduler", "--async-scheduling"]
    monkeypatch.setattr("sys.argv", ["vllm", "serve", *words])
    with pytest.raises(HeatConfigError, match="--async-scheduling"):
        plugin()


def test_with_no_bands_vllm_gets_its_own_scheduler(release, monkeypatch):
    monkeypatch.delenv("THERMOLEDGER_HEAT_HIGH")
    monkeypatch.delenv("THERMOLEDGER_HEAT_LOW")
    assert type(HeatScheduler(vllm_config=release("0.36.0"))) is Scheduler
