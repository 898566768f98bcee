"""The gate's metrics and the heat cost, as prometheus_client shows them."""

import os
import socket
import subprocess
import sys
import threading

import pytest
from prometheus_client.multiprocess import MultiProcessCollector

from tests.gate.fake_guard import fake_guard
from tests.gate.rig import Box
from tests.support.fake_nvml import FakeNvml
from tests.support.processes import eventually
from tests.support.server import serving_ledger
from thermoledger.gate import HeatGate, cost, metrics, own_gpus

A, B, C = map(FakeNvml.uuid, range(3))
SERVER_AND_SCHEDULER = """
import os, subprocess, sys
from prometheus_client import generate_latest
from thermoledger.gate import metrics
metrics.expose()
print(os.environ["THERMOLEDGER_HEAT_METRICS_DIR"], generate_latest().decode(), sep="\\n")
scheduler = '''
from thermoledger.gate import HeatGate, metrics
metrics.expose()
metrics.publish(HeatGate(92, 88, read=lambda: 80))
'''
subprocess.run([sys.executable, "-c", scheduler], check=True)
print("LATER", generate_latest().decode())
"""


@pytest.fixture
def shown(monkeypatch, tmp_path_factory):
    folder = tmp_path_factory.mktemp("metrics")
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(folder))
    monkeypatch.setattr(cost, "REFRESH_S", 0.05)
    monkeypatch.setattr(cost, "FRESH_FOR_S", 1.0)

    def read(*names):
        families = MultiProcessCollector(None).collect()
        values = {each.name: each.value for family in families for each in family.samples}
        return [values[f"thermoledger_{name}"] for name in names]

    return read


def test_a_server_with_one_registry_shows_its_child_and_cleans_up():
    text = subprocess.check_output([sys.executable, "-c", SERVER_AND_SCHEDULER], text=True)
    before, after = text.split("LATER")
    assert "\nthermoledger_gate_live 0.0\n" in before and "\nthermoledger_gate_live 1.0\n" in after
    for page in (before, after):
        assert "# TYPE thermoledger_heat_cost gauge\nthermoledger_heat_cost 0.0\n" in page
        assert "# TYPE thermoledger_gate_waits_total counter\n" in page
    assert not os.path.exists(before.partition("\n")[0])


def test_engines_add_up_and_a_restart_leaves_nothing_behind(shown):
    names = ("gate_live", "gate_holding", "gate_waits_total", "gate_wait_seconds_total")
    gates = [Box({0: 95, 3: 80}).gate(), Box({0: 95}).gate()]
    others = set(threading.enumerate())
    for engine, gate in enumerate(gates):
        metrics.publish(gate, engine)
    writers = set(threading.enumerate()) - others
    assert gates[0].wait() == 4 and gates[1].should_hold()
    eventually(lambda: shown(*names) == [1, 1, 2, 4])
    del gate, gates
    eventually(lambda: not any(each.is_alive() for each in writers))
    for engine in range(2):
        metrics.publish(HeatGate(), engine)
    assert shown(*names) == [0, 0, 0, 0]


def test_a_token_that_is_changed_later_shows_and_stops_nothing(shown, monkeypatch, caplog):
    monkeypatch.setenv("THERMOLEDGER_READ_TOKEN", "first")
    with fake_guard(interval_s=0.1) as guard:
        guard.token = "first"
        gate = HeatGate(92, 88, read=f"guard:{guard.url}")
        metrics.publish(gate)
        guard.token = "second"
        eventually(lambda: gate.wait() == 0 and shown("gate_failed_sensors") == [1])
        guard.token = "first"
        eventually(lambda: gate.wait() == 0 and shown("gate_failed_sensors") == [0])
    assert "it refuses the token" in caplog.text and "first" not in caplog.text


