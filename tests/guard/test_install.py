"""`install`, its upgrade and `uninstall`, over real guards and a stand-in for systemd."""

import io
import os
import socket
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.guard.rig import COOL_C, HOT_C
from tests.support.fake_nvml import FakeNvml
from tests.support.processes import THERMOLEDGER, eventually, running
from thermoledger.cli.main import main
from thermoledger.guard.state.clock_lease import ClockLease
from thermoledger.guard.systemd import manager, units
from thermoledger.ledger.ledger import open_ledger
from thermoledger.trials.caps import holding_caps

ROOT = Path(__file__).parents[2]
FIRST_RELEASE = "dd249da"
AS_USER = """
import sys
from thermoledger.guard import units
units.is_system = lambda: False
sys.executable = sys.argv.pop(1)
from thermoledger.cli.main import main
sys.exit(main())
"""


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)
    return path


@pytest.fixture
def log(tmp_path, monkeypatch):
    """Puts the stand-in on the PATH, and gives a reader of the guard's log."""
    fake = Path(__file__).with_name("fake_systemd.py")
    script(tmp_path / "bin/systemctl", f'exec {sys.executable} -IS {fake} "$@"')
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setattr(units, "is_system", lambda: False)
    monkeypatch.setattr(manager, "LINGER_DIR", tmp_path / "linger")
    yield (tmp_path / "log").read_text
    manager.call("stop", units.GUARD_UNIT)


def install_words(rig, *flags):
    return ["install", "--only=guard", "--start", *rig.words(*rig.marking(), *flags)[1:]]


def first_release_python(folder):
    done = subprocess.run(["git", "archive", FIRST_RELEASE, "src"], cwd=ROOT, capture_output=True)
    if done.returncode:
        pytest.skip(f"this copy has no git history with {FIRST_RELEASE}")
    with tarfile.open(fileobj=io.BytesIO(done.stdout)) as archive:
        archive.extractall(folder, filter="data")
    return script(folder / "python", f'PYTHONPATH={folder / "src"} exec {sys.executable} "$@"')


def test_an_upgrade_from_the_first_release_keeps_the_episode(rig, log, tmp_path):
    old = first_release_python(tmp_path / "old")
    subprocess.run([old, "-c", AS_USER, old, *install_words(rig)], check=True)
    unit = tmp_path / "systemd/user" / units.GUARD_UNIT
    flags = units.flags_of(unit.read_text())
    rig.heat(HOT_C)
    eventually(lambda: log().count("[action_done]") == 2)

    assert main(["install", "--upgrade"]) == 0
    assert f"ExecStart={sys.executable} " in unit.read_text()
    assert units.flags_of(unit.read_text()) == flags
    assert "[resumed]" in log() and "unclean_shutdown" not in log()
    rig.let_polls_pass()
    rig.await_marks("warn", "critical")
    rig.heat(COOL_C)
    rig.await_marks("warn", "critical", "recover")

    pid = (tmp_path / "pid").read_text()
    assert main(["install", "--upgrade"]) == 0
    assert (tmp_path / "pid").read_text() == pid


@pytest.mark.parametrize("is_upgrade", [False, True])
def test_the_server_is_told_where_its_guard_listens(tmp_path, is_upgrade):
    words = ["install", "--unit-dir", str(tmp_path)]
    if is_upgrade:
        old = first_release_python(tmp_path / "old")
        subprocess.run([old, "-c", AS_USER, old, *words], check=True)
    for _ in range(2):
        assert main([*words, *["--upgrade"] * is_upgrade]) == 0
        flags = units.flags_of((tmp_path / units.SERVER_UNIT).read_text())
        assert flags.count("--guard=http://127.0.0.1:9471") == 1


def test_amending_a_cap_keeps_the_other_flags(tmp_path):
    words = ["install", "--unit-dir", str(tmp_path), "--amend"]
    assert main([*words, "--max-clock=2200", "--engine=docker:vllm", "--ceiling=85"]) == 0
    guard, server = (tmp_path / name for name in (units.GUARD_UNIT, units.SERVER_UNIT))
    before, served = units.flags_of(guard.read_text()), server.read_text()
    assert main([*words, "--max-clock=1900"]) == 0
    assert set(units.flags_of(guard.read_text())) ^ set(before) == {
        "--max-clock=2200",
        "--max-clock=1900",
    }
    assert server.read_text() == served
    assert main([*words, "--warn=95", "--critical=90"]) == 1


