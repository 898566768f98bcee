"""Whole machines, from their sysfs trees to the guard's verdict."""

import tarfile

import pytest

from tests.support.components import real_data
from tests.support.fake_nvml import FakeNvml
from tests.support.sysfs_tree import SysfsTree, write
from thermoledger.control.guard.ladder import Band
from thermoledger.control.guard.sensors import Sample, SensorWatch
from thermoledger.control.guard.settings import RuleSettings
from thermoledger.gate.sensors import Sensors
from thermoledger.model.sensors import limit_c
from thermoledger.sources.base import SourceError


@pytest.fixture
def tree(tmp_path):
    return SysfsTree(tmp_path / "sys")


def guarded(*sources, watch=None, start_s=0, **settings):
    watch = watch or SensorWatch(RuleSettings(hold_s=2, **settings))
    for now_s in range(start_s, start_s + 6):
        readings = [reading for source in sources for reading in source.read(now_s)]
        watch.observe(now_s, [Sample(reading, now_s, 1.5) for reading in readings])
    return watch


def bands(watch, device_id):
    watches = watch.ladder.watches.items()
    return {sensor.channel: each.band for sensor, each in watches if sensor.device_id == device_id}


@pytest.mark.parametrize(
    ("chip", "label", "files", "healthy_c", "critical_c"),
    [
        ("k10temp", "Tctl", {}, 95.5, 110),
        ("nct6798", "TSI0_TEMP", {}, 95.5, 110),
        ("coretemp", "Package id 0", {"temp1_crit": 110_000}, 110, 120),
        ("nct6798", "SYSTIN", {}, 80, 95),
    ],
)
def test_a_cpu_may_sit_at_its_limit(tree, open_source, chip, label, files, healthy_c, critical_c):
    tree.hwmon(chip, {label: healthy_c}, **files)
    source = open_source(tree.spec)
    assert guarded(source).ladder.state == "normal"
    assert healthy_c < limit_c("board", source.read(0)[0].device.limits)
    assert guarded(source, critical_c=79, warn_c=70).ladder.state == "critical"
    guarded(source, critical_c=99).check()
    tree.hwmon(chip, {label: critical_c})
    assert guarded(source).ladder.state == "critical"


def test_zones_that_hold_no_temperature_trip_neither_guard_nor_gate(tree, open_source):
    tree.zone("CPU-therm", 38, "CPU-therm")
    tree.zone("PMIC-Die", 100, "PMIC-Die")
    write(tree.zone("TZL0", 96) / "device/description", "Thermal Zone Skt0 TLimit")
    write(tree.zone("TZL1", 37) / "device/description", "Thermal Zone Skt0 TJMax")
    (reading,) = open_source(tree.spec).read(0)
    assert reading.values == {"board": 38, "board/CPU-therm": 38, "board/TZL1": 37}
    assert Sensors(f"zones:{tree.thermal}").read_c(0) == 38


def test_an_apu_is_a_desktop_part_that_may_run_as_hot_as_its_cpu(tree, open_source):
    tree.hwmon("k10temp", {"Tctl": 98})
    tree.amdgpu({"edge": 97})
    source = open_source(tree.spec)
    watch = guarded(source)
    assert (watch.ladder.state, watch.hottest_c(("die", "board"))) == ("normal", 97)
    tree.amdgpu({"edge": 111})
    watch = guarded(source)
    assert (watch.profile.name, watch.ladder.state) == ("consumer", "critical")


@pytest.mark.parametrize(
    ("model", "profile", "die"), [("rtx", "consumer", (88, 91)), ("h100", "datacenter", (80, 85))]
)
def test_each_gpu_of_a_mixed_machine_has_its_own_bands(tree, open_source, model, profile, die):
    tree.amdgpu({"edge": 50}, "0000:10:00.0")
    limits = {"temp1_crit": 100_000, "temp2_crit": 110_000}
    tree.amdgpu({"edge": 80, "junction": 104}, "0000:20:00.0", **limits)
    with FakeNvml(tree.root.parent, model) as driver:
        watch = guarded(open_source("nvml"), open_source(tree.spec))
    assert (watch.profile.name, watch.ladder.state) == (profile, "normal")
    assert bands(watch, driver.uuid())["die"] == Band(*die)
    assert bands(watch, "here/gpu1") == {"die": Band(93, 96), "hotspot": Band(105, 108)}


