"""The heat of a backend: the rule, and the route on the real server."""

import pytest

from tests.cluster.rig import Hosts, server_for, wait_for_gpus
from tests.support.exporter import dcgm_text, gpu_uuid
from tests.support.processes import THERMOLEDGER, eventually, free_port, running
from tests.support.server import serving_ledger
from tests.support.sysfs_tree import SysfsTree
from thermoledger.control.cluster.backend_heat import BackendHeats
from thermoledger.control.placement.heat import DeviceHeat, HeatColumns
from thermoledger.control.placement.ranking import Assessment
from thermoledger.control.placement.settings import PlacementSettings
from thermoledger.model.workloads import Run, Workload, gpus_by_pod


def heat(*own, peers_c=50, critical=()):
    """Of a backend whose GPUs have these fields, among four others."""
    peers = [{"temperature_c": peers_c}] * 4
    gpus = [
        DeviceHeat(id=str(row), **{"age_s": 0, "debt_minutes": 0, **fields})
        for row, fields in enumerate([*own, *peers])
    ]
    assessment = Assessment(HeatColumns.of(gpus), PlacementSettings())
    return BackendHeats(assessment, set(critical)).of([str(row) for row in range(len(own))])


def test_cost_rises_with_heat_from_nothing_to_one():
    costs = [heat({"temperature_c": c}).cost for c in (30, 59, 62, 70, 84, 87)]
    assert costs[:2] == [0, 0] and costs[-1] == 1
    assert costs[1:] == sorted(set(costs[1:]))


def test_a_cool_gpu_costs_nothing_beside_idle_ones_unless_its_own_limit_is_near():
    assert heat({"temperature_c": 58}, peers_c=25).weight == 1
    assert heat({"temperature_c": 58, "other_headroom_k": 2}).cost > 0.3


@pytest.mark.parametrize("unread", [{"age_s": None}, {"age_s": 1000, "temperature_c": 99}])
def test_an_unread_gpu_is_neutral_in_the_cost_and_hides_no_hot_one(unread):
    assert heat(unread).cost == 0 and heat(unread).weight < 0.85
    both = heat(unread, {"temperature_c": 95})
    assert (both.cost, both.at_limit) == (1, True) and both.reason.startswith("1: 95 °C")


def test_a_backend_is_as_bad_as_its_worst_gpu():
    cool = {"temperature_c": 50}
    assert heat(cool, cool | {"share": 0.25}).cost == 0.75
    assert heat(cool, cool | {"throttling": True}).cost == 1
    assert heat(cool, cool | {"stuck_slow": True}).cost >= 0.5
    guarded = heat(cool, cool, critical=["1"])
    assert (guarded.cost, guarded.share) == (1, 0) and "guard is critical" in guarded.reason


def test_a_gpu_belongs_to_the_pods_that_it_ran_last():
    old, new, beside = (Workload("", "ns", pod) for pod in ("old", "new", "beside"))
    runs = {
        "a": [Run(old, 0, 150), Run(new, 150, 200), Run(beside, 0, 200)],
        "b": [Run(old, 0, 50)],
        "c": [Run(Workload("17"), 0, 200)],
    }
    assert gpus_by_pod(runs, 100) == {"pod:ns/new": ["a"], "pod:ns/beside": ["a"]}


def cost(server, *names):
    return server.get("/api/v1/placement/cost", params={"id": names}).raise_for_status().json()


class Pods(Hosts):
    def answer(self, _request):
        first, second = ({"GPU_TEMP": c} for c in self.die_c["n1"])
        labelled = dcgm_text([first], "n1", namespace="llm", pod="vllm-0")
        return labelled + dcgm_text([{}, second], "n1")


def test_the_route_takes_every_kind_of_name_and_prefers_a_pods_labels(tmp_path):
    hosts = Pods()
    hosts.die_c["n1"][1] = 95
    with server_for(tmp_path, hosts, "") as server:
        wait_for_gpus(server, 2)
        eventually(lambda: cost(server, "n1")["cost"] == 1)
        for hot in (["n1/gpu0,n1/gpu1"], [gpu_uuid("n1", 1)], ["pod:llm/unlabelled", "n1"]):
            assert cost(server, *hot)["cost"] == 1
        own = cost(server, "pod:llm/vllm-0", "n1")
        assert (own["cost"], own["device_ids"]) == (0, [gpu_uuid("n1", 0)])
        for unknown in ("stranger", "pod:other/vllm-0", "", "\0"):
            assert cost(server, unknown)["cost"] == 0 and not cost(server, unknown)["device_ids"]
        assert server.get("/api/v1/placement/cost").status_code == 422


def test_an_armed_guards_critical_state_drains_its_gpus_until_it_recovers(tmp_path):
    tree, guard = SysfsTree(tmp_path / "sys"), f"127.0.0.1:{free_port()}"
    tree.amdgpu({"edge": 40})
    flags = ("--source", tree.spec, "--state-dir", tmp_path / "guard", "--listen", guard)
    flags += ("--warn=50", "--critical=55", "--hold=0.2", "--interval=0.1", "--on-critical=true")
    source = ("--source", f"guard:http://{guard}", "--interval", 0.2)
    with (
        running(*THERMOLEDGER, "guard", *flags),
        serving_ledger(tmp_path / "state", *source) as server,
    ):
        (gpu,) = eventually(lambda: server.get("/api/v1/placement").json()["ranking"])
        eventually(lambda: cost(server, gpu["id"])["device_ids"])
        assert cost(server, gpu["id"])["cost"] == 0
        tree.amdgpu({"edge": 57})
        eventually(lambda: cost(server, gpu["id"])["cost"] == 1)
        assert "its guard is critical" in cost(server, gpu["id"])["reason"]
        tree.amdgpu({"edge": 40})
        eventually(lambda: cost(server, gpu["id"])["cost"] == 0, 30)
