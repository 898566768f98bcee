"""The real pynvml, and nvidia-smi's protocol, over a fake driver."""

import os

import pytest

from tests.support.components import real_data
from tests.support.fake_nvml import FakeNvml
from thermoledger.model.devices import Limits
from thermoledger.sources.base import SourceError
from thermoledger.sources.nvidia import smi as nvidia_smi

BOTH = pytest.mark.parametrize("spec", ["nvml", "nvidia-smi"])


@pytest.fixture
def driver(tmp_path):
    with FakeNvml(tmp_path, count=3) as fake:
        fake.install_nvidia_smi()
        yield fake


def fault_of(source, now_s=0):
    with pytest.raises(SourceError) as caught:
        source.read(now_s)
    return caught.value.fault


@BOTH
def test_each_gpu_is_read_under_its_uuid(driver, open_source, spec):
    driver.set(1, die_c=83, memory_c=91, power_mw=650_500, reasons=0x20)
    first, second, _ = open_source(spec).read(10)
    assert (second.device.id, second.device.host, second.device.index) == (
        driver.uuid(1),
        "here",
        1,
    )
    wanted = {"die": 83, "memory": 91, "power_w": 650.5, "thermal_throttle": 1, "power_throttle": 0}
    assert wanted.items() <= second.values.items()
    assert first.values["thermal_throttle"] == 0
    assert second.device.limits.power_limit_w == 700


@BOTH
def test_what_a_gb10_lacks_is_left_out(tmp_path, open_source, spec):
    with FakeNvml(tmp_path, "gb10") as fake:
        fake.install_nvidia_smi()
        source = open_source(spec)
        (reading,) = source.read(0)
        source.close()
    assert not {"memory", "fan_pct", "ecc_corrected", "nvlink_crc/0"} & reading.values.keys()
    assert reading.device.limits == Limits(
        max_operating_c=96 if spec == "nvml" else None, max_clock_mhz=3003
    )


@BOTH
@pytest.mark.parametrize("trouble", [{"lost": 1}, {"listed": 0}, {"die_c": 345}, {"die_c": 0}])
def test_one_bad_gpu_is_named_and_the_others_are_read(driver, open_source, spec, trouble):
    source = open_source(spec)
    source.read(0)
    driver.set(1, **trouble)
    for now_s in (40, 80):
        readings = source.read(now_s)
        assert [reading.device.id for reading in readings] == [driver.uuid(0), driver.uuid(2)]
        (problem,) = source.problems
        assert driver.uuid(1) in problem.reason
    driver.set(1, lost=0, listed=1, die_c=50)
    assert len(source.read(120)) == 3 and not source.problems


@BOTH
@pytest.mark.parametrize(("code", "fault"), [(9, "absent"), (4, "forbidden"), (18, "failed")])
def test_a_driver_that_is_down_says_how_and_is_picked_up_later(
    driver, open_source, spec, code, fault
):
    source = open_source(spec)
    driver.set(init_error=code)
    assert fault_of(source) == fault
    driver.set(init_error=0)
    assert len(source.read(1)) == 3


def test_margins_become_limits_and_never_readings(driver, open_source):
    driver.set(die_c=60)
    reading = open_source("nvml").read(0)[0]
    limits = reading.device.limits
    assert (limits.max_operating_c, limits.slowdown_c, limits.shutdown_c) == (87, 89, 95)
    assert 27 not in reading.values.values()


def test_an_old_driver_gives_absolute_limits(tmp_path, open_source):
    with FakeNvml(tmp_path, "rtx") as fake:
        fake.set(old_driver=1, die_c=70, reasons=0x4)
        source = open_source("nvml")
        (reading,) = source.read(0)
        source.close()
    assert reading.device.limits == Limits(93, 95, 98, None, 350, 2100)
    assert {"die": 70, "power_throttle": 1, "fan_pct": 40}.items() <= reading.values.items()


def test_temperatures_are_read_each_time_and_counters_every_few_seconds(driver, open_source):
    source = open_source("nvml")
    first = source.read(0)[0]
    driver.set(die_c=90, energy_mj=9_000_000)
    for field, value in (((163, 4), 7), (269, 3e9), (270, 2e9)):
        driver.set_field(0, field, value)
    soon, later = source.read(0.1)[0], source.read(5)[0]
    assert (soon.values["die"], soon.values["nvlink_crc/4"]) == (90, 0)
    wanted = {"nvlink_crc/4": 7, "thermal_throttle_s": 3, "energy_j": 9000}
    assert wanted.items() <= later.values.items()
    assert later.device is first.device


def install_program(folder, monkeypatch, script):
    program = folder / "nvidia-smi"
    program.write_text(f"#!/bin/sh\n{script}\n")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}{os.pathsep}{os.environ['PATH']}")


def test_a_hung_nvidia_smi_is_killed(tmp_path, monkeypatch, open_source):
    install_program(tmp_path, monkeypatch, "exec sleep 1000")
    assert fault_of(open_source("nvidia-smi", "timeout_s = 0.2")) == "hung"


def test_no_second_nvidia_smi_starts_while_one_cannot_be_killed(tmp_path, monkeypatch, open_source):
    install_program(tmp_path, monkeypatch, "exec sleep 1000")
    source = open_source("nvidia-smi", "timeout_s = 0.1")
    unkilled = []
    with monkeypatch.context() as patch:
        patch.setattr(nvidia_smi.subprocess.Popen, "kill", lambda process: unkilled.append(process))
        faults = [fault_of(source) for _ in range(3)]
    for process in unkilled:
        process.kill()
        process.wait()
    assert faults == ["hung"] * 3 and len(unkilled) == 1


def test_a_field_that_an_old_nvidia_smi_rejects_is_replaced(tmp_path, monkeypatch, open_source):
    script = """case "$1" in
    *event*) echo 'Field "clocks_event_reasons.active" is not a valid field to query.'; exit 2;;
    *throttle*) echo '0, GPU-1, Tesla V100, 61, N/A, 40.5, 1530, 9, [N/A], 0, 0, 300, 1530, 0x40';;
    esac"""
    install_program(tmp_path, monkeypatch, script)
    (reading,) = open_source("nvidia-smi").read(0)
    assert (reading.values["die"], reading.values["thermal_throttle"]) == (61, 1)


def test_a_real_nvidia_smi_knows_every_field_that_is_asked_for():
    manual = real_data("nvidia-smi-multi-capture/h200.txt").read_text()
    optional = (
        nvidia_smi.REASONS,
        nvidia_smi.OLD_REASONS,
        nvidia_smi.POWER_LIMIT,
        nvidia_smi.MAX_CLOCK,
    )
    for field in (*nvidia_smi.REQUIRED, *nvidia_smi.CHANNELS, *optional):
        assert f'"{field}"' in manual
