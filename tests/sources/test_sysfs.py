import os
import shutil
import threading

import pytest

from tests.support.processes import eventually
from tests.support.sysfs_tree import ABSENT, SysfsTree, gpu_metrics, write
from thermoledger.model.devices import gpu_device
from thermoledger.model.readings import Reading
from thermoledger.sources.base import SourceError
from thermoledger.sources.polling.shared_board import SharedBoard
from thermoledger.sources.sysfs import reader as sysfs_reader


@pytest.fixture
def tree(tmp_path):
    return SysfsTree(tmp_path / "sys")


def test_zones_are_named_by_firmware_whatever_their_numbers(tmp_path, open_source):
    found = []
    for names in (("TSOC", "TGPU"), ("TGPU", "TSOC")):
        tree = SysfsTree(tmp_path / names[0])
        for name in names:
            tree.zone(name, {"TSOC": 91.5, "TGPU": 80}[name])
        found += open_source(tree.spec).read(0)
    assert found[0] == found[1]
    assert found[0].device.id == "host:here"
    assert found[0].values == {"board/TSOC": 91.5, "board/TGPU": 80, "board": 91.5}


def test_only_the_boards_own_heat_counts_as_board(tree, open_source):
    tree.zone("TSOC", 50)
    tree.zone("DEAD", 0)
    tree.zone("FAKE", 99)
    tree.zone("wifi", 95, "iwlwifi_1")
    tree.zone("milliwatts", 95, "soc_power")
    tree.hwmon("acpitz", {None: 50})
    tree.hwmon("nvme", {"Composite": 95})
    tree.hwmon("BAT0", {None: 95})
    tree.hwmon("k10temp", {"Tctl": 60, "Tccd1": 58})
    board = {"AUXTIN1": 115, "SYSTIN": 127, "VRM": 70, "Water_In": 30, None: 99}
    tree.hwmon("nct6798", board, fan1_input=900, fan2_input=1500)
    source = open_source(tree.spec, 'ignore_sensors = ["board/FA*"]')
    assert source.read(0)[0].values == {
        "board/TSOC": 50,
        "board/k10temp_Tctl": 60,
        "board": 60,
        "vrm/nct6798_VRM": 70,
        "vrm": 70,
        "coolant/nct6798_Water_In": 30,
        "coolant": 30,
        "fan_rpm": 1500,
    }
    assert not source.problems


@pytest.mark.parametrize("content", ["", "garbage", "345000", "-274000", "0", "9" * 4000, None])
def test_a_zone_that_breaks_is_a_problem_and_the_rest_are_read(tree, open_source, content):
    tree.zone("TGPU", 60)
    path = tree.zone("TSOC", 90) / "temp"
    source = open_source(tree.spec)
    source.read(0)
    path.unlink()
    if content is None:
        os.mkfifo(path)
    else:
        write(path, content)
    assert source.read(1)[0].values == {"board/TGPU": 60, "board": 60}
    assert ["board/TSOC" in problem.reason for problem in source.problems] == [True]


def test_a_cool_zone_never_takes_the_name_of_one_that_vanished(tree, open_source):
    hot, _ = (tree.zone(name, temp_c, "soc") for name, temp_c in (("a", 95), ("b", 40)))
    source = open_source(tree.spec)
    source.read(0)
    shutil.rmtree(hot)
    for now_s in (1, 2, 60):
        assert source.read(now_s)[0].values == {"board/soc.2": 40, "board": 40}
        assert [problem.fault for problem in source.problems] == ["lost"]