def test_tune_finds_the_installed_guard_and_keeps_its_result_with_the_server(tmp_path, monkeypatch):
    monkeypatch.setattr(units, "default_unit_dir", lambda: tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "root"))
    for name in ("THERMOLEDGER_STATE_DIR", "XDG_STATE_HOME", "SUDO_USER"):
        monkeypatch.delenv(name, raising=False)
    state = tmp_path / "state"
    assert main(["install", "--unit-dir", str(tmp_path), "--state-dir", str(state)]) == 0
    with open_ledger(state):
        table = tmp_path / "sweep.csv"
        table.write_text("clock_mhz,tokens_per_s,power_w\n1980,100,500\n1500,99,300\n")
        assert main(["tune", "--table", str(table)]) == 0
    with open_ledger(state) as ledger, ledger.database.reading() as connection:
        assert connection.execute("SELECT 1 FROM documents WHERE kind = 'result'").fetchall()
    nvml = FakeNvml(tmp_path / "driver")
    guard = "guard", "--source=nvml", "--state-dir", state, "--max-clock=1800", "--interval=0.1"
    with running(*THERMOLEDGER, *guard, env=nvml.env), nvml:
        eventually(lambda: ClockLease.is_served(state))
        with holding_caps("clock_mhz", [nvml.uuid(0)], tmp_path / "roots-own", None) as caps:
            assert caps.through_guard


def test_new_flags_keep_the_episode_bad_ones_keep_the_unit_and_uninstall_undoes(
    rig, log, tmp_path, caplog
):
    assert main(install_words(rig)) == 0
    assert "enable-linger" in caplog.text
    rig.heat(HOT_C)
    eventually(lambda: log().count("[action_done]") == 2)
    assert main(install_words(rig, "--hold=0.3")) == 0
    unit = tmp_path / "systemd/user" / units.GUARD_UNIT
    text = unit.read_text()

    assert main(install_words(rig, "--warn=95")) == 1
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert main(install_words(rig, f"--listen=127.0.0.1:{taken.getsockname()[1]}")) == 1
    assert unit.read_text() == text and manager.is_running(units.GUARD_UNIT)
    rig.await_marks("warn", "critical")

    manager.call("kill", "--signal=SIGKILL", units.GUARD_UNIT)
    assert main(["uninstall"]) == 0
    rig.await_marks("warn", "critical", "recover")
    assert not unit.exists()


def test_no_flag_is_dropped_in_silence(tmp_path, caplog, capsys):
    def flags(name, *words):
        assert main(["install", f"--unit-dir={tmp_path}", *words]) == 0
        return set(units.flags_of((tmp_path / name).read_text()))

    given = {"--listen=127.0.0.1:21790", "--interval=2"}
    assert flags(units.SERVER_UNIT, "--only=serve", *given) >= given
    odd = """--on-warn=sh -c 'echo "100%% $$HOME" \\\\x41 é ;\n'"""
    given = {"--webhook=http://127.0.0.1:1/a", "--webhook=http://127.0.0.1:1/b?c=%20", odd}
    assert flags(units.GUARD_UNIT, "--on-warn=true", *given) >= given
    assert "--on-warn takes one value" in caplog.text
    assert main(["install", f"--unit-dir={tmp_path}", "--only=serve", "--ceiling=80"]) == 1
    assert "--ceiling is for the guard" in capsys.readouterr().err


def test_the_services_own_token_lets_install_accept_an_open_address(rig, log, monkeypatch):
    monkeypatch.setattr(os, "environ", dict(os.environ))
    words = ["install", f"--source={rig.tree.spec}", "--listen=0.0.0.0:21791"]
    assert main(words) == 1
    units.environment_file().parent.mkdir()
    units.environment_file().write_text('# tokens\nTHERMOLEDGER_READ_TOKEN="r3ad"\n')
    assert main(words) == 0