@pytest.mark.parametrize("asleep_at_start", [False, True])
def test_a_sleeping_gpu_is_not_lost_and_is_guarded_when_it_wakes(
    tree, open_source, asleep_at_start
):
    tree.zone("TZ00", 40)
    chip = tree.amdgpu({"edge": 60}, temp1_crit=100_000)

    def set_awake(is_awake, edge_c=60):
        write(chip / "device/power/runtime_status", "active" if is_awake else "suspended")
        write(chip / "device/unique_id", "abc" if is_awake else "")
        write(chip / "temp1_input", edge_c * 1000 if is_awake else "")

    set_awake(not asleep_at_start)
    source = open_source(tree.spec)
    watch = guarded(source, warn_c=85, critical_c=90)
    set_awake(False)
    assert guarded(source, watch=watch, start_s=20).ladder.state == "normal"
    assert not source.problems and not watch.ladder.in_episode
    assert bands(watch, "host:here") == {"board/TZ00": Band(90, 94)}
    set_awake(True, 99)
    assert guarded(source, watch=watch, start_s=26).ladder.state == "critical"
    assert bands(watch, "AMD-abc")


def test_intel_gpus_give_die_memory_and_power(tree, open_source):
    tree.hwmon("xe", {"pkg": 60, "vram": 92}, "0000:0b:00.0", energy1_input=0, energy2_input=10**6)
    tree.hwmon("i915", {None: 54}, "0000:29:00.0")
    source = open_source(tree.spec)
    source.read(0)
    tree.hwmon("xe", {}, "0000:0b:00.0", energy2_input=301 * 10**6)
    assert [(each.device.id, each.values) for each in source.read(2)] == [
        ("here/gpu0", {"die": 60, "memory": 92, "energy_j": 301, "power_w": 150}),
        ("here/gpu1", {"die": 54}),
    ]


@pytest.mark.parametrize(("model", "limits_c"), [("gb10", (96, None)), ("b200", (90, 93))])
def test_blackwell_limits_come_from_margins(tmp_path, open_source, model, limits_c):
    with FakeNvml(tmp_path, model) as driver:
        if model == "b200":
            driver.set_field(0, (208, 3), 7)
        (reading,) = open_source("nvml").read(0)
    assert (reading.device.limits.max_operating_c, reading.device.limits.slowdown_c) == limits_c
    assert reading.values.get("nvlink_crc/3") == (7 if model == "b200" else None)


def test_every_recorded_card_is_read_with_its_own_limits_and_is_healthy(tmp_path, open_source):
    with tarfile.open(real_data("sysfs/lact-amd-intel.tar.xz")) as archive:
        archive.extractall(tmp_path / "cards", filter="data")
    watches, without_sensor = {}, []
    for card in sorted((tmp_path / "cards").glob("*/*/card*/device")):
        name = card.parents[1].name
        (links := tmp_path / name / "class/hwmon").mkdir(parents=True)
        for chip in card.glob("hwmon/hwmon*"):
            (links / chip.name).symlink_to(chip)
            (chip / "device").symlink_to(card)
        source = open_source(f"sysfs:{tmp_path / name}")
        try:
            watches[name] = guarded(source)
        except SourceError:
            without_sensor.append(name)
        assert not source.problems, name
    assert (len(watches), without_sensor) == (23, ["cometlake", "tigerlake"])
    assert {(each.profile.name, each.ladder.state) for each in watches.values()} == {
        ("consumer", "normal")
    }
    assert bands(watches["rx7900xtx"], "here/gpu0") == {
        "die": Band(93, 96),
        "hotspot": Band(105, 108),
        "memory": Band(103, 106),
    }
    assert bands(watches["b580"], "here/gpu0") == {"die": Band(93, 96), "memory": Band(100, 103)}
    assert bands(watches["vangogh"], "here/gpu0") == {"die": Band(101, 105)}
