import random
from dataclasses import replace
from itertools import pairwise

import numpy as np
import pytest

from tests.ledger.figures import lifetime, like_one_pass
from tests.support.series import GPU, MIDNIGHT_S, series_of, wandering
from thermoledger.ledger.ledger import UnknownDeviceError
from thermoledger.ledger.queries.status import device_days, device_status
from thermoledger.ledger.recording.folding import Folded
from thermoledger.ledger.recording.slots import slots
from thermoledger.model.devices import gpu_device
from thermoledger.model.series import Series

DAY_S = 86400


def pieces_of(series, count, seed):
    rng = random.Random(seed)
    cuts = sorted(rng.uniform(series.first_s, series.last_s) for _ in range(count - 1))
    return [series.between(*edges) for edges in pairwise([0, *cuts, series.last_s + 1])]


@pytest.mark.parametrize("seed", range(4))
def test_pieces_in_any_order_across_restarts_equal_the_whole(open_test_ledger, seed):
    whole = wandering(50, start_s=MIDNIGHT_S + 4321, seed=seed)
    pieces = pieces_of(whole, 12, seed)
    if seed:
        random.Random(seed).shuffle(pieces)
    for piece in pieces:
        with open_test_ledger() as ledger:
            ledger.add(piece)
    assert lifetime(open_test_ledger()) == like_one_pass(whole)


def test_repeats_and_overlaps_count_nothing_twice(ledger):
    whole = wandering(6)
    ledger.add(whole.between(0, MIDNIGHT_S + 14_000))
    ledger.add(whole.between(MIDNIGHT_S + 5000, 4e9))
    again = Folded()
    ledger.add(whole, again)
    assert (again.added, again.offered) == (0, 3 * 6 * 720)
    assert lifetime(ledger) == like_one_pass(whole)


def test_a_second_logger_of_the_same_time_invents_no_cycles(ledger):
    ledger.add(series_of(MIDNIGHT_S + np.arange(0, 600, 5), 5, die=[60] * 120))
    ledger.add(series_of(MIDNIGHT_S + np.arange(2, 590, 5), 5, die=[65] * 118))
    assert lifetime(ledger)["sensors.die.cycles"] == 0


@pytest.mark.parametrize("hours_in", [10, 24, 31.37, 40])
def test_the_window_slides_exactly(ledger, hours_in):
    whole = wandering(41, start_s=MIDNIGHT_S + 777)
    ledger.add(whole)
    at_s = whole.first_s + hours_in * 3600
    die = whole.tracks["die"]
    held_s = np.diff(np.clip(die.time_s, at_s - DAY_S, at_s))
    status = device_status(ledger, GPU.id, at_s)
    assert status.period.covered_s == pytest.approx(held_s.sum(), abs=0.01)
    assert status.period.gap_s == 0
    assert status.period.debt_minutes == pytest.approx(
        held_s[die.values[:-1] > 75].sum() / 60, abs=1e-4
    )


def test_a_window_without_readings_is_unknown_not_cool(ledger):
    ledger.add(wandering(1))
    status = device_status(ledger, GPU.id, MIDNIGHT_S + 3 * DAY_S)
    assert (status.period.debt_minutes, status.period.sensors, status.now) == (None, {}, {})
    assert status.lifetime.debt_minutes > 0


def test_a_gap_that_reaches_into_the_window_is_counted_from_its_start(ledger):
    ledger.add(wandering(1))
    later = wandering(1, start_s=MIDNIGHT_S + 2 * DAY_S)
    ledger.add(later)
    status = device_status(ledger, GPU.id, later.last_s)
    assert (status.period.covered_s, status.period.gap_s) == (3595, DAY_S - 3595)


def test_days_add_up_to_the_lifetime(ledger):
    whole = wandering(60, start_s=MIDNIGHT_S + 30_002)
    ledger.add(whole)
    days = device_days(ledger, GPU.id, whole.last_s, 30)
    assert list(days) == [MIDNIGHT_S + n * DAY_S for n in range(3)]
    assert days[MIDNIGHT_S + DAY_S].covered_s == DAY_S
    for figure in ("covered_s", "debt_minutes", "energy_wh"):
        assert sum(getattr(day, figure) for day in days.values()) == pytest.approx(
            lifetime(ledger)[figure]
        )


def test_a_new_threshold_applies_to_stored_history(open_test_ledger):
    whole = wandering(3)
    open_test_ledger().add(whole)
    minutes = (whole.tracks["die"].values[:-1] > 66.5).sum() * 5 / 60
    reopened = open_test_ledger(thresholds={"die": 66.5})
    assert lifetime(reopened)["debt_minutes"] == pytest.approx(minutes)


def test_expiry_drops_detail_and_keeps_the_totals(open_test_ledger):
    ledger = open_test_ledger(keep_readings_days=3, keep_hours_days=6)
    whole = wandering(40 * 24, interval_s=300)
    ledger.add(whole)
    ledger.expire(now_s=4e9)
    with ledger.history(GPU.id) as history:
        assert history.readings(0, 4e9).first_s == MIDNIGHT_S + 36 * DAY_S
        assert min(history.by_block(3600, 0, 4e9)) == MIDNIGHT_S + 33 * DAY_S
        assert len(history.days(0, 4e9)) == 40
    assert lifetime(ledger) == like_one_pass(whole)
    ledger.add(whole)
    assert lifetime(ledger) == like_one_pass(whole)
    for days_in in (10.3, 34.5):
        status = device_status(ledger, GPU.id, MIDNIGHT_S + days_in * DAY_S)
        assert status.period.covered_s == pytest.approx(DAY_S, rel=0.05)


@pytest.mark.parametrize("seam_days", [1.51, 5.51])
def test_older_history_joins_on_where_detail_has_expired(open_test_ledger, seam_days):
    ledger = open_test_ledger(keep_readings_days=3, keep_hours_days=6)
    whole, seam_s = wandering(10 * 24, interval_s=60), MIDNIGHT_S + seam_days * DAY_S
    ledger.add(whole.between(seam_s, 4e9))
    ledger.expire(now_s=4e9)
    ledger.add(whole.between(0, seam_s + 7200))
    # Only the package's temperature at the seam cannot be worked out again.
    assert lifetime(ledger) == like_one_pass(whole, rel=2e-3, abs=1)
    assert lifetime(ledger)["covered_s"] == whole.last_s - whole.first_s


def test_history_follows_the_hardware_to_another_slot(ledger):
    moved = replace(GPU, host="node-2", index=5)
    ledger.add(wandering(1, start_s=MIDNIGHT_S + 3600))
    ledger.add(wandering(1, start_s=MIDNIGHT_S + DAY_S, device=moved))
    ledger.add(wandering(1))
    assert [known.device for known in ledger.devices()] == [moved]
    with ledger.database.reading() as connection:
        stays = [(stay.time_s, stay.body.host) for stay in slots(connection)]
    assert stays == [(MIDNIGHT_S, "node-1"), (MIDNIGHT_S + DAY_S, "node-2")]


def test_devices_are_found_by_the_names_that_people_use(ledger):
    other = gpu_device(uuid="GPU-b'; --", host="node-2", index=0)
    ledger.add(wandering(0.1))
    ledger.add(Series(other, wandering(0.1).tracks))
    for name in ("node-2/gpu0", "node-2:0", "GPU-b", other.id):
        assert ledger.names().one(name) == other
    with pytest.raises(UnknownDeviceError, match="fits 2 devices"):
        ledger.names().one("0")
