"""The real process through whole episodes, with the faults that it has to bear."""

import fcntl
import json
import os
import shutil
import socket
import sys
import threading
import urllib.error
import urllib.request
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.guard.rig import COOL_C, HOT_C, WARM_C, Rig, fake_systemctl
from tests.support.processes import THERMOLEDGER, eventually, free_port, running
from tests.support.sysfs_tree import write
from thermoledger.sources.base import SourceError
from thermoledger.sources.guard import GuardSource

STEPPING_CLOCK = """
import pathlib, sys, time
from thermoledger.cli.main import main
offset, real = pathlib.Path(sys.argv.pop(1)), time.time
time.time = lambda: real() + float(offset.read_text())
sys.exit(main())
"""


IMPATIENT = """
import sys
from thermoledger.cli.main import main
from thermoledger.control.guard import ladder
from thermoledger.guard.acting import tasks
ladder.REMINDER_S = tasks.LONGEST_UNDO_WAIT_S = 0.2
sys.exit(main())
"""


def batch_action(engine, rung, size, extra=""):
    return f"""
        [[guard.actions]]
        type = "http"
        on = "{rung}"
        url = "{engine.url}/v1/config"
        body = {{ max_batch_size = {size} }}
        undo_body = '{{"max_batch_size": null}}'
        {extra}
    """


def batch_sizes(engine):
    return [document["max_batch_size"] for document in engine.documents("/v1/config")]


def test_it_climbs_and_descends_once_per_episode_within_two_polls(rig, engine):
    tell = (f"--webhook={engine.url}/hook/secret", f"--ledger={engine.url}")
    rig.start(*rig.marking(), *tell, config=batch_action(engine, "critical", 2))
    for episode in (1, 2):
        before = ["warn", "critical", "recover"] * (episode - 1)
        rig.heat(WARM_C)
        rig.await_marks(*before, "warn")
        for temp_c in (HOT_C, 88, HOT_C):
            rig.heat(temp_c)
            rig.let_polls_pass(8)
        eventually(lambda n=episode: len(batch_sizes(engine)) == 2 * n - 1)
        rig.await_marks(*before, "warn", "critical")
        rig.heat(COOL_C)
        rig.await_marks(*before, "warn", "critical", "recover")
    rig.stop()

    assert rig.marks() == ["warn", "critical", "recover"] * 2
    assert batch_sizes(engine) == [2, None] * 2
    rungs = ["warning", "critical", "recovery"] * 2
    assert [notice["rung"] for notice in engine.documents("/hook/secret")] == rungs
    events = [event for batch in engine.documents("/api/v1/events") for event in batch]
    assert [event["code"] for event in events if event["code"] in rungs] == rungs
    assert events[0]["numbers"] == {"temperature_c": WARM_C, "threshold_c": 90}
    assert "secret" not in rig.log()
    hot_states = [entry.row.state for entry in rig.rows() if HOT_C in entry.row.values]
    assert hot_states[:2] == ["warning", "critical"]


def test_without_actions_it_only_says_what_it_would_do(rig):
    rig.start()
    assert "Profile spark" in rig.log()
    assert "board (7 sensors): warning at 90 °C, critical at 94 °C" in rig.log()
    rig.heat(HOT_C)
    rig.await_log("Not armed; would shed the load")
    assert rig.status()["armed"] is False


def test_one_bare_zone_is_guarded_by_the_flags_and_may_come_and_go(rig):
    shutil.rmtree(rig.tree.root)
    sensor = rig.tree.thermal / "thermal_zone0/temp"
    write(sensor, 50_000)
    rig.start(*rig.marking(), "--warn=75", "--critical=82")
    sensor.write_text("75000")
    rig.await_marks("warn")
    sensor.write_text("82000")
    rig.await_marks("warn", "critical")
    shutil.rmtree(rig.tree.root)
    rig.await_marks("warn", "critical", "blind")
    write(sensor, 70_000)
    rig.await_marks("warn", "critical", "blind", "recover")