def test_a_file_stuck_in_its_driver_is_set_aside_until_it_answers(tree, open_source, monkeypatch):
    stuck_path = str(tree.zone("TSOC", 90) / "temp")
    tree.zone("TGPU", 60)
    released, waiting = threading.Event(), []
    read_bytes = sysfs_reader.read_bytes

    def blocking(path):
        if path == stuck_path:
            waiting.append(path)
            released.wait()
        return read_bytes(path)

    monkeypatch.setattr(sysfs_reader, "read_bytes", blocking)
    source = open_source(tree.spec)
    for now_s in range(3):
        assert source.read(now_s)[0].values["board"] == 60
        assert [problem.fault for problem in source.problems] == ["hung"]
    assert len(waiting) == 1
    released.set()
    eventually(lambda: source.read(4)[0].values["board"] == 90)


def test_denied_is_not_absent(tree, open_source, monkeypatch):
    def denied(path):
        raise PermissionError(13, "Permission denied")

    source = open_source(tree.spec)
    with pytest.raises(SourceError) as absent:
        source.read(0)
    tree.zone("TSOC", 50)
    # The tests may run as root, whom no file mode stops.
    monkeypatch.setattr(sysfs_reader, "read_bytes", denied)
    with pytest.raises(SourceError) as forbidden:
        source.read(1)
    assert (absent.value.fault, forbidden.value.fault) == ("absent", "forbidden")


def test_amdgpu_gives_edge_junction_memory_and_regulators(tree, open_source):
    tree.amdgpu(
        {"edge": 60, "junction": 78, "mem": 70},
        serial="692251001124",
        metrics=gpu_metrics((1, 3), 60, 78, 70, 66, 55, ABSENT),
        power1_average=250_000_000,
        temp1_crit=100_000,
    )
    (gpu,) = open_source(tree.spec).read(0)
    assert (gpu.device.id, gpu.device.limits.slowdown_c) == ("AMD-692251001124", 100)
    temperatures_c = {"die": 60, "hotspot": 78, "memory": 70, "vrm/gfx": 66, "vrm/soc": 55}
    assert gpu.values == temperatures_c | {"vrm": 66, "power_w": 250}


@pytest.mark.parametrize(
    ("metrics", "vrm_c"),
    [
        (gpu_metrics((1, 0), 0, 0, 1, 2, 3, 4, 60, 78, 70, 66, 55, 50), 66),
        (gpu_metrics((1, 5), 78, 70, 58, 99), 58),
        (gpu_metrics((1, 9), 78, 70, 58, 99), None),
        (b"\x78\x00\x01\x03\x3c", None),
    ],
)
def test_gpu_metrics_is_read_by_revision_and_never_guessed(tree, open_source, metrics, vrm_c):
    tree.amdgpu({"junction": 78}, metrics=metrics)
    source = open_source(tree.spec)
    (gpu,) = source.read(0)
    assert (gpu.values["die"], gpu.values.get("vrm")) == (78, vrm_c)
    assert len(source.problems) == (vrm_c is None)


def test_amd_gpus_are_ordered_by_bus_and_two_dies_stay_apart(tree, open_source):
    tree.amdgpu({"edge": 70}, "0000:c6:00.0", serial="7")
    tree.amdgpu({"edge": 50}, "0000:c1:00.0", serial="7")
    found = {gpu.device.id: gpu.values["die"] for gpu in open_source(tree.spec).read(0)}
    assert found == {"AMD-7": 50, "AMD-7-1": 70}


@pytest.mark.parametrize(
    ("model", "host", "time_s", "board_c"),
    [
        ("NVIDIA GB10", "here", 101, 92),
        ("NVIDIA GB10", "here", 200, None),
        ("NVIDIA GB10", "other", 101, None),
        ("NVIDIA GB100", "here", 101, None),
    ],
)
def test_a_gpu_on_the_hosts_board_gets_its_temperature(
    tree, open_source, model, host, time_s, board_c
):
    tree.spark(92)
    shared = SharedBoard()
    shared.apply(open_source(tree.spec).read(100))
    gpu = Reading(gpu_device(uuid="GPU-1", host=host, name=model), time_s, {"die": 80})
    shared.apply([gpu])
    assert gpu.values.get("board") == board_c
