import itertools
import json

import pytest

from tests.support.exporter import dcgm_text, serving
from tests.support.fake_nvml import FakeNvml
from tests.support.processes import free_port, run_cli
from tests.support.sysfs_tree import SysfsTree
from thermoledger.cli.commands import doctor
from thermoledger.cli.main import main
from thermoledger.sources.polling import checkup


def test_it_shows_what_is_read_and_what_a_gpu_lacks(tmp_path):
    tree = SysfsTree(tmp_path / "sys")
    tree.spark(61)
    driver = FakeNvml(tmp_path, "gb10")
    result = run_cli("doctor", "--source", "nvml", "--source", tree.spec, env=driver.env)
    assert result.returncode == 0
    for words in ("nvml: ok", driver.uuid(), "die 45 °C", "TSOC=61", "not reported: memory"):
        assert words in result.stdout


@pytest.mark.parametrize(("has_zones", "status"), [(False, 1), (True, 0)])
def test_unasked_it_fails_only_where_nothing_can_be_read(tmp_path, monkeypatch, has_zones, status):
    tree = SysfsTree(tmp_path / "sys")
    if has_zones:
        tree.spark(61)
    monkeypatch.setattr(doctor, "local_specs", lambda: (f"sysfs:{tmp_path / 'nowhere'}", tree.spec))
    assert main(["doctor", "--state-dir", str(tmp_path)]) == status


def test_a_forbidden_driver_is_a_fault_with_a_fix(tmp_path):
    driver = FakeNvml(tmp_path)
    driver.set(init_error=4)
    result = run_cli("doctor", "--source", "nvml", "--json", env=driver.env)
    nvml = json.loads(result.stdout)["sources"][0]
    assert (result.returncode, nvml["state"]) == (1, "forbidden")
    assert "/dev/nvidia" in nvml["fix"]


def test_a_source_that_was_asked_for_must_answer(tmp_path):
    (tmp_path / "file").touch()
    spec = f"scrape:http://ops:s3cret@127.0.0.1:{free_port()}"
    result = run_cli("doctor", "--source", spec, "--state-dir", tmp_path / "file/state")
    assert result.returncode == 1 and "s3cret" not in result.stdout + result.stderr
    for words in ("absent", "Fix: Check the URL", "cannot be written", "thermoledger report"):
        assert words in result.stdout


def test_a_slow_exporter_is_called_coarse():
    text = dcgm_text([{"GPU_TEMP": 60, "POWER_USAGE": 300}], model="\x1b[2J")
    with serving(lambda _: text) as url:
        output = run_cli("doctor", "--source", f"scrape:{url}").stdout
    assert "too coarse" in output and "-c 1000" in output and "THERMAL_VIOLATION" in output
    assert "\x1b" not in output


def test_a_quick_exporter_is_not(open_source, monkeypatch):
    monkeypatch.setattr(checkup, "POLL_INTERVAL_S", 0.02)
    powers_w = itertools.count(300)
    with serving(lambda _: dcgm_text([{"GPU_TEMP": 60, "POWER_USAGE": next(powers_w)}])) as url:
        found = checkup.check(open_source(f"scrape:{url}"))
    assert found.readings and not found.is_coarse
