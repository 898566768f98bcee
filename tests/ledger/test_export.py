"""`export`, and that what it writes comes back the same."""

import csv
import io
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from thermoledger import api
from thermoledger.cli.main import main
from thermoledger.ledger.ledger import open_ledger
from thermoledger.model.devices import Limits, gpu_device, host_device
from thermoledger.model.events import Event
from thermoledger.model.series import Series, Track
from thermoledger.store import events

MIDNIGHT_S = 1_767_225_600
START_S, END_S = MIDNIGHT_S - 7200, MIDNIGHT_S + 7200
LABELLED = gpu_device(
    uuid="GPU-a",
    host="n1",
    index=0,
    name='=cmd|"a", b',
    limits=Limits(slowdown_c=89, power_limit_w=700),
    labels=(("rack", "r 7&8"),),
)
PLACED = gpu_device(host="n2", index=3)
BY_BUS = replace(gpu_device(host="n2"), id="n2/0000:3B:00.0")


def track(start_s, end_s, interval_s, seed, low=50, high=90):
    time_s = np.arange(start_s, end_s, interval_s) + 0.125
    values = np.random.default_rng(seed).uniform(low, high, len(time_s)).round(3)
    return Track(time_s, values, interval_s)


@pytest.fixture
def state(tmp_path):
    """A GPU that was read every 100 s and then every 5 s, with slower counters, and two others."""
    with open_ledger(tmp_path / "state") as ledger:
        ledger.add(Series(LABELLED, {"die": track(START_S, MIDNIGHT_S, 100, 1)}))
        die = track(MIDNIGHT_S, END_S, 5, 2)
        # A gap of 90 s, which would be none at the earlier interval.
        die = die.select((die.time_s < MIDNIGHT_S + 600) | (die.time_s > MIDNIGHT_S + 690))
        slow = track(MIDNIGHT_S, END_S, 60, 3)
        counter = Track(slow.time_s, np.arange(len(slow)) * 7.0, 60)
        power = Track(die.time_s, die.values * 7, 5)
        tracks = {"die": die, "power_w": power, "nvlink_crc/3": counter, "vrm/gfx": slow}
        ledger.add(Series(LABELLED, tracks | {"vrm": slow}))
        ledger.add(Series(PLACED, {"hotspot": track(START_S, END_S, 30, 4)}))
        ledger.add(Series(BY_BUS, {"die": track(START_S, END_S, 30, 5)}))
        board = track(START_S, END_S, 30, 6)
        ledger.add(Series(host_device("n1"), {"board": board, "board/TSOC": board}))
        with ledger.database.writing() as connection:
            cap = Event(START_S, "guard", "cap", "Capped it.", "n1", numbers={"mhz": 1200})
            rest = Event(END_S, "cooldown", "start", "+Rest.", device_ids=(PLACED.id,))
            events.add(connection, [cap, rest])
    return tmp_path / "state"


def export(state, name, *words):
    path = state.with_name(name)
    assert main(["export", str(path), "--state-dir", str(state), *words]) == 0
    return path


def held(state):
    with open_ledger(state) as ledger:
        devices = [known.device for known in ledger.devices()]
    status = api.status(state, at_s=END_S)
    figures = ("id", "resolution_s", "covered_s", "gap_s", "energy_wh", "errors", "sensors")
    return devices, [[d[key] for key in figures] for d in (*status["devices"], *status["hosts"])]


@pytest.mark.parametrize("name", ["all.csv", "all.parquet"])
def test_exported_readings_give_the_same_devices_and_figures(state, name, capsys):
    again = state.with_name("again")
    assert main(["import", str(export(state, name)), "--state-dir", str(again)]) == 0
    assert held(again) == held(state)
    assert len(held(state)[1]) == 4
    assert "note" not in capsys.readouterr().err


def test_a_device_and_a_period_can_be_chosen(state):
    words = "--device", "n2/gpu3", "--since", str(MIDNIGHT_S), "--until", str(MIDNIGHT_S + 60)
    table = pl.read_parquet(export(state, "some.parquet", *words))
    assert table["ledger_id"].to_list() == ["n2/gpu3"] * 2
    assert table["time"].dt.epoch("ms").to_list() == [MIDNIGHT_S * 1000 + ms for ms in (125, 30125)]


def test_summaries_add_up_to_the_whole(state):
    whole = api.figures(api.status(state, at_s=END_S)).filter(id="GPU-a")
    for span, rows in (("day", 2), ("hour", 4)):
        table = pl.read_parquet(export(state, "s.parquet", "--summaries", span)).filter(id="GPU-a")
        assert len(table) == rows
        assert table["die_peak_c"].max() == whole["die_peak_c"].item()
        for column in ("die_minutes_above", "energy_wh"):
            assert table[column].sum() == pytest.approx(whole[column].item(), rel=1e-3)


def test_events_come_oldest_first_and_text_stays_text(state):
    def rows(*words):
        return list(csv.DictReader(io.StringIO(export(state, "e.csv", *words).read_text())))

    assert [row["reason"] for row in rows("--events")] == ["Capped it.", "'+Rest."]
    assert [row["numbers"] for row in rows("--events", "--device", "GPU-a")] == ['{"mhz": 1200.0}']
    assert rows("--device", "GPU-a")[0]["name"] == f"'{LABELLED.name}"


def test_expired_readings_are_mentioned(state, capsys):
    with open_ledger(state) as ledger, ledger.database.writing() as connection:
        connection.execute("DELETE FROM readings WHERE start_s < ?", (MIDNIGHT_S,))
    assert pl.read_parquet(export(state, "a.parquet"))["time"].dt.epoch("s").min() == MIDNIGHT_S
    assert "--summaries" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["log.csv"], "is not an export"),
        (["out.xlsx"], ".csv or .parquet"),
        (["none/out.csv"], "no folder"),
        (["out.csv", "--device", "n2/gpu4"], "n2/gpu3"),
        (["out.csv", "--since", "1h", "--until", "2h"], "before --until"),
    ],
)
def test_a_refusal_changes_no_file(state, capsys, monkeypatch, words, cause):
    monkeypatch.chdir(state.parent)
    state.with_name("log.csv").write_text("time,temp\n0,50\n")
    assert main(["export", *words, "--state-dir", str(state)]) == 1
    assert cause in capsys.readouterr().err
    assert sorted(path.name for path in state.parent.iterdir()) == ["log.csv", "state"]
    assert state.with_name("log.csv").read_text() == "time,temp\n0,50\n"
