"""The real command, over the fake driver."""

import json
import signal
import subprocess

import pytest

from tests.router.command import llama_server
from tests.support.fake_nvml import FakeNvml
from tests.support.processes import THERMOLEDGER, eventually, run_cli, running
from tests.support.sweep_plant import CLOCK_CURVE, POWER_CURVE, Plant, live_gpu


@pytest.fixture
def nvml(tmp_path):
    return FakeNvml(tmp_path / "driver")


@pytest.fixture
def words(tmp_path):
    return ["tune", "--source=nvml", "--state-dir", tmp_path, "--json"]


def sweep(nvml, *words):
    done = run_cli(*words, env=nvml.env)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def lock_mhz(nvml):
    return nvml.get(0, "locked_max_mhz")


def test_it_finds_the_knee_of_an_engine_and_puts_the_owners_limit_back(nvml, words):
    with live_gpu(nvml, Plant(POWER_CURVE, 0, noise=0.0), "power_limit_w", 20) as gpu:
        nvml.set(power_limit_mw=650_000)
        flags = "--power", "--steps=500,200", "--minutes=0.1", "--budget=30", "--streams=1"
        result = sweep(nvml, *words, "--url", gpu.url + "/v1/", *flags)
    assert [point["power_limit_w"] for point in result["points"]] == [650, 500, 200]
    assert result["install"] == "sudo thermoledger install --amend --max-power 500 --start"
    assert result["recommended"]["prefill_tokens_per_s"] > 3 * result["recommended"]["tokens_per_s"]
    assert nvml.get(0, "power_limit_mw") == 650_000


def test_it_drives_a_real_llama_server(nvml, words):
    with llama_server() as engine:
        sizes = "--streams=2", "--prompt-tokens=40", "--output-tokens=4"
        result = sweep(nvml, *words, "--url", engine.url, "--steps=1500", "--minutes=0.05", *sizes)
        refused = run_cli(
            *words,
            "--url",
            engine.url,
            "--prompt-tokens=5000",
            *sizes[::2],
            "--minutes=0.05",
            env=nvml.env,
        )
    for point in result["points"]:
        assert point["prefill_tokens_per_s"] > 0 < point["tokens_per_s"]
        assert point["tokens_per_j"] == pytest.approx(point["tokens_per_s"] / 120, rel=1e-3)
    assert ("SetGpuLockedClocks", 0, 300, 1500) in nvml.calls()
    # The fake GPU draws the same power at any clock.
    assert not result["recommended"]["is_cap"]
    assert "context size" in refused.stderr
    assert (refused.returncode, lock_mhz(nvml)) == (1, 0)


def test_a_commands_printed_speed_counts_and_its_failure_ends_the_sweep(nvml, words):
    quick = *words, "--steps=1500", "--minutes=0.05", "--"
    result = sweep(nvml, *quick, "sh", "-c", "sleep 0.1; echo 'tg: 1,234.5 t/s'")
    assert result["points"][1]["tokens_per_s"] == pytest.approx(1234.5, rel=0.02)
    done = run_cli(*quick, "sh", "-c", "echo no model; exit 7", env=nvml.env)
    assert "exited with 7, after 'no model'" in done.stderr


def test_without_the_right_to_set_clocks_it_refuses_before_any_load(nvml, words, tmp_path):
    nvml.set(denied=1)
    done = run_cli(*words, "--", "touch", tmp_path / "ran", env=nvml.env)
    assert "it needs root" in done.stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGKILL])
def test_the_clock_is_restored_and_the_load_ended_however_it_ends(nvml, words, tmp_path, ending):
    # Once the file is there, the load hangs while it holds the pipe open.
    stall = tmp_path / "stall"
    script = f"sleep 0.05; [ ! -e {stall} ] || {{ exec 9>{stall}; exec sleep 600; }}"
    command = *THERMOLEDGER, *words, "--steps=1500", "--minutes=0.1", "--", "sh", "-c", script
    with running(*command, env=nvml.env) as process:
        eventually(lambda: lock_mhz(nvml) == 1500)
        subprocess.run(["mkfifo", stall], check=True)
        with stall.open() as held:
            process.send_signal(ending)
            assert held.read() == ""
        eventually(lambda: lock_mhz(nvml) == 0)


def test_a_running_guard_applies_the_caps_and_has_its_own_back_after_a_kill(nvml, words, tmp_path):
    guard = "guard", "--source=nvml", "--state-dir", tmp_path, "--max-clock=1800", "--interval=0.1"
    with running(*THERMOLEDGER, *guard, env=nvml.env):
        eventually(lambda: lock_mhz(nvml) == 1800)
        eventually((tmp_path / "guard" / "clock-lease").exists)
        command = *THERMOLEDGER, *words, "--steps=1500", "--minutes=0.1", "--", "sleep", "0.1"
        with running(*command, env=nvml.env) as process:
            eventually(lambda: lock_mhz(nvml) == 1500)
            process.kill()
        eventually(lambda: lock_mhz(nvml) == 1800)
        assert "ResetGpuLockedClocks" not in [call[0] for call in nvml.calls()]


def test_it_backs_off_when_the_gpu_gets_too_hot(nvml, words):
    with live_gpu(nvml, Plant(CLOCK_CURVE, 0), time_scale=100) as gpu:
        gpu.plant.drift_k_per_s = 0
        flags = "--steps=1200,900", "--minutes=0.1", "--max-temp=58", "--streams=1"
        result = sweep(nvml, *words, "--url", gpu.url, *flags)
    assert result["too_hot"] == [1980]
    assert result["recommended"]["is_cap"]
    assert lock_mhz(nvml) == 0