def test_a_command_gets_its_reason_whatever_the_locale_and_the_sensors_name(rig):
    rig.env |= {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    rig.tree.zone("T\0X", WARM_C)
    rig.start(f"--on-warn={rig.mark('$THERMOLEDGER_REASON')}")
    eventually(lambda: "°C;" in rig.marks())


def test_zones_that_are_frozen_from_the_start_raise_the_blind_alarm(rig):
    rig.tree.spark(-5)
    rig.start(*rig.marking())
    rig.await_marks("blind")
    rig.tree.spark(COOL_C)
    rig.await_marks("blind", "recover")


def test_while_it_stays_critical_what_failed_is_tried_again_and_what_worked_is_not(rig, engine):
    units = fake_systemctl(rig.folder / "units", rig.env)
    write(units / "engine.service", "active")
    engine.answer = lambda _: 503
    rig.start(
        *rig.marking(),
        "--stop-unit=engine.service",
        config=batch_action(engine, "critical", 2, "retries = 0"),
        launcher=(sys.executable, "-c", IMPATIENT),
    )
    rig.heat(HOT_C)
    rig.await_log("[action_failed]")
    rig.await_log("stop engine.service: done")
    engine.answer = lambda _: 200
    write(units / "engine.service", "active")
    eventually(lambda: (units / "engine.service").read_text() == "inactive\n")
    eventually(lambda: batch_sizes(engine))
    rig.await_log("[still_critical]", rig.log().count("[still_critical]") + 2)
    assert batch_sizes(engine) == [2]
    rig.await_marks("warn", "critical")


def hang(path):
    os.mkfifo(path.with_name("pipe"))
    path.with_name("pipe").replace(path)


@pytest.mark.parametrize(
    "fault",
    [hang, Path.unlink, lambda path: write(path, 345_000), lambda path: write(path, 0)],
    ids=["hangs", "vanishes", "reads 345", "reads 0"],
)
def test_a_hot_sensor_that_fails_is_blind_until_it_is_back(rig, fault):
    rig.start(*rig.marking(), config="[guard]\nblind_after_s = 0.5")
    sensor = rig.heat(HOT_C) / "temp"
    rig.await_marks("warn", "critical")
    fault(sensor)
    rig.await_state("blind")
    rig.let_polls_pass()
    rig.await_marks("warn", "critical", "blind")
    rig.heat(COOL_C)
    rig.await_marks("warn", "critical", "blind", "recover")


def test_a_driver_that_hangs_is_blind_while_the_zones_still_guard(rig, gpu):
    nvml = gpu("gb10")
    rig.start("--source=nvml", *rig.marking())
    threads = len(os.listdir(f"/proc/{rig.process.pid}/task"))
    nvml.set(hang=1)
    rig.await_marks("blind")
    rig.heat(HOT_C)
    rig.await_marks("blind", "warn", "critical")
    eventually(lambda: len(os.listdir(f"/proc/{rig.process.pid}/task")) <= threads)
    rig.heat(COOL_C)
    rig.await_state("blind")
    nvml.set(hang=0)
    rig.await_marks("blind", "warn", "critical", "recover")


def test_a_source_that_never_answers_is_blind(rig):
    rig.start(f"--source=sysfs:{rig.folder}/mistyped", *rig.marking())
    rig.await_marks("blind")
    assert "mistyped" in rig.status()["reason"]


def test_an_action_that_hangs_delays_nothing_and_is_killed_on_recovery(rig):
    stuck = rig.mark("warn", f"echo $$ > {rig.folder}/pid; exec sleep 900")
    config = f'[[guard.actions]]\ntype="command"\non="warning"\ntimeout_s=900\nrun="""{stuck}"""'
    rig.start(*rig.marking()[1:], config=config, launcher=(sys.executable, "-c", IMPATIENT))
    rig.heat(HOT_C)
    rig.await_marks("warn", "critical")
    process = Path("/proc", eventually(lambda: (rig.folder / "pid").read_text().strip()))
    assert process.exists()
    rig.heat(COOL_C)
    rig.await_marks("warn", "critical", "recover")
    eventually(lambda: not process.exists())


def test_an_action_is_timed_out_and_retried(rig):
    config = '[[guard.actions]]\ntype="command"\non="warning"\ntimeout_s=0.1\nretries=1\n'
    rig.start(config=config + 'run=["sleep", "900"]')
    rig.heat(WARM_C)
    rig.await_log("try 2 to run sleep failed: was still running after 0.1 s")


def test_an_undo_is_tried_until_it_works(rig, engine):
    rig.env["ENGINE_KEY"] = "k3y"
    rig.start(config=batch_action(engine, "warning", 4, 'retries = 0\ntoken_env = "ENGINE_KEY"'))
    statuses = iter([200, 503, 200])
    engine.answer = lambda _: next(statuses)
    rig.heat(WARM_C)
    rig.await_log("[action_done]")
    rig.heat(COOL_C)
    eventually(lambda: batch_sizes(engine) == [4, None])
    assert engine.authorizations == ["Bearer k3y"] * 3


def test_a_late_warning_request_does_not_overwrite_the_critical_one(rig, engine):
    release = threading.Event()
    engine.answer = lambda body: 200 if body["max_batch_size"] != 4 or release.wait(60) else 500
    patient = "timeout_s = 200"
    rig.start(
        config=batch_action(engine, "warning", 4, patient) + batch_action(engine, "critical", 2)
    )
    rig.heat(HOT_C)
    eventually(lambda: batch_sizes(engine) == [2])
    release.set()
    eventually(lambda: batch_sizes(engine) == [2, 4, 2])


def test_only_a_unit_that_the_guard_stopped_is_started(rig):
    units = fake_systemctl(rig.folder / "units", rig.env)
    write(units / "engine.service", "active")
    write(units / "resting.service", "inactive")
    rig.start("--stop-unit=engine.service", "--stop-unit=resting.service")
    rig.heat(HOT_C)
    rig.await_log("stop engine.service: done")
    rig.await_log("[action_skipped]")
    assert (units / "engine.service").read_text() == "inactive\n"
    rig.kill()
    rig.heat(COOL_C)
    rig.start()
    rig.await_log("[action_undone]")
    rig.stop()
    assert (units / "engine.service").read_text() == "active\n"
    assert (units / "resting.service").read_text() == "inactive\n"


def test_a_clock_that_steps_neither_ends_nor_prolongs_the_hold(rig):
    offset = rig.folder / "offset"
    write(offset, 0)
    launcher = (sys.executable, "-c", STEPPING_CLOCK, offset)
    rig.start(*rig.marking(), "--hold=1.5", launcher=launcher)
    rig.heat(HOT_C)
    rig.await_marks("warn", "critical")
    rig.heat(COOL_C)
    for offset_s in (86_400, -86_400):
        rig.let_polls_pass(4)
        write(offset, offset_s)
    rig.await_marks("warn", "critical", "recover")
    rig.stop()
    rows = [entry.row for entry in rig.rows()]
    last_hot = max(row.monotonic_s for row in rows if HOT_C in row.values)
    recovered = min(r.monotonic_s for r in rows if r.state == "normal" and r.monotonic_s > last_hot)
    assert recovered - last_hot >= 1.5
    assert max(row.time_s for row in rows) - min(row.time_s for row in rows) > 86_000


def test_a_log_that_nobody_reads_does_not_stop_it(rig):
    unread, full = os.pipe()
    os.write(full, bytes(fcntl.fcntl(full, fcntl.F_GETPIPE_SZ)))
    rig.heat(HOT_C)
    with running(*THERMOLEDGER, *rig.words(*rig.marking()), stderr=full):
        rig.await_marks("warn", "critical")
    os.close(unread)
    os.close(full)


def test_zones_without_names_do_not_stand_in_for_a_hot_one_that_left(rig):
    for name in rig.tree.thermal.glob("*/device/path"):
        name.unlink()
    rig.start(*rig.marking(), config="[guard]\nblind_after_s = 0.5")
    zone = rig.heat(HOT_C)
    rig.await_marks("warn", "critical")
    zone.rename(rig.folder / "gone")
    rig.await_state("blind")
    rig.let_polls_pass()
    rig.await_marks("warn", "critical", "blind")


def test_two_guards_cannot_share_a_node_or_a_state(rig, tmp_path):
    rig.start()
    assert "another guard" in rig.refusal(f"--state-dir={tmp_path / 'elsewhere'}")
    neighbour = Rig(tmp_path / "neighbour")
    assert "another guard" in neighbour.refusal(f"--state-dir={rig.state_dir}")
    try:
        neighbour.start()
    finally:
        neighbour.close()


def test_it_feeds_the_watchdog_between_slow_polls(rig):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        name = f"thermoledger-test-{os.getpid()}"
        manager.bind(f"\0{name}")
        manager.settimeout(60)
        rig.env |= {"NOTIFY_SOCKET": f"@{name}", "WATCHDOG_USEC": "300000"}
        rig.start("--interval=600")
        assert [manager.recv(99) for _ in range(4)] == [b"READY=1", *[b"WATCHDOG=1"] * 3]


def test_it_is_a_source_and_serves_metrics_behind_its_token(rig, gpu, monkeypatch):
    nvml = gpu("gb10")
    rig.env["THERMOLEDGER_READ_TOKEN"] = "r3ad"
    rig.start("--source=nvml", "--interval=600")
    with pytest.raises(urllib.error.HTTPError, match="401"):
        rig.get("/metrics", "wrong")
    with pytest.raises(SourceError, match="THERMOLEDGER_READ_TOKEN"):
        GuardSource(rig.url).read(1000)
    assert rig.get("/healthz") == "OK\n"

    monkeypatch.setenv("THERMOLEDGER_READ_TOKEN", "r3ad")
    readings = {each.device.kind: each for each in GuardSource(rig.url).read(1000)}
    assert readings["gpu"].device.id == nvml.uuid()
    assert readings["gpu"].device.limits.max_clock_mhz == 3003
    assert (readings["gpu"].values["die"], readings["gpu"].values["board"]) == (45, COOL_C)
    assert 700 < readings["host"].time_s <= 1000
    samples = {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(rig.get("/metrics", "r3ad"))
        for sample in family.samples
    }
    assert samples["thermoledger_guard_state", "normal"] == 1
    assert samples["thermoledger_guard_temperature_celsius", nvml.uuid(), "die"] == 45
    assert samples["thermoledger_guard_threshold_celsius", nvml.uuid(), "die", "critical"] == 82


def test_a_server_keeps_its_readings_and_its_events(rig):
    address = f"127.0.0.1:{free_port()}"

    def served(route):
        with urllib.request.urlopen(f"http://{address}/api/v1/{route}") as reply:
            return json.load(reply)

    rig.heat(HOT_C)
    rig.start(f"--ledger=http://{address}", "--interval=0.5")
    flags = (f"--source=guard:{rig.url}", f"--state-dir={rig.folder}/ledger", "--interval=0.5")
    with running(*THERMOLEDGER, "serve", *flags, f"--listen={address}"):
        [host] = eventually(lambda: [h for h in served("devices")["hosts"] if h["sensors"]], 200)
        assert host["sensors"]["board"]["peak_c"] == HOT_C
        eventually(lambda: "critical" in [event["code"] for event in served("events")["events"]])


def test_a_running_guard_loads_no_heavy_library(rig, gpu):
    gpu("gb10")
    rig.start("--source=nvml", "--ceiling=90")
    maps = Path(f"/proc/{rig.process.pid}/maps").read_text()
    assert "msgspec" in maps
    assert not [name for name in ("numpy", "polars", "scipy", "pydantic") if name in maps]
