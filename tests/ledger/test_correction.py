import math
from dataclasses import replace

import pytest

from tests.ledger.figures import lifetime, like_one_pass
from tests.support.damage import flip_a_bit
from tests.support.series import GPU, MIDNIGHT_S, series_of, wandering
from thermoledger.history.summary import summarise
from thermoledger.history.tracks import concatenated
from thermoledger.ledger.correction.forgetting import forget, forgettable_period
from thermoledger.ledger.correction.repairing import find_damage, repair
from thermoledger.ledger.diagnosis.days import stored_observations
from thermoledger.ledger.recording.importing import import_series
from thermoledger.model.events import Event
from thermoledger.model.series import Series
from thermoledger.store import codec, events, schema
from thermoledger.store.blocks import DAY_S, HOUR_S

YEAR_S = 365 * DAY_S


def without(series, since_s, until_s):
    sides = series.between(0, since_s), series.between(until_s, math.inf)
    return Series(series.device, concatenated(side.tracks for side in sides))


@pytest.fixture
def aged(open_test_ledger):
    """Ten days: three kept as days, three as hours, and four as readings."""
    ledger = open_test_ledger(keep_readings_days=3, keep_hours_days=6)
    whole = wandering(240, interval_s=300)
    import_series(ledger, [whole], whole.last_s + HOUR_S)
    return ledger, whole


@pytest.mark.parametrize(
    ("asked_h", "gone_h"),
    [
        ((30, 31), (24, 48)),
        ((100.5, 102.2), (100, 103)),
        ((60, 200.5), (48, 200.5)),
        ((30, 999), (24, 999)),
    ],
)
def test_forgetting_takes_whole_blocks_where_only_summaries_are_kept(aged, asked_h, gone_h):
    ledger, whole = aged
    asked_s, gone_s = ([MIDNIGHT_S + h * HOUR_S for h in hours] for hours in (asked_h, gone_h))
    assert forgettable_period(ledger, ledger.devices()[0], *asked_s)[0] == gone_s[0]
    forget(ledger, [GPU.id], *asked_s, whole.last_s)
    # Only the package's temperature after the gap cannot be worked out again.
    assert lifetime(ledger) == like_one_pass(without(whole, *gone_s), rel=1e-2, abs=1)
    assert (
        lifetime(ledger)["covered_s"] == summarise(without(whole, *gone_s).tracks)["die"].covered_s
    )
    assert not any(o.first_s < gone_s[0] < o.last_s for o in stored_observations(ledger, GPU.id))


def test_replacing_reaches_days_and_hours_that_are_only_summaries(aged):
    ledger, whole = aged
    better = wandering(240, interval_s=300, seed=1)
    counts = import_series(ledger, [better], whole.last_s + HOUR_S)
    assert (counts.added, counts.summarised) == (0, 3 * 6 * 288)
    import_series(ledger, [better], whole.last_s + HOUR_S, replace=True)
    assert lifetime(ledger) == like_one_pass(better)
    means_c = [o.mean_c for o in stored_observations(ledger, GPU.id)]
    days = (
        better.between(t, t + DAY_S)
        for t in range(int(MIDNIGHT_S) + 6 * DAY_S, int(better.last_s), DAY_S)
    )
    assert means_c == pytest.approx([day.tracks["die"].values.mean() for day in days], abs=0.01)


def test_forgetting_a_log_with_the_wrong_host_puts_the_card_back(ledger):
    ledger.add(wandering(1))
    ledger.add(wandering(1, start_s=MIDNIGHT_S + DAY_S, device=replace(GPU, host="typo")))
    forget(ledger, [GPU.id], MIDNIGHT_S + DAY_S, math.inf, MIDNIGHT_S + 2 * DAY_S)
    assert [known.device for known in ledger.devices()] == [GPU]


def test_a_damaged_day_with_nothing_finer_becomes_a_gap(aged):
    ledger, whole = aged
    day_s = MIDNIGHT_S + DAY_S
    flip_a_bit(ledger.database, schema.summaries, "span_s = ? AND start_s = ?", (DAY_S, day_s))
    (outcome,) = repair(ledger, find_damage(ledger.database), whole.last_s).values()
    assert "gap" in outcome
    assert lifetime(ledger)["gap_s"] == DAY_S + 300
    assert not find_damage(ledger.database)


@pytest.mark.parametrize("table", [schema.documents, schema.events])
def test_a_damaged_document_or_event_is_passed_over_and_then_set_aside(ledger, table):
    whole = wandering(30, interval_s=60)
    import_series(ledger, [whole], whole.last_s)
    with ledger.database.writing() as connection:
        events.add(connection, [Event(MIDNIGHT_S + n, "guard", "warning", "Hot.") for n in (1, 2)])
    key = flip_a_bit(ledger.database, table, "kind IN ('observation', 'guard')", place=0)
    with ledger.database.reading() as connection:
        assert len(events.find(connection)) + len(stored_observations(ledger, GPU.id)) == 3
    damaged = find_damage(ledger.database)
    assert [record.key for record in damaged] == [key]
    repair(ledger, damaged, whole.last_s)
    assert (find_damage(ledger.database), len(stored_observations(ledger, GPU.id))) == ([], 2)


def test_a_damaged_description_keeps_the_device_and_its_slot_is_rebuilt(ledger):
    ledger.add(whole := wandering(1))
    with ledger.database.writing() as connection:
        connection.execute(
            "UPDATE devices SET description = replace(description, 'GPU-a', 'GPU-q')"
        )
    assert lifetime(ledger) == like_one_pass(whole)
    repair(ledger, find_damage(ledger.database), whole.last_s)
    assert ledger.names().one("node-1/gpu0").id == GPU.id


def test_no_flipped_bit_in_a_record_gives_other_readings():
    data = codec.pack_tracks(wandering(0.02).tracks)
    for bit in range(8 * len(data)):
        flipped = bytearray(data)
        flipped[bit // 8] ^= 1 << bit % 8
        if codec.is_whole(bytes(flipped)):
            assert codec.pack_tracks(codec.unpack_tracks(bytes(flipped))) == data
        else:
            with pytest.raises(codec.DamagedError):
                codec.unpack_tracks(bytes(flipped))


def test_retention_distrusts_a_clock_that_jumps_a_year_until_a_week_has_followed(ledger, caplog):
    whole = wandering(355, interval_s=600)
    ledger.add(whole)
    with ledger.database.writing() as connection:
        events.add(connection, [Event(whole.last_s - 100 * DAY_S, "guard", "warning", "Hot.")])

    def serve_at(now_s):
        ledger.add(series_of([now_s - 60, now_s], die=[60, 60]))
        ledger.expire(now_s)
        with ledger.history(GPU.id) as history, ledger.database.reading() as connection:
            old = history.readings(0, whole.last_s + 1).tracks.get("die", ())
            return len(old), [event.code for event in events.find(connection)]

    for day in range(7):
        assert serve_at(whole.last_s + YEAR_S + day * DAY_S) == (355 * 6, ["clock_jump", "warning"])
    assert "In case the clock has jumped" in caplog.text
    assert serve_at(whole.last_s + YEAR_S + 7 * DAY_S) == (0, ["clock_jump"])
