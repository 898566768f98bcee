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
        recorder.replay()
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
    recorder.seal()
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
            assert recorder.sources_of(GPU.id) == {"nvml", "bmc"}
    recorder.seal()
    assert recorder.sources_of(GPU.id) == {"bmc"}
    assert (recorder.devices_of("nvml"), recorder.devices_of("bmc")) == (set(), {GPU.id})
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
            assert ledger.revised_since(0)[0] == {GPU.id}
            assert lifetime(ledger) == like_one_pass(whole)


def listening(recorder):
    """The (time, die temperature) pairs that the recorder's listeners get, in their order."""
    heard = []

    def listen(batches):
        for batch in batches:
            die_c = batch.values[:, batch.channels.index("die")]
            heard.extend(zip(batch.time_s.tolist(), die_c.tolist(), strict=True))

    recorder.listeners.append(listen)
    return heard


def test_listeners_get_readings_in_order_whatever_their_channels_and_again_after_a_restart(
    open_test_ledger,
):
    readings = [
        Reading(GPU, MIDNIGHT_S + n, {"die": 60.0004 + n} | ({"power_w": 1.0} if n % 3 else {}))
        for n in range(20)
    ]
    expected = [(MIDNIGHT_S + n, 60 + n) for n in range(20)]
    recorder = Recorder(open_test_ledger())
    heard = listening(recorder)
    recorder.record("test", readings, 1)
    recorder.flush()
    assert heard == expected
    ledger = open_test_ledger()
    restarted = Recorder(ledger)
    heard = listening(restarted)
    restarted.replay()
    assert (heard, restarted.positions) == (expected, recorder.positions)
    tracks = ledger.pending.series(GPU.id).tracks
    assert (tracks["die"].values.tolist(), len(tracks["power_w"])) == (list(range(60, 80)), 13)


@pytest.mark.parametrize("stopped_after", [None, 1])
def test_readings_past_the_cap_on_memory_are_folded_from_the_journal(
    ledger, monkeypatch, stopped_after
):
    monkeypatch.setattr("thermoledger.ledger.recording.recorder.MAX_PENDING_VALUES", 300)
    monkeypatch.setattr("thermoledger.ledger.recording.recorder._VALUES_PER_DRAIN", 1000)
    whole = wandering(1)
    readings = readings_of(whole)
    recorder = Recorder(ledger)
    recorder.replay()
    for first in range(0, len(readings), 60):
        recorder.record("test", readings[first : first + 60], 5.0)
        recorder.flush()
    assert "wait on disk" in recorder.problem
    if stopped_after:
        turns = iter([True] * stopped_after)
        recorder.fold(lambda _: next(turns, False))
    recorder.fold()
    assert (recorder.problem, recorder.dropped_readings) == (None, 0)
    assert lifetime(ledger) == like_one_pass(whole)


def test_another_servers_readings_are_held_until_it_has_folded_them(open_test_ledger):
    whole = wandering(1)
    readings = readings_of(whole)
    ledger = open_test_ledger()
    ours, theirs = Recorder(ledger, "ours"), Recorder(open_test_ledger(), "theirs")
    heard = listening(ours)
    theirs.record("test", readings[:400], 5.0)
    theirs.flush()
    ours.hear()
    ours.fold()
    assert (len(heard), open_test_ledger().devices()) == (400, [])
    theirs.fold()
    theirs.record("test", readings[400:], 5.0)
    theirs.flush()
    ours.hear()
    assert len(ledger.pending.series(GPU.id).tracks["die"]) == len(readings) - 400
    assert lifetime(ledger) == like_one_pass(whole)
    assert ledger.revised_since(0) == (set(), 0)

    theirs.record("test", [Reading(GPU, whole.last_s + 5, {"die": 70})], 5.0)
    theirs.fold()  # before we could hear it
    ours.hear()
    assert (ledger.pending.value_count, ledger.revised_since(0)[0]) == (0, {GPU.id})


def test_an_import_by_another_process_is_a_revision_and_a_repeat_is_not(open_test_ledger):
    ledger = open_test_ledger()
    open_test_ledger().add(wandering(1))
    revised, token = ledger.revised_since(0)
    assert revised == {GPU.id}
    open_test_ledger().add(wandering(1))
    assert ledger.revised_since(token) == (set(), token)
    open_test_ledger().add(wandering(2))
    assert ledger.revised_since(token)[0] == {GPU.id}


@pytest.mark.parametrize(
    "counts", [[1e17] * 3, [0, 1e17, 9e18], [5e15, 1, 5e15], [2147483.647, 2147483.649, 3e12]]
)
def test_very_large_counters_come_back_as_they_were(open_test_ledger, counts):
    ledger = open_test_ledger()
    recorder = Recorder(ledger)
    for n, count in enumerate(counts):
        recorder.record("test", [Reading(GPU, MIDNIGHT_S + n, {"energy_j": count})], 1)
        recorder.seal()
    for _ in ("pending", "stored"):
        with ledger.history(GPU.id) as history:
            assert history.readings(0, 4e9).tracks["energy_j"].values.tolist() == counts
        recorder.fold()
