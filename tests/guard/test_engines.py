"""`--engine`, reloads and the order of stops and starts, with the real process."""

import os
import pty
import re
import signal
import subprocess

import pytest

from tests.guard.rig import COOL_C, HOT_C, HURRIED, WARM_C, FakeDocker, fake_systemctl
from tests.support.processes import THERMOLEDGER, eventually
from tests.support.sysfs_tree import write
from thermoledger.actuators.actions.command import Command
from thermoledger.actuators.registry import open_engine
from thermoledger.cli.main import main
from thermoledger.control.guard.engines import Goal
from thermoledger.guard.acting.engines import EngineDriver
from thermoledger.guard.reporting.events import EventLog
from thermoledger.guard.state.journal import Journal

ENGINE = "--engine=docker:vllm"
RELEASED = ("--on-critical=docker stop vllm", "--on-recover=docker start vllm")


def test_it_stops_again_what_is_restarted_and_starts_only_what_it_stopped(rig, docker, engine):
    rig.start(ENGINE, f"--ledger={engine.url}", launcher=HURRIED)
    rig.heat(HOT_C)
    rig.await_log("Stopped the container vllm.")
    eventually(lambda: rig.status()["stopped_engines"] == ["docker:vllm"])
    docker.set_running(True)
    rig.await_log("[engine_stopped]", 2)
    rig.heat(COOL_C)
    rig.await_log("Started the container vllm. It was down for")
    assert "peaked at 96 °C. Done: stop the container vllm." in rig.log()

    docker.set_running(False)
    rig.heat(HOT_C)
    rig.await_log("Leaving the container vllm alone")
    rig.heat(COOL_C)
    rig.await_log("[recovery]", 2)
    rig.stop()
    assert docker.calls() == ["stop", "stop", "start"]
    events = [event for batch in engine.documents("/api/v1/events") for event in batch]
    [started] = [event for event in events if event["code"] == "engine_started"]
    assert started["numbers"]["down_s"] >= 0.2


def test_sigterm_on_a_hot_box_leaves_the_start_owed_and_ctrl_c_and_restore_pay_it(rig, docker):
    rig.heat(HOT_C)
    with docker.fault("stop.hangs"):
        rig.start(ENGINE)
        eventually(docker.calls)
        rig.process.terminate()
    assert rig.process.wait(60) == 0
    rig.await_log("Leaving the container vllm stopped, since the box is hot or unread")
    assert not docker.is_running()

    rig.heat(88)  # no longer critical, and not yet cool
    rig.start(ENGINE)
    rig.let_polls_pass()
    assert (rig.status()["state"], docker.is_running()) == ("critical", False)
    rig.process.send_signal(signal.SIGINT)
    assert (rig.process.wait(60), docker.is_running()) == (0, True)

    rig.heat(HOT_C)
    rig.start(ENGINE)
    rig.await_log("[engine_stopped]")
    rig.kill()
    assert (rig.restore("hardware").returncode, docker.is_running()) == (0, False)
    assert (rig.restore().returncode, docker.is_running()) == (0, True)


def test_sigterm_on_a_box_that_has_cooled_starts_the_engine(rig):
    units = fake_systemctl(rig.folder / "units", rig.env)
    write(units / "vllm.service", "active")
    rig.heat(HOT_C)
    rig.start("--engine=systemd:vllm.service", "--hold=600")
    rig.await_log("Stopped the unit vllm.service.")
    rig.heat(COOL_C)
    eventually(lambda: "Cool for" in rig.status()["reason"])
    rig.let_polls_pass(3)
    rig.stop()
    assert (units / "vllm.service").read_text() == "active\n"


@pytest.mark.parametrize("flags", [[ENGINE], RELEASED], ids=["engine", "on-recover"])
def test_a_start_that_fails_stays_owed_and_visible_even_through_a_crash(rig, docker, flags):
    rig.heat(HOT_C)
    rig.start(*flags, launcher=HURRIED)
    docker.await_running(False)
    with docker.fault("start.fails"):
        rig.heat(COOL_C)
        rig.await_log("[action_owed]")
        [owed] = eventually(lambda: rig.status()["owed"])
        assert re.search("start .*vllm", owed)
        assert rig.status()["state"] == "warning"
        assert "thermoledger_guard_owed_actions 1" in rig.get("/metrics")
        rig.process.terminate()
        assert rig.process.wait(60) == 1
        rig.start(*flags, launcher=HURRIED)
        rig.await_log("[action_owed]")
    rig.await_log("[action_paid]")
    rig.await_state("normal")
    assert docker.is_running()


@pytest.mark.parametrize("crash", [False, True])
@pytest.mark.parametrize("flags", [[ENGINE], RELEASED], ids=["engine", "on-recover"])
def test_heat_that_returns_during_a_slow_start_ends_with_a_stop(rig, docker, flags, crash):
    rig.heat(HOT_C)
    rig.start(*flags, launcher=HURRIED)
    docker.await_running(False)
    with docker.fault("start.hangs"):
        rig.heat(COOL_C)
        eventually(lambda: "start" in docker.calls())
        rig.heat(99)
        if crash:
            rig.kill()
            rig.start(*flags, launcher=HURRIED)
        rig.await_state("critical")
        rig.let_polls_pass()
        stops = docker.calls().count("stop")
    eventually(lambda: docker.calls().count("stop") > stops)
    docker.await_running(False)


