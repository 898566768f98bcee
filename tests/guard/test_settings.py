import os
from pathlib import Path

import pytest

from tests.guard.rig import fake_systemctl
from thermoledger.cli.main import main
from thermoledger.guard.state.locks import node_paths

ACTION = "[[guard.actions]]\n"


@pytest.mark.parametrize(
    ("flags", "config", "message"),
    [
        ([], "[guard]\nwarn = 70", "unknown field `warn`"),
        ([], "[gaurd]\nwarn_c = 70", "`gaurd`"),
        ([], "[guard]\nwarn_c = nan", "guard.warn_c"),
        ([], "[guard]\nhysteresis_k = 0", "guard.hysteresis_k"),
        ([], "[guard.bands]\nmemory = {warn_c=90, critical_c=80}", "`bands.memory`"),
        ([], "[guard.bands]\ngpu = {warn_c=70, critical_c=80}", "'gpu' is no sensor"),
        ([], '[guard.bands]\n"board/TSCO" = {warn_c=70, critical_c=80}', "only board/TGPU"),
        ([], ACTION + 'type="comand"', "guard.actions[0].type"),
        ([], ACTION + 'type="command"\non="warn"\nrun="true"', "guard.actions[0].on"),
        ([], ACTION + 'type="command"\non="warning"\nrun="true"\nundoo="true"', "`undoo`"),
        ([], ACTION + 'type="command"\non="warning"\nrun="true"\nundo="no-such"', "'no-such'"),
        ([], ACTION + 'type="http"\non="warning"\nurl="localhost:80"', "`url`"),
        ([], ACTION + 'type="webhook"\nurl="http://localhost"\ntoken_env="UNSET_"', "$UNSET_"),
        ([], ACTION + 'type="fan_curve"\ncurve=[[60, 90], [80, 30]]', "`curve`"),
        ([], ACTION + 'type="fan_curve"\ncurve=[[60, 90]]\npwm="/no/pwm1"', "cannot find /no/pwm1"),
        (["--warn=85", "--critical=80"], "", "`warn_c` (85) must be below `critical_c` (80)"),
        (["--warn=95"], "", "must be below `critical_c` (--critical), 94"),
        (["--profile=sprak"], "", "`profile`"),
        (["--interval=0"], "", "guard.interval_s"),
        (["--on-warn="], "", "`on_warn`: the command is empty"),
        (["--on-warn=echo 'open"], "", "`on_warn`"),
        (["--on-critical=no-such-program now"], "", "'no-such-program' is not a program"),
        (["--stop-unit=absent.service"], "", "absent.service is not-found"),
        (["--stop-unit=*"], "", "`stop_units`"),
        (["--listen=0.0.0.0:0"], "", "needs a token"),
        (["--state-dir=/dev/null/state"], "", "--state-dir"),
        (["--json"], "", "--replay"),
    ],
)
def test_a_mistake_stops_the_start_and_is_named(rig, capsys, monkeypatch, flags, config, message):
    fake_systemctl(rig.folder / "units", rig.env)
    monkeypatch.setenv("PATH", rig.env["PATH"])
    monkeypatch.setattr("signal.signal", lambda *_: None)
    assert main(rig.words(*flags, config=config)) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("specs", [[], ["nvml"], ["sysfs"], ["nvidia-smi"], ["sysfs:/sys/../sys"]])
def test_every_guard_of_the_real_hardware_takes_the_same_lock(specs):
    assert Path("/sys") in node_paths(specs, armed=False, drives_gpus=False)


def test_an_armed_guard_of_a_remote_source_takes_it_too(tmp_path):
    remote = ["scrape:http://localhost:9400"]
    assert node_paths(remote, armed=True, drives_gpus=False) == [Path("/sys")]
    assert node_paths(remote, armed=False, drives_gpus=False) == []
    written = [f"sysfs:{tmp_path}"]
    assert node_paths(written, armed=True, drives_gpus=False) == [Path(os.path.realpath(tmp_path))]
