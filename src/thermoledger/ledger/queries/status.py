"""The ledger's figures over the sliding window, as `status` and the API give them."""

import math
import time

from thermoledger.control.figures import DeviceFigures, FleetFigures, Present
from thermoledger.history.figures import PeriodFigures, period_figures
from thermoledger.history.periods import Period
from thermoledger.history.summary import Summary
from thermoledger.ledger.diagnosis.fleet import diagnose_ledger
from thermoledger.ledger.diagnosis.inputs import Setup, diagnosed
from thermoledger.ledger.ledger import Ledger
from thermoledger.ledger.queries.device_history import DeviceHistory
from thermoledger.ledger.records.incidents import add_incidents
from thermoledger.model.channels import LOST
from thermoledger.model.series import CLOCK_SKEW_S
from thermoledger.store.blocks import DAY_S

# The store keeps milliseconds, so this takes in a reading made exactly at a window's end.
INSTANT_S = 1e-4


def window_and_lifetime(
    history: DeviceHistory, at_s: float, window_s: float
) -> tuple[Period, Summary]:
    end_s = round(at_s, 3) + INSTANT_S
    window = history.period(round(at_s - window_s, 3), end_s)
    return window, history.summary(-math.inf, end_s)


def device_status(ledger: Ledger, device_id: str, at_s: float) -> DeviceFigures:
    """Without a diagnosis, which takes the whole fleet."""
    with ledger.history(device_id) as history:
        window, lifetime = window_and_lifetime(history, at_s, ledger.settings.window_s)
    seen, recent = lifetime, window.summary
    now_s = time.time()
    if history.last_s > now_s and abs(at_s - now_s) < CLOCK_SKEW_S:
        # What is stored for this moment was written under another clock, so it is not the present.
        arrived = ledger.pending.last_arrived(device_id)
        live = {name: part for name, part in arrived.items() if part.last_s < now_s + CLOCK_SKEW_S}
        if live or history.last_s > now_s + CLOCK_SKEW_S:
            seen, recent = (
                {name: part for name, part in stored.items() if not part.holds_until(at_s)} | live
                for stored in (seen, recent)
            )
    last_seen_s = max((part.last_s for part in seen.values()), default=None)
    # What was read before a GPU fell off the bus is not its present.
    lost_s = recent[LOST].last_s if LOST in recent else -math.inf
    present = Present(
        first_seen_s=history.first_s,
        last_seen_s=last_seen_s,
        age_s=None if last_seen_s is None else round(max(0.0, at_s - last_seen_s), 3),
        now={
            channel: part.last_value
            for channel, part in recent.items()
            if not part.count and part.holds_until(at_s) and part.last_s >= lost_s
        },
        figures_at_s=at_s,
        last={channel: part.last_value for channel, part in recent.items() if part.heat},
    )
    return DeviceFigures(
        history.device,
        period_figures(window, ledger.thresholds),
        present,
        period_figures(Period(lifetime), ledger.thresholds),
    )


def device_days(
    ledger: Ledger, device_id: str, at_s: float, count: int
) -> dict[float, PeriodFigures]:
    """Those of the last `count` UTC days that have readings, by their start, oldest first."""
    with ledger.history(device_id) as history:
        days = history.days(at_s - (count - 1) * DAY_S, at_s + INSTANT_S)
    return {day_s: period_figures(day, ledger.thresholds) for day_s, day in days.items()}


def fleet_status(ledger: Ledger, at_s: float, setup: Setup | None = None) -> FleetFigures:
    known = ledger.devices()
    figures = {k.device.id: device_status(ledger, k.device.id, at_s) for k in known}
    diagnosis = diagnose_ledger(ledger, known, figures, at_s, setup or Setup())
    fleet = diagnosed(figures.values(), diagnosis)
    fleet.at_s, fleet.window_s = at_s, ledger.settings.window_s
    add_incidents(ledger.database, fleet, at_s)
    return fleet
