from contextlib import closing

import numpy as np
import pytest

from tests.ledger.figures import lifetime, like_one_pass
from tests.support.postgres import running_postgres
from tests.support.series import GPU, MIDNIGHT_S, series_of, wandering
from thermoledger.ledger.ledger import open_ledger
from thermoledger.ledger.recording.recorder import Recorder
from thermoledger.ledger.settings import LedgerSettings
from thermoledger.ledger.state_dir import open_spool
from thermoledger.model.readings import Reading


def readings_of(series):
    tracks = series.tracks
    return [
        Reading(series.device, time_s, {name: float(t.values[row]) for name, t in tracks.items()})
        for row, time_s in enumerate(tracks["die"].time_s.tolist())
    ]


def test_crashes_between_flushes_and_folds_lose_and_repeat_nothing(open_test_ledger):
    whole = wandering(3, start_s=MIDNIGHT_S - 5000.0004)
    readings = readings_of(whole)
    for turn, first in enumerate(range(0, len(readings), 170)):
        ledger = open_test_ledger()
        recorder = Recorder(ledger)
        recorder.record("test", readings[first : first + 170], 5.0)
        recorder.flush()
        if turn % 3 == 0:
            recorder.fold()
        elif turn % 3 == 1:
            ledger.add(ledger.pending.series(GPU.id))  # killed before the journal was trimmed
    reader = open_test_ledger()
    reader.load_journal()
    assert lifetime(reader) == like_one_pass(whole)
    Recorder(reader).fold()
    assert reader.pending.value_count == 0
    assert lifetime(open_test_ledger()) == like_one_pass(whole)


def test_a_spike_of_800_ms_survives_thinning(ledger):
    die_c = np.full(600, 60)
    die_c[303:311] = 90
    recorder = Recorder(ledger)
    recorder.record(
        "test", readings_of(series_of(MIDNIGHT_S + np.arange(600) / 10, die=die_c)), 0.1
    )
    assert ledger.pending.value_count == 62
    recorder.fold()
    figures = lifetime(ledger)
    assert (figures["sensors.die.peak_c"], figures["sensors.die.cycles"]) == (90, 1)
    assert figures["debt_minutes"] * 60 == pytest.approx(0.8, abs=1e-3)


def test_a_second_source_adds_its_own_sensors_and_takes_over_when_the_first_dies(ledger):
    recorder = Recorder(ledger)
    for second in range(0, 200, 5):
        if second < 100:
            recorder.record("nvml", [Reading(GPU, MIDNIGHT_S + second, {"die": 60})], 5)
        recorder.record("bmc", [Reading(GPU, MIDNIGHT_S + second + 1, {"die": 66, "vrm": 70})], 5)
        if second == 50:
            assert recorder.latest[GPU.id].values == {"die": 60, "vrm": 70}
    figures = lifetime(ledger)
    assert (figures["sensors.die.cycles"], figures["sensors.die.peak_c"]) == (0.5, 66)
    assert figures["sensors.vrm.covered_s"] == 195


def test_a_clock_that_steps_back_counts_no_time_twice(ledger):
    recorder = Recorder(ledger)
    for second in [*range(100), *range(50, 120)]:
        recorder.record("test", [Reading(GPU, MIDNIGHT_S + second, {"die": 80})], 1)
        if second == 70:
            recorder.fold()
    recorder.fold()
    assert lifetime(ledger)["covered_s"] == 119


def test_a_dead_writers_journal_is_adopted_and_a_live_ones_is_left(open_test_ledger):
    whole = wandering(1)
    dead = Recorder(open_test_ledger(), "dead")
    dead.record("test", readings_of(whole), 5.0)
    dead.flush()
    heir = Recorder(open_test_ledger(), "heir")
    heir.adopt_journals(alive=["dead"])
    assert open_test_ledger().devices() == []
    heir.adopt_journals(alive=[])
    dead.fold()  # it was only frozen after all
    assert lifetime(open_test_ledger()) == like_one_pass(whole)


def test_readings_spool_while_the_database_is_away_beyond_what_memory_holds(tmp_path, monkeypatch):
    monkeypatch.setattr("thermoledger.ledger.recording.recorder.MAX_PENDING_VALUES", 300)
    whole = wandering(1)
    readings = readings_of(whole)
    with running_postgres() as postgres, closing(open_spool(tmp_path)) as spool:
        settings = LedgerSettings(store=postgres.new_database())
        with open_ledger(tmp_path, settings) as ledger:
            recorder = Recorder(ledger, "server", spool)
            for first in range(0, len(readings), 60):
                recorder.record("test", readings[first : first + 60], 5.0)
                recorder.flush()
                if first == 0:
                    postgres.stop()
            assert recorder.store_problem
            assert (ledger.pending.value_count, recorder.dropped_readings) == (360, 0)
        postgres.start()
        with open_ledger(tmp_path, settings) as ledger:
            restarted = Recorder(ledger, "server", spool)
            restarted.drain_spool()
            restarted.fold()
            assert lifetime(ledger) == like_one_pass(whole)
