"""`guard --replay`, `wait`, `install` and `uninstall`."""

import json
import os
import subprocess

import pytest

from tests.guard.rig import fake_systemctl
from tests.support.components import real_data, require_program
from tests.support.processes import THERMOLEDGER, run_cli, running
from thermoledger.cli.main import main
from thermoledger.guard.systemd import units


@pytest.fixture
def replay(capsys):
    def run(path, *flags):
        assert main(["guard", f"--replay={path}", "--json", *flags]) == 0
        [host] = json.loads(capsys.readouterr().out)["hosts"]
        return host

    return run


def log_of(folder, rows):
    path = folder / "log.csv"
    path.write_text("elapsed_s,index,temp_c\n" + "".join(f"{t},{n},{c}\n" for t, n, c in rows))
    return path


def test_a_replay_shows_each_step_and_runs_nothing(tmp_path, replay):
    temps_c = [60] * 10 + [77] * 10 + [85] * 10 + [60] * 30
    rows = [(t + n / 100, n, c if n else 50) for t, c in enumerate(temps_c) for n in (0, 1)]
    found = replay(log_of(tmp_path, rows), "--hold=10", f"--on-critical=touch {tmp_path}/ran")
    steps = [(round(step["elapsed_s"]), step["code"]) for step in found["steps"]]
    assert steps == [(11, "warning"), (21, "critical"), (41, "recovery")]
    assert found["steps"][1]["would"] == "run touch"
    assert found["seconds_in"]["critical"] == pytest.approx(20)
    assert not (tmp_path / "ran").exists()


def test_a_spark_log_without_zones_says_what_it_cannot_show(tmp_path, capsys):
    path = log_of(tmp_path, [(t, 0, 86) for t in range(10)])
    assert main(["guard", f"--replay={path}", "--profile=spark-speed"]) == 0
    assert "board: no reading" in capsys.readouterr().out


def test_a_gap_in_the_log_is_blind_and_not_cool(tmp_path, replay):
    rows = [(t, 0, 85) for t in range(20)] + [(t, 0, 60) for t in range(1000, 1020)]
    found = replay(log_of(tmp_path, rows))
    assert [step["code"] for step in found["steps"] if step["would"]] == [
        "warning",
        "critical",
        "blind",
    ]
    assert found["seconds_in"]["blind"] > 900


def test_a_slower_poll_misses_a_short_spike(tmp_path, replay):
    path = log_of(tmp_path, [(t, 0, 85 if 20 <= t < 25 else 60) for t in range(100)])
    assert replay(path)["reached"]["critical"] == 1
    assert replay(path, "--interval=10")["reached"]["critical"] == 0


@pytest.mark.parametrize(
    ("name", "profile", "warnings", "criticals"),
    [
        ("gemma31b-2h", "spark", 7, 5),
        ("muse30b-3h", "spark", 6, 6),
        ("gemma31b-2h", "spark-speed", 0, 0),
        ("muse30b-3h", "spark-speed", 0, 0),
        ("long-prefill-zone", "spark", 1, 0),
        ("long-prefill-zone", "spark-speed", 1, 0),
    ],
)
def test_the_replays_in_the_manual(replay, name, profile, warnings, criticals):
    found = replay(real_data(f"custom-csv/gb10-{name}.csv"), f"--profile={profile}")
    assert found["reached"] == {"warning": warnings, "critical": criticals, "blind": 0}


def waiting(rig, *flags):
    return ["wait", "--below=65", "--interval=0.05", f"--source={rig.tree.spec}", *flags]


def test_wait_holds_until_every_sensor_has_cooled(rig):
    rig.heat(80)
    rig.tree.zone("SPARE", -5)
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with running(*THERMOLEDGER, *waiting(rig), **pipes) as process:
        assert "Waiting for 65 °C" in process.stderr.readline()
        assert process.poll() is None
        rig.heat(64)
        assert "64 °C" in process.communicate(timeout=60)[0]
        assert process.returncode == 0


def test_wait_times_out_on_heat_and_on_no_readings(rig):
    rig.heat(65)
    assert main(waiting(rig, "--timeout=0.3")) == 124
    assert main(waiting(rig, "--timeout=60", "--sensor=board/TGPU")) == 0
    assert main(waiting(rig, "--timeout=0.3", "--sensor=die")) == 124
    rig.tree.spark(345)
    assert main(waiting(rig, "--timeout=0.3")) == 124


def test_the_units_pass_systemd_analyze_and_uninstall_removes_only_them(tmp_path):
    folder = tmp_path / "units"
    odd = """sh -c 'echo "100% $HOME" \\\\ ;\n'"""
    done = run_cli("install", "--unit-dir", folder, "--max-clock=2200", f"--on-critical={odd}")
    assert done.returncode == 0, done.stderr
    paths = [folder / units.GUARD_UNIT, folder / units.SERVER_UNIT]
    verified = subprocess.run(
        [require_program("systemd-analyze"), "verify", *paths], capture_output=True, text=True
    )
    assert verified.returncode == 0
    assert "thermoledger" not in verified.stdout + verified.stderr
    text = paths[0].read_text()
    assert r'''"--on-critical=sh -c 'echo \"100%% $$HOME\" \\\\ ;\x0a'"''' in text
    for part in ("--max-clock=2200", "WatchdogSec=", "Type=notify", "--restore=hardware"):
        assert part in text

    paths[1].write_text("[Unit]\n")
    assert "not written by thermoledger" in run_cli("install", "--unit-dir", folder).stderr
    assert run_cli("uninstall", "--unit-dir", folder).returncode == 0
    assert list(folder.iterdir()) == [paths[1]]


def test_install_checks_this_machine_and_starts_the_units_and_uninstall_stops_them(
    rig, tmp_path, monkeypatch, capsys
):
    env = dict(os.environ)
    calls = fake_systemctl(tmp_path / "bin", env) / "calls"
    monkeypatch.setenv("PATH", env["PATH"])
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setenv("THERMOLEDGER_STATE_DIR", str(rig.state_dir))
    monkeypatch.setattr(units, "is_system", lambda: False)
    words = ["install", "--only=guard", "--start", f"--source={rig.tree.spec}"]
    for mistake in ("--warn=95", "--stop-unit=absent.service"):
        assert main([*words, mistake]) == 1
    assert not (tmp_path / "systemd").exists()
    calls.unlink()
    assert main(words) == 0
    assert "Profile spark" in capsys.readouterr().out
    assert "default.target" in (tmp_path / "systemd/user" / units.GUARD_UNIT).read_text()
    assert main(["uninstall"]) == 0
    verbs = [line.split()[2] for line in calls.read_text().splitlines()]
    assert verbs == ["daemon-reload", "enable", "show", "start", "disable", "daemon-reload"]


@pytest.mark.parametrize("flag", ["--on-warn=./near.sh", "--warn=nan", "--source=nvlm"])
def test_install_refuses_what_the_service_would_fail_on(tmp_path, flag):
    assert main(["install", f"--unit-dir={tmp_path / 'units'}", flag]) == 1
    assert not (tmp_path / "units").exists()
