"""The real commands and server on wrong clocks, damaged records and full disks."""

import contextlib
import errno
import os
import signal
import subprocess
import sys
import time
from dataclasses import replace

import numpy as np
import pytest

from tests.support.components import missing
from tests.support.damage import flip_a_bit
from tests.support.exporter import dcgm_text, gpu_uuid, serving
from tests.support.processes import eventually
from tests.support.series import GPU, series_of, wandering
from tests.support.server import serving_ledger
from thermoledger import api
from thermoledger.ledger.ledger import open_ledger
from thermoledger.ledger.recording.recorder import Recorder
from thermoledger.model.readings import Reading
from thermoledger.store import schema

LIVE_GPU = replace(GPU, id=gpu_uuid("node-1", 0))


def at_95(_):
    return dcgm_text([{"GPU_TEMP": 95, "POWER_USAGE": 300 + time.time() % 100}])


def devices_of(server):
    return server.get("/api/v1/devices").json()["devices"]


def problems_of(server):
    return " ".join(server.get("/api/v1/sources").json()["job_problems"].values())


def four_gpus(state_dir):
    """With two hours each, of which the last minutes are in the journal."""
    now_s = time.time()
    with open_ledger(state_dir) as ledger:
        gpus = [replace(GPU, id=f"GPU-{index}", index=index) for index in range(4)]
        for gpu in gpus:
            ledger.add(wandering(2, 30, now_s - 7400, device=gpu))
        recorder = Recorder(ledger)
        for ago_s in (150, 120, 90):
            recorder.record("test", [Reading(gpu, now_s - ago_s, {"die": 70}) for gpu in gpus], 30)
            recorder.flush()


def test_with_the_clock_an_hour_behind_the_ledger_the_present_is_live_and_the_loss_shown(
    run, state_dir
):
    times_s = np.arange(time.time() - 3600, time.time() + 3600)
    with open_ledger(state_dir) as ledger:
        ledger.add(series_of(times_s, device=LIVE_GPU, die=np.full(len(times_s), 45)))
    assert api.status(state_dir)["devices"][0]["now"] == {}
    with (
        serving(at_95) as url,
        serving_ledger(state_dir, "--source", f"scrape:{url}", "--interval", "0.2") as server,
    ):
        eventually(lambda: "forget --all --since now" in problems_of(server))
        assert server.get("/healthz").json()["status"] == "degraded"
        eventually(lambda: api.status(state_dir)["devices"][0]["now"].get("die") == 95)
        assert devices_of(server)[0]["now"]["die"] == 95
        assert "in the future" in run("status")[1]

        assert "Nothing was changed" in run("forget", "--all", "--since", "now")[1]
        assert "in the future" in run("status")[1]
        run("forget", "--all", "--since", "now", "--yes")
        eventually(lambda: server.get("/healthz").json()["status"] == "ok")
        eventually(lambda: devices_of(server)[0]["sensors"]["die"]["peak_c"] == 95)
    assert api.status(state_dir)["devices"][0]["sensors"]["die"]["peak_c"] == 95


def test_readings_for_a_repeated_time_count_as_dropped(state_dir):
    with open_ledger(state_dir) as ledger:
        recorder = Recorder(ledger)
        for seconds, die_c in ((range(0, 600, 5), 45), (range(302, 400, 5), 95)):
            recorder.record("test", [Reading(GPU, 1e9 + s, {"die": die_c}) for s in seconds], 5)
        recorder.note_clock(is_behind=True)
        recorder.fold()
    assert (recorder.dropped_readings, "clock" in recorder.problem) == (20, True)


def test_a_server_names_damage_serves_the_rest_and_follows_repair_and_forgetting(
    run, state_dir, tmp_path
):
    four_gpus(state_dir)
    debts = {device["id"]: device["debt_minutes"] for device in api.status(state_dir)["devices"]}
    with open_ledger(state_dir) as ledger:
        flip_a_bit(ledger.database, schema.summaries, "device_id = 'GPU-0' AND span_s = 3600")
        flip_a_bit(ledger.database, schema.journal, "id = 2")
    for words in (["check"], ["backup", tmp_path / "backup"]):
        status, said = run(*words)
        assert (status, "the summary of GPU-0" in said, "journal row 2" in said) == (1, True, True)

    def served_debts():
        return {device["id"]: device["debt_minutes"] for device in devices_of(server)}

    with serving_ledger(state_dir) as server:
        eventually(lambda: served_debts() == pytest.approx(debts))
        eventually(lambda: "journal row 2 and 1 more" in problems_of(server))
        status, said = run("check", "--repair")
        assert (status, "rebuilt from finer data" in said) == (0, True)
        eventually(lambda: not problems_of(server))
        run("forget", "node-1/gpu2", "--yes")
        eventually(lambda: served_debts().keys() == debts.keys() - {"GPU-2"})
    assert len(api.status(state_dir)["devices"]) == 3
    assert (run("check")[0], run("backup", tmp_path / "whole")[0]) == (0, 0)