def test_the_cost_follows_the_real_ledger_even_with_the_gate_off(shown, monkeypatch, tmp_path):
    nvml = FakeNvml(tmp_path, count=2)
    nvml.set(0, die_c=95)
    words = ("--source", "nvml", "--interval", 0.2)
    with serving_ledger(tmp_path, *words, env=nvml.env) as ledger:
        monkeypatch.setenv("THERMOLEDGER_HEAT_LEDGER", str(ledger.base_url))
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", B)
        monkeypatch.setenv("POD_NAMESPACE", "unlabelled")
        metrics.publish(gate := HeatGate())
        eventually(lambda: shown("heat_cost", "heat_cost_gpus") == [0, 1])
        nvml.set(1, die_c=95)
        eventually(lambda: shown("heat_cost", "gate_live") == [1, gate.enabled])
    eventually(lambda: shown("heat_cost", "heat_cost_gpus") == [0, 0])


def test_a_ledger_that_hangs_delays_nothing(shown, monkeypatch):
    monkeypatch.setattr(cost, "TIMEOUT_S", 600)
    with socket.create_server(("127.0.0.1", 0)) as ledger:
        port = ledger.getsockname()[1]
        monkeypatch.setenv("THERMOLEDGER_HEAT_LEDGER", f"http://127.0.0.1:{port}")
        monkeypatch.setenv("THERMOLEDGER_HEAT_GPUS", "node-1")
        metrics.publish(gate := Box({0: 95}).gate())
        with ledger.accept()[0]:
            assert gate.should_hold()
            eventually(lambda: shown("gate_holding", "heat_cost") == [1, 0])


@pytest.mark.parametrize("answer", [float("nan"), 7, -1, "1", None])
def test_an_answer_that_is_no_cost_is_neutral_and_logged_once(answer, caplog):
    heat_cost = cost.HeatCost()
    rest = {"reason": "", "weight": 1, "share": 1, "at_limit": False, "device_ids": [A]}
    with fake_guard(cost=answer, **rest) as server:
        server.path = "/api/v1/placement/cost?id=x"
        for _ in range(2):
            heat_cost.refresh(server.url, ["x"])
    assert heat_cost.current() == cost.NEUTRAL
    assert caplog.text.count("the answer is not a cost") == 1


def test_a_folder_that_cannot_be_written_does_not_stop_the_engine(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("PROMETHEUS_MULTIPROC_DIR", str(tmp_path / "absent"))
    metrics.expose()
    metrics.publish(HeatGate())
    assert caplog.text.count("heat gate no_metrics") == 2


@pytest.mark.parametrize(
    ("environment", "names"),
    [
        ({}, [A, B, C]),
        ({"NVIDIA_VISIBLE_DEVICES": "all", "CUDA_VISIBLE_DEVICES": "2, 0"}, [C, A]),
        ({"NVIDIA_VISIBLE_DEVICES": B}, [B]),
        ({"CUDA_VISIBLE_DEVICES": A[:12]}, [A]),
        ({"CUDA_VISIBLE_DEVICES": ""}, []),
        ({"CUDA_VISIBLE_DEVICES": "-1"}, []),
        ({"CUDA_VISIBLE_DEVICES": B, "POD_NAMESPACE": "ml", "POD_NAME": "v"}, ["pod:ml/v", B]),
        ({"CUDA_VISIBLE_DEVICES": B, "THERMOLEDGER_HEAT_GPUS": "n/gpu1,m"}, ["n/gpu1", "m"]),
    ],
)
def test_the_engine_finds_its_gpus(environment, names, monkeypatch, tmp_path):
    monkeypatch.setattr(own_gpus, "NAMESPACE_FILE", tmp_path / "absent")
    for name in ("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", "POD_NAMESPACE", "POD_NAME"):
        monkeypatch.delenv(name, raising=False)
    for name, text in environment.items():
        monkeypatch.setenv(name, text)
    with FakeNvml(tmp_path, count=3):
        assert own_gpus.own_gpu_names() == names


def test_a_pod_knows_its_name_without_settings(monkeypatch, tmp_path):
    (tmp_path / "namespace").write_text("models\n")
    monkeypatch.setattr(own_gpus, "NAMESPACE_FILE", tmp_path / "namespace")
    assert own_gpus.own_gpu_names()[0] == f"pod:models/{os.uname().nodename}"
