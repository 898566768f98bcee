"""The ledger's figures over the sliding window, as `status` and the API give them."""

import math

import msgspec

from thermoledger.diagnosis.fleet import FleetDiagnosis
from thermoledger.history.figures import Figures, device_figures, fleet_figures, period_figures
from thermoledger.history.periods import Period
from thermoledger.ledger.diagnosis.fleet import diagnose_ledger
from thermoledger.ledger.diagnosis.inputs import Setup, fleet_fields, with_diagnosis
from thermoledger.ledger.ledger import Ledger
from thermoledger.store.blocks import DAY_S

# The store keeps milliseconds, so this takes in a reading made exactly at a window's end.
_INSTANT_S = 1e-4


def device_status(ledger: Ledger, device_id: str, at_s: float) -> Figures:
    with ledger.history(device_id) as history:
        end_s = round(at_s, 3) + _INSTANT_S
        window = history.period(round(at_s, 3) - ledger.settings.window_s, end_s)
        lifetime = history.summary(-math.inf, end_s)
    last_seen_s = max((part.last_s for part in lifetime.values()), default=None)
    return {
        **device_figures(history.device, window, ledger.thresholds),
        "first_seen_s": history.first_s,
        "last_seen_s": last_seen_s,
        "age_s": None if last_seen_s is None else round(max(0.0, at_s - last_seen_s), 3),
        "now": {
            channel: part.last_value
            for channel, part in window.summary.items()
            if not part.count and part.holds_until(at_s)
        },
        "lifetime": msgspec.to_builtins(period_figures(Period(lifetime), ledger.thresholds)),
    }


def device_days(ledger: Ledger, device_id: str, at_s: float, count: int) -> list[Figures]:
    """The figures of those of the last `count` UTC days that have readings, oldest first."""
    with ledger.history(device_id) as history:
        days = history.days(at_s - (count - 1) * DAY_S, at_s + _INSTANT_S)
    return [
        {"start_s": day_s, **msgspec.to_builtins(period_figures(day, ledger.thresholds))}
        for day_s, day in days.items()
    ]


def fleet_status(ledger: Ledger, at_s: float, setup: Setup | None = None) -> Figures:
    figures, diagnosis = diagnosed_status(ledger, at_s, setup or Setup())
    window = {"at_s": at_s, "window_s": ledger.settings.window_s}
    return window | fleet_figures(with_diagnosis(figures, diagnosis)) | fleet_fields(diagnosis)


def diagnosed_status(
    ledger: Ledger, at_s: float, setup: Setup
) -> tuple[list[tuple[str, Figures]], FleetDiagnosis]:
    """Each device's kind and figures, and the diagnosis of them all."""
    known = ledger.devices()
    figures = {k.device.id: device_status(ledger, k.device.id, at_s) for k in known}
    diagnosis = diagnose_ledger(ledger, known, figures, at_s, setup)
    return [(k.device.kind, figures[k.device.id]) for k in known], diagnosis