def test_a_frozen_exporter_loses_to_a_live_source_and_the_server_says_so(state_dir):
    frozen = dcgm_text([{"GPU_TEMP": 45, "POWER_USAGE": 80}])

    def late(request):
        return at_95(request) if asked else (503, "")

    asked = []
    with serving(lambda _: asked.append(1) or frozen) as stuck, serving(late) as live:
        sources = "--source", f"scrape:{stuck}", "--source", f"scrape:{live}"
        with serving_ledger(state_dir, *sources, "--interval", "1") as server:
            eventually(lambda: "disagree" in problems_of(server))
            eventually(lambda: devices_of(server)[0]["now"]["die"] == 95)
            assert devices_of(server)[0]["verdict"]["level"] == "critical"


@contextlib.contextmanager
def small_disk(folder):
    """Yields a function that fills it."""
    folder.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", folder]).returncode:
        missing("a tmpfs cannot be mounted here")

    def fill():
        with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
            (folder / "filler").write_bytes(bytes(2 << 20))

    try:
        yield fill
    finally:
        subprocess.run(["umount", "--lazy", folder], check=True)


def test_a_closed_ledger_on_a_full_disk_is_read_and_backed_up_elsewhere(run, state_dir, tmp_path):
    with small_disk(state_dir) as fill:
        four_gpus(state_dir)
        fill()
        status, said = run("status")
        assert (status, "node-1/gpu3" in said) == (0, True)
        assert (run("check")[0], run("backup", tmp_path / "backup")[0]) == (0, 0)
        status, said = run("forget", "node-1", "--yes")
        assert (status, "the disk is full" in said) == (1, True)
    assert run("restore", tmp_path / "backup")[0] == 0
    assert len(api.status(state_dir)["devices"]) == 4


def test_a_server_that_stops_on_a_full_disk_says_what_it_lost(run, state_dir):
    with small_disk(state_dir) as fill, serving(at_95) as url:
        words = "--source", f"scrape:{url}", "--interval", "0.1"
        with serving_ledger(state_dir, *words, stderr=subprocess.PIPE, text=True) as server:
            eventually(lambda: api.status(state_dir)["devices"])
            fill()
            eventually(lambda: not server.get("/healthz").json()["store_ok"])
            server.process.terminate()
            said = server.process.communicate()[1]
        assert server.process.returncode == 1
        assert "readings unsaved" in said.splitlines()[-1]
        assert "the disk is full" in said.splitlines()[-1]
        assert "node-1/gpu0" in run("status")[1]


@pytest.mark.parametrize("size", [0, 1])
def test_a_ledger_that_was_cut_to_nothing_is_not_taken_for_a_new_one(run, state_dir, size):
    four_gpus(state_dir)
    os.truncate(state_dir / "ledger.sqlite3", size)
    for words in (
        ["status"],
        ["serve", "--listen", "127.0.0.1:0", "--source", f"sysfs:{state_dir}"],
    ):
        status, said = run(*words)
        assert (status, f"cut to {size} bytes" in said) == (1, True)
    assert (state_dir / "ledger.sqlite3").stat().st_size == size


SIGNALLED_WHILE_COPYING = """
import os, sys
from thermoledger.cli.main import main
from thermoledger.cli.render.progress import Progress
def signal_self(progress, _):
    if progress._label == "copying":
        os.kill(os.getpid(), int(sys.argv[1]))
Progress.__call__ = signal_self
main(sys.argv[2:])
"""


def signalled(number, *words):
    command = [sys.executable, "-c", SIGNALLED_WHILE_COPYING, str(int(number)), *map(str, words)]
    assert subprocess.run(command).returncode in (128 + number, -number)


def test_a_killed_backup_or_restore_leaves_nothing_for_long(run, state_dir, tmp_path):
    four_gpus(state_dir)
    (folder := tmp_path / "backups").mkdir()
    signalled(signal.SIGTERM, "backup", folder / "a", "--state-dir", state_dir)
    assert os.listdir(folder) == []
    signalled(signal.SIGKILL, "backup", folder / "a", "--state-dir", state_dir)
    assert run("backup", folder / "a")[0] == 0
    before = (folder / "a").read_bytes()
    signalled(signal.SIGKILL, "restore", folder / "a", "--state-dir", tmp_path / "new")
    assert (os.listdir(folder), (folder / "a").read_bytes()) == (["a"], before)
    assert all(name.startswith("ledger.sqlite3") for name in os.listdir(tmp_path / "new"))
    assert api.status(tmp_path / "new")["devices"] == []


@pytest.mark.parametrize(("inner", "warned"), [("nfs4", True), ("ext4", False)])
def test_a_state_directory_on_nfs_is_warned_of(tmp_path, monkeypatch, caplog, inner, warned):
    mounts = f"nas:/a / nfs rw 0 0\nnas:/b {tmp_path}/my\\040home {inner} rw 0 0\n"
    (tmp_path / "mounts").write_text(mounts)
    monkeypatch.setattr("thermoledger.ledger.state_dir.MOUNTS", tmp_path / "mounts")
    open_ledger(tmp_path / "my home" / "state").close()
    assert ("network file system (nfs" in caplog.text) == warned