def test_sigterm_during_a_slow_stop_still_ends_with_the_recovery(rig, docker):
    rig.heat(HOT_C)
    with docker.fault("stop.hangs"):
        rig.start(*RELEASED)
        eventually(docker.calls)
        rig.process.terminate()
        with pytest.raises(subprocess.TimeoutExpired):
            rig.process.wait(1.5)
    assert rig.process.wait(60) == 0
    assert (docker.calls(), docker.is_running()) == (["stop", "start"], True)
    rig.await_log("run docker stop vllm: done")
    rig.await_log("run docker start vllm: done")


def test_a_gpu_that_left_while_hot_is_still_missed_after_a_crash(rig, gpu):
    nvml = gpu("h100", 2)
    docker = FakeDocker(rig.folder / "podman", rig.env, "podman")
    flags = ("--source=nvml", "--engine=podman:vllm")
    nvml.set(1, die_c=99)
    rig.start(*flags)
    rig.await_log("[engine_stopped]")
    nvml.set(1, lost=1)
    rig.await_state("blind")
    rig.kill()
    rig.start(*flags)
    rig.await_state("blind")
    rig.let_polls_pass()
    assert not docker.is_running()
    rig.kill()
    nvml.set(1, lost=0, die_c=40)
    rig.start(*flags)
    docker.await_running(True)


def test_sighup_takes_good_settings_refuses_bad_ones_and_keeps_the_episode(rig, gpu):
    nvml = gpu("gb10")
    docker = FakeDocker(rig.folder / "docker", rig.env)
    rig.heat(HOT_C)
    rig.start("--source=nvml", ENGINE, *rig.marking(), config="[guard]\nmax_clock_mhz=2200")
    rig.await_log("[engine_stopped]")
    calls = len(nvml.calls())
    for count, mistake in enumerate(("wran_c=1", "warn_c=95"), 1):  # The second needs the sensors.
        (rig.folder / "settings.toml").write_text(f"[guard]\n{mistake}")
        rig.process.send_signal(signal.SIGHUP)
        rig.await_log("[reload_refused]", count)
    (rig.folder / "settings.toml").write_text("[guard]\nmax_clock_mhz=2000")
    rig.process.send_signal(signal.SIGHUP)
    rig.await_log("[reloaded]")
    assert (rig.status()["state"], rig.status()["clock_cap_mhz"]) == ("critical", 2000)
    assert {call[-1] for call in nvml.calls()[calls:]} == {2200, 2000}  # never lifted
    rig.heat(COOL_C)
    rig.await_marks("warn", "critical", "recover")
    docker.await_running(True)
    assert docker.calls() == ["stop", "start"]


def test_a_terminal_that_closes_still_stops_the_guard(rig):
    rig.heat(WARM_C)
    ours, theirs = pty.openpty()
    command = ["setsid", "--ctty", "--wait", *THERMOLEDGER, *rig.words(*rig.marking())]
    with subprocess.Popen(command, stdin=theirs, stderr=theirs) as process:
        try:
            rig.await_marks("warn")
        finally:
            os.close(theirs)
            os.close(ours)
        assert process.wait(60) == 0
    assert rig.marks() == ["warn", "recover"]


def test_a_mistaken_engine_is_refused_but_never_keeps_a_service_from_guarding(
    rig, docker, capsys, monkeypatch
):
    monkeypatch.setenv("PATH", rig.env["PATH"])
    monkeypatch.setattr("signal.signal", lambda *_: None)
    (docker.folder / "vllm.rm").touch()
    for spec, message in (
        ("docker:vllm", "stopping it would remove it"),
        ("docker:vlm", "no container named vlm"),
        ("vllm", "docker:NAME, podman:NAME, systemd:NAME"),
        ("docker:--all", "is not an engine"),
    ):
        assert main(rig.words(f"--engine={spec}")) == 1
        assert message in capsys.readouterr().err
    rig.env["NOTIFY_SOCKET"] = str(rig.folder / "manager")
    rig.start("--engine=docker:vlm")
    assert rig.status()["armed"]


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("sudo systemctl stop vllm.service", "run sudo stop vllm.service"),
        ("docker stop -t 5 vllm", "run docker stop"),
        ("./engine.sh start s3cret", "run ./engine.sh start"),
        ("curl https://example.invalid/s3cret", "run curl"),
    ],
)
def test_a_command_is_named_by_its_verb_and_shows_no_other_argument(command, shown):
    assert Command(on="critical", run=command).describe() == shown


def test_an_engine_that_refused_to_stop_and_was_then_stopped_by_hand_is_not_started(
    rig, docker, monkeypatch
):
    monkeypatch.setenv("PATH", rig.env["PATH"])
    journal = Journal(rig.state_dir)
    driver = EngineDriver("docker:vllm", open_engine("docker:vllm"), journal, EventLog("box"))
    driver.goal = Goal.STOPPED
    with docker.fault("stop.fails"):
        driver.reconcile()
    assert driver.failures == 1
    docker.set_running(False)
    driver.goal = Goal.RUNNING
    driver.reconcile()
    journal.close()
    assert not docker.is_running()
