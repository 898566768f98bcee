import os
import shutil
import sys
import threading

import pytest

from tests.gate.fake_guard import fake_guard
from tests.gate.rig import Box, write_zone
from tests.support.fake_nvml import FakeNvml
from tests.support.processes import THERMOLEDGER, eventually, free_port, running
from thermoledger.gate import HeatConfigError, HeatGate
from thermoledger.gate.sensors import LAST_VALUE_READS, Sensors


def after_stand_in(sensors):
    return [sensors.read_c(0) for _ in range(LAST_VALUE_READS + 1)][-1]


@pytest.mark.parametrize("failure", [OSError("gone"), float("nan"), 345, None, "N/A"])
def test_a_sensor_that_drops_out_is_not_cool_and_is_retried(failure, caplog):
    box = Box({0: 95, 1: failure, 7: 95, 11: 80})
    assert box.gate().wait() == 12
    assert caplog.text.count("sensor_failed") == caplog.text.count("sensor_recovered") == 1


def test_a_dead_sensor_ends_the_wait_and_counts_again_when_it_returns(caplog):
    box = Box({0: 95, 1: OSError("gone"), 1000: 95, 1004: 80})
    gate = box.gate()
    assert [gate.wait(), gate.wait()] == [12, 0]
    assert "heat gate blind" in caplog.text
    box.now_s = 500
    gate.wait()
    assert caplog.text.count("sensor_failed") == 2
    box.now_s = 1000
    assert gate.wait() == 4


@pytest.mark.parametrize("text", ["", "busy\n", "9000000\n", "-274000\n", "\xff"])
def test_the_hottest_zone_counts_and_a_useless_one_is_passed_over(text, tmp_path, caplog):
    write_zone(tmp_path, 60, 0)
    write_zone(tmp_path, 91.5, 10)
    write_zone(tmp_path, 0, 2).write_text(text)
    (tmp_path / "cooling_device0").mkdir()
    assert Sensors(f"zones:{tmp_path}").read_c(0) == 91.5
    assert not caplog.messages


def test_losing_the_hot_zone_is_reported_though_others_answer(tmp_path, caplog):
    write_zone(tmp_path, 60, 0)
    hot = write_zone(tmp_path, 95, 1)
    sensors = Sensors(f"zones:{tmp_path}")
    hot.unlink()
    assert (sensors.read_c(0), after_stand_in(sensors)) == (95, 60)
    assert "thermal_zone1/temp cannot be read" in caplog.text


def test_zones_that_come_back_under_new_numbers_are_found(tmp_path):
    write_zone(tmp_path / "thermal", 60)
    sensors = Sensors(f"zones:{tmp_path / 'thermal'}")
    shutil.rmtree(tmp_path / "thermal")
    assert after_stand_in(sensors) is None
    write_zone(tmp_path / "thermal", 95, 7)
    assert sensors.read_c(0) == 95


def test_a_zone_that_appears_later_counts_at_once(tmp_path):
    write_zone(tmp_path, 60)
    sensors = Sensors(f"zones:{tmp_path}")
    assert sensors.read_c(0) == 60
    write_zone(tmp_path, 95, 1)
    assert sensors.read_c(0) == 95


def test_a_zone_written_in_degrees_is_not_taken_for_cool(tmp_path):
    write_zone(tmp_path, 0).write_text("95\n")
    with pytest.raises(HeatConfigError, match="millidegrees"):
        Sensors(f"zones:{tmp_path}")


def test_no_zone_is_refused_with_the_fix(tmp_path):
    with pytest.raises(HeatConfigError, match=r"no thermal_zone.*SENSORS=nvml"):
        HeatGate(92, 88, read=f"zones:{tmp_path / 'absent'}")


@pytest.mark.parametrize("old_driver", [0, 1])
def test_nvml_gives_the_hottest_gpu_and_reports_a_lost_one(old_driver, tmp_path, caplog, patient):
    with FakeNvml(tmp_path, count=2) as driver:
        driver.set(0, die_c=70, old_driver=old_driver)
        driver.set(1, die_c=85, old_driver=old_driver)
        sensors = Sensors("nvml")
        assert sensors.read_c(0) == 85
        driver.set(1, lost=1)
        assert (sensors.read_c(0), after_stand_in(sensors)) == (85, 70)
        assert "GPU 1" in caplog.text


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr("thermoledger.gate.nvml_reader.DEADLINE_S", 30)


def test_a_hung_nvml_neither_blocks_the_engine_nor_piles_up_threads(tmp_path):
    with FakeNvml(tmp_path) as driver:
        sensors = Sensors("nvml")
        driver.set(hang=1)
        threads = threading.active_count()
        assert after_stand_in(sensors) is None
        assert threading.active_count() <= threads + 2
        driver.set(hang=0, die_c=90)
        assert eventually(lambda: sensors.read_c(0) == 90)


