import json
import os

import pytest

from tests.support.processes import eventually, run_cli
from thermoledger.guard.settings import GuardSettings
from thermoledger.guard.state import postmortem
from thermoledger.guard.state.recorder import Recorder
from thermoledger.model.devices import gpu_device, host_device
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.readings import Reading
from thermoledger.sources.files import black_box

GPU, HOST = gpu_device(uuid="GPU-1", host="spark", name="NVIDIA GB10"), host_device("spark")
START_S = 1_800_000_000


def record(state_dir, zones_c, *, limit_mb=64, interval_s=1, clean=True):
    recorder = Recorder(state_dir, host="spark", interval_s=interval_s, limit_mb=limit_mb)
    for number, zone_c in enumerate(zones_c):
        gpu = {"die": 60, "power_w": 90.5, "sm_clock_mhz": 2400}
        readings = [Reading(GPU, 0, gpu), Reading(HOST, 0, {"board": zone_c})] if zone_c else []
        recorder.record(START_S + number * interval_s, number * interval_s, "normal", readings)
        if recorder.waiting_polls > 250:
            eventually(lambda: not recorder.waiting_polls)
    recorder.close()
    last = black_box.segments(state_dir)[-1]
    eventually(lambda: last.read_bytes().endswith(black_box.CLEAN_STOP + b"\n"))
    if not clean:
        last.write_bytes(last.read_bytes().removesuffix(black_box.CLEAN_STOP + b"\n"))
    return last


@pytest.fixture(autouse=True)
def syncs(monkeypatch):
    """The size of the file at each sync. Thousands of real ones would take minutes."""
    sizes = []
    monkeypatch.setattr(os, "fdatasync", lambda file: sizes.append(os.fstat(file).st_size))
    monkeypatch.setattr("thermoledger.guard.state.recorder.free_memory_mb", lambda: 50_000)
    return sizes


def boards_c(path):
    return [
        each.values["board"] for each in black_box.read_black_box(path) if "board" in each.values
    ]


@pytest.mark.parametrize("interval_s", [0.1, 0.85, 1, 2])
def test_it_is_synced_at_least_every_2_s(tmp_path, syncs, interval_s):
    content = record(tmp_path, [70] * 60, interval_s=interval_s).read_bytes()
    synced_s = [json.loads(content[:size].splitlines()[-1])[1] for size in syncs[:-1]]
    assert max(b - a for a, b in zip(synced_s, [*synced_s[1:], 59 * interval_s], strict=True)) <= 2


def test_it_keeps_the_newest_readings_in_bounded_space(tmp_path):
    zones_c = [50 + number / 100 for number in range(4000)]
    record(tmp_path, zones_c, limit_mb=0.1)
    assert 50_000 < sum(path.stat().st_size for path in black_box.segments(tmp_path)) <= 100_000
    kept = boards_c(tmp_path)
    assert kept == pytest.approx(zones_c[-len(kept) :])


def test_a_torn_end_costs_one_line_and_the_next_run_appends(tmp_path, caplog):
    path = record(tmp_path, [70, 71], clean=False)
    path.write_bytes(path.read_bytes() + b'[1800000002,2,"nor' + bytes(4000))
    record(tmp_path, [72])
    assert black_box.is_black_box(tmp_path)
    assert black_box.is_black_box(path)
    assert boards_c(path) == [70, 71, 72]
    assert "skipped 1 damaged lines, from line 4" in caplog.text


def test_a_newer_format_is_refused_by_name(tmp_path):
    path = record(tmp_path, [70])
    path.write_bytes(path.read_bytes().replace(b'black_box":1', b'black_box":2'))
    with pytest.raises(ThermoledgerError, match="format 2"):
        boards_c(path)


def test_report_reads_it(tmp_path):
    record(tmp_path, [70] * 60 + [93] * 60)
    [device] = json.loads(run_cli("report", tmp_path, "--json").stdout)["devices"]
    assert (device["id"], device["sensors"]["die"]["peak_c"]) == ("GPU-1", 60)


@pytest.mark.parametrize(
    ("zones_c", "free_mb", "verdict"),
    [
        ([70] * 400 + [96] * 20, 50_000, "minute points to heat: board of spark at 96 °C."),
        ([70] * 400 + [91] * 20, 50_000, "heat is not certain"),
        ([96] * 300 + [70] * 120, 50_000, "does not point to heat"),
        ([70] * 400 + [140] + [70] * 19, 50_000, "does not point to heat"),
        ([70] * 420, 300, "Free memory fell to 300 MB"),
        ([70] * 400 + [None] * 20, 50_000, "heat is not ruled out"),
    ],
)
def test_heat_is_blamed_only_on_evidence(tmp_path, monkeypatch, zones_c, free_mb, verdict):
    monkeypatch.setattr("thermoledger.guard.state.recorder.free_memory_mb", lambda: free_mb)
    monkeypatch.setattr(postmortem, "boot_id", lambda: "another")
    record(tmp_path, zones_c, clean=False)
    found = postmortem.examine(tmp_path, GuardSettings())
    assert "the machine went down" in found.step.reason
    assert verdict in found.step.reason
    assert len(found.table) == 11
    assert found.table[-1].split()[-3:] == ["90.5", "2400", str(free_mb)]


def test_a_clean_stop_closes_the_matter(tmp_path):
    assert postmortem.examine(tmp_path, GuardSettings()) is None
    record(tmp_path, [96] * 5, clean=False)
    record(tmp_path, [96] * 5)
    assert postmortem.examine(tmp_path, GuardSettings()) is None
