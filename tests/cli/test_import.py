import time
from dataclasses import replace
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import pytest

from tests.support.series import GPU, series_of
from thermoledger import api
from thermoledger.ledger.ledger import open_ledger
from thermoledger.ledger.recording.recorder import Recorder
from thermoledger.model.readings import Reading


def log_of(path, times_s, die_c=60, *, zone=UTC, gpus=(0,), uuid=None):
    """`die_c` is a number, or a function of the row."""
    lines = ["timestamp, index, temperature.gpu" + (", uuid" if uuid else "")]
    for row, time_s in enumerate(times_s):
        date = f"{datetime.fromtimestamp(time_s, zone):%Y/%m/%d %H:%M:%S}"
        value = die_c(row) if callable(die_c) else die_c
        lines += [f"{date}, {gpu}, {value}" + (f", {uuid}" if uuid else "") for gpu in gpus]
    path.write_text("\n".join([*lines, ""]))
    return path


def take_in(run, log, *words):
    return run("import", log, "--host", "node-1", "--timezone", "UTC", *words)


@pytest.mark.parametrize("zone", ["Asia/Tokyo", "Asia/Kolkata", "Asia/Dubai"])
def test_a_log_from_a_zone_ahead_is_refused_with_the_zone_that_reads_it(run, tmp_path, zone):
    now_s = int(time.time())
    log = log_of(tmp_path / "log.csv", range(now_s - 600, now_s, 5), zone=ZoneInfo(zone))
    status, said = take_in(run, log)
    assert (status, f"--timezone {zone}" in said, "log.csv:2:" in said) == (1, True, True)
    assert take_in(run, log, "--timezone", zone)[0] == 0
    assert api.status(tmp_path / "state")["devices"][0]["last_seen_s"] == now_s - 5


def test_one_row_from_years_ahead_is_named_and_nothing_is_stored(run, tmp_path):
    now_s = int(time.time())
    log = log_of(tmp_path / "log.csv", range(now_s - 600, now_s, 5), gpus=range(8))
    lines = log.read_text().splitlines()
    lines[405] = f"{datetime.now(UTC).year + 10}{lines[405][4:]}"
    log.write_text("\n".join([*lines, ""]))
    status, said = take_in(run, log)
    assert (status, "log.csv:406:" in said, "--timezone" in said) == (1, True, False)
    assert not (tmp_path / "state" / "ledger.sqlite3").exists()


def die_of(state_dir):
    (device,) = api.status(state_dir)["devices"]
    return device["sensors"]["die"] | {"resolution_s": device["resolution_s"]}


def test_finer_readings_are_said_to_be_left_out_and_replace_takes_them(run, tmp_path, state_dir):
    start_s = int(time.time()) // 3600 * 3600 - 3 * 3600 + 7
    coarse = log_of(tmp_path / "coarse.csv", range(start_s, start_s + 7201, 30))
    seconds = range(start_s, start_s + 7201)
    fine = log_of(tmp_path / "fine.csv", seconds, lambda row: 95 if 4000 <= row < 4010 else 60)
    take_in(run, coarse)
    said = take_in(run, fine)[1]
    assert ("already had 241" in said, "peak of 95 °C" in said, "--replace" in said) == (True,) * 3
    assert "Added 0 values" not in take_in(run, fine, "--replace")[1]
    die = die_of(state_dir)
    assert (die["peak_c"], die["resolution_s"]) == (95, 1)
    assert die["minutes_above"] == round(10 / 60, 6)
    assert "Added 0 values" in take_in(run, fine, "--replace")[1]
    assert "left out" not in take_in(run, fine)[1]


def test_a_log_without_uuids_joins_the_card_that_is_read_live_in_its_slot(run, tmp_path, state_dir):
    now_s = int(time.time())
    with open_ledger(state_dir) as ledger:
        recorder = Recorder(ledger)
        recorder.record("nvml", [Reading(GPU, now_s - 1, {"die": 50})], 5)
        recorder.flush()
    said = take_in(run, log_of(tmp_path / "log.csv", range(now_s - 900, now_s - 300, 5), 80))[1]
    assert "node-1/gpu0 is taken to be GPU-a" in said
    (device,) = api.status(state_dir)["devices"]
    assert (device["id"], device["name"], device["sensors"]["die"]["peak_c"]) == (
        "GPU-a",
        GPU.name,
        80,
    )


@pytest.mark.parametrize(
    ("hours_ago", "card"), [(12, "GPU-a"), (9.5, "GPU-a"), (7, None), (4.5, "GPU-b"), (2, "GPU-b")]
)
def test_in_a_slot_that_has_held_two_cards_the_date_decides_or_the_user_is_asked(
    run, tmp_path, state_dir, hours_ago, card
):
    now_s = int(time.time())
    with open_ledger(state_dir) as ledger:
        for name, first_s in (("GPU-a", now_s - 10 * 3600), ("GPU-b", now_s - 5 * 3600)):
            device = replace(GPU, id=name)
            ledger.add(series_of([first_s, first_s + 3600], device=device, die=[50, 50]))
    start_s = int(now_s - hours_ago * 3600)
    log = log_of(tmp_path / "log.csv", range(start_s, start_s + 600, 5), 80, gpus=(1, 0))
    status, said = take_in(run, log)
    devices = api.status(state_dir)["devices"]
    hot = {device["id"] for device in devices if device["sensors"]["die"]["peak_c"] == 80}
    assert (status, hot) == ((0, {card, "node-1/gpu1"}) if card else (1, set()))
    assert card or ("is it GPU-a" in said and "or GPU-b" in said)


def test_a_slot_that_was_imported_before_its_card_was_known_is_asked_about(
    run, tmp_path, state_dir
):
    now_s = int(time.time())
    log = log_of(tmp_path / "log.csv", range(now_s - 900, now_s - 300, 5), 80)
    take_in(run, log)
    with open_ledger(state_dir) as ledger:
        ledger.add(series_of([now_s - 5], die=[50]))
    assert "`thermoledger forget node-1/gpu0` and import its log again" in run("status")[1]
    run("forget", "node-1/gpu0", "--yes")
    take_in(run, log)
    assert die_of(state_dir)["peak_c"] == 80
    assert "forget" not in run("status")[1]