def test_nvml_with_no_driver_is_refused(tmp_path):
    with FakeNvml(tmp_path) as driver:
        driver.set(init_error=9)
        with pytest.raises(HeatConfigError, match=r"NVML.*Driver Not Loaded"):
            Sensors("nvml")


def test_a_real_guard_gives_its_hosts_temperature_until_it_dies(tmp_path, caplog):
    sibling = tmp_path / "sys" / "class" / "thermal"
    write_zone(sibling, 70).with_name("type").write_text("acpitz\n")
    write_zone(tmp_path / "here", 60)
    address = f"127.0.0.1:{free_port()}"
    options = ("--source", f"sysfs:{tmp_path / 'sys'}", "--interval", 0.2, "--listen", address)
    with running(*THERMOLEDGER, "guard", *options, "--state-dir", tmp_path / "state"):
        sensors = Sensors(f"zones:{tmp_path / 'here'}, guard:http://{address}")
        eventually(lambda: sensors.read_c(0) == 70)
        write_zone(sibling, 95)
        eventually(lambda: sensors.read_c(0) == 95)
        caplog.clear()
    eventually(lambda: sensors.read_c(1000) == 60)
    assert f"the guard at {address}" in caplog.text


@pytest.mark.parametrize(
    "answer", [{"age_s": 31}, {"age_s": None}, {"hottest_c": None}, {"hottest_c": "95"}]
)
def test_a_stale_or_empty_guard_is_no_sensor(answer):
    with fake_guard(**answer) as guard, pytest.raises(HeatConfigError, match="the guard at"):
        Sensors(f"guard:{guard.url}")


def test_a_partly_blind_guard_is_used_and_reported_without_its_secrets(monkeypatch, caplog):
    monkeypatch.setenv("THERMOLEDGER_TOKEN", "hush")
    with fake_guard(state="blind", hottest_c=93) as guard:
        assert Sensors(f"guard:{guard.url.replace('//', '//me:hush@')}").read_c(0) == 93
        assert guard.authorization == "Bearer hush"
    assert "lost a sensor" in caplog.text and "hush" not in caplog.text


@pytest.fixture
def here(tmp_path):
    """A sensor that works, and so could hide one that never will."""
    write_zone(tmp_path / "here", 60)
    return f"zones:{tmp_path / 'here'}"


def test_a_real_guard_that_refuses_the_token_stops_the_start(here, tmp_path, monkeypatch):
    write_zone(tmp_path / "sys/class/thermal", 70).with_name("type").write_text("acpitz\n")
    address = f"127.0.0.1:{free_port()}"
    names = f"{here},guard:http://{address}"
    options = ("--source", f"sysfs:{tmp_path / 'sys'}", "--interval", 0.2, "--listen", address)
    environment = os.environ | {"THERMOLEDGER_TOKEN": "right"}
    with running(*THERMOLEDGER, "guard", *options, "--state-dir", tmp_path / "s", env=environment):
        monkeypatch.setenv("THERMOLEDGER_READ_TOKEN", "right")
        eventually(lambda: Sensors(names).read_c(0) == 70)
        for token, message in {"hush": "refuses the token", "": "needs a token"}.items():
            monkeypatch.setenv("THERMOLEDGER_READ_TOKEN", token)
            with pytest.raises(
                HeatConfigError, match=f"{address}.*{message}.*READ_TOKEN"
            ) as raised:
                HeatGate(92, 88, read=names)
            assert "hush" not in str(raised.value)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"code": 403}, "needs a token"),
        ({"path": "/elsewhere"}, "not a guard: it answered 404"),
        ({"status": {}}, "not a guard"),
    ],
)
def test_other_settings_that_can_never_work_stop_the_start(change, message, here):
    with fake_guard() as guard, pytest.raises(HeatConfigError, match=message):
        vars(guard).update(change)
        HeatGate(92, 88, read=f"{here},guard:{guard.url}")


def test_https_to_a_plain_guard_stops_the_start(here):
    with fake_guard() as guard, pytest.raises(HeatConfigError, match="TLS failed"):
        HeatGate(92, 88, read=f"{here},guard:{guard.url.replace('http', 'https')}")


def test_nvml_without_its_package_stops_the_start(here, monkeypatch):
    monkeypatch.setitem(sys.modules, "pynvml", None)
    with pytest.raises(HeatConfigError, match="nvidia-ml-py"):
        HeatGate(92, 88, read=f"{here},nvml")


def test_a_sensor_that_is_not_there_yet_is_logged_at_start_and_counts_later(here, tmp_path, caplog):
    HeatGate(92, 88, read=f"{here},guard:http://127.0.0.1:{free_port()},zones:{tmp_path}/typo")
    assert "Connection refused" in caplog.text and f"in {tmp_path}/typo" in caplog.text
    with fake_guard(hottest_c=95) as guard:
        guard.code = 503
        gate = HeatGate(92, 88, read=f"{here},guard:{guard.url}")
        assert "answered 503" in caplog.text and not gate.should_hold()
        guard.code = 200
        eventually(gate.should_hold)
