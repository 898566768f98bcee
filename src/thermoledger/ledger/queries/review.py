"""A period's review from the ledger."""

import math

from msgspec.structs import replace

from thermoledger.control.figures import FleetFigures
from thermoledger.control.review.review import GpuPeriods, Span, review_of
from thermoledger.control.review.settings import ReviewSettings
from thermoledger.control.review.slowdowns import SlowdownLog
from thermoledger.history.figures import accumulated, period_figures
from thermoledger.ledger.diagnosis.days import observations_at
from thermoledger.ledger.diagnosis.inputs import Setup, for_review
from thermoledger.ledger.ledger import Ledger
from thermoledger.ledger.queries.device_history import DeviceHistory
from thermoledger.ledger.queries.file_review import no_readings_words
from thermoledger.ledger.queries.status import fleet_status
from thermoledger.ledger.records.incidents import add_incidents
from thermoledger.ledger.records.workloads import load_runs
from thermoledger.model import channels
from thermoledger.model.errors import ThermoledgerError
from thermoledger.store.blocks import DAY_S, HOUR_S

# The clock at which a GPU runs free may have to come from others of its model.
_PEERS_READ = 32
_FRESH_DAYS = 2


def ledger_review(
    ledger: Ledger, span: Span, setup: Setup, settings: ReviewSettings
) -> FleetFigures:
    """Figures over the span, judged as a log's are, with the diagnosis at its end."""
    known = {each.device.id: each for each in ledger.devices()}
    if not any(k.first_s < span.end_s and span.start_s <= k.last_s for k in known.values()):
        first_s = min((each.first_s for each in known.values()), default=math.inf)
        last_s = max((each.last_s for each in known.values()), default=-math.inf)
        raise ThermoledgerError(no_readings_words(span, first_s, last_s))
    fleet = fleet_status(ledger, span.end_s, for_review(setup, span))
    slowdowns, gpus, devices = SlowdownLog(), [], []
    for own in fleet.devices:
        with ledger.history(own.device.id) as history:
            within, before = (
                period_figures(history.period(*each), ledger.thresholds)
                for each in (span, span.before)
            )
            if within.thermal_throttle_s or before.thermal_throttle_s:
                _add_slowdowns(slowdowns, history, Span(span.before.start_s, span.end_s))
        if own.device.kind == "gpu":
            gpus.append(GpuPeriods(own.device, within, before))
        if within.sensors or own.findings:
            devices.append(replace(own, period=within, present=None, lifetime=None))
    fleet.devices, fleet.at_s, fleet.window_s = devices, None, None
    add_incidents(ledger.database, fleet, span.end_s)
    slowed = slowdowns.device_ids()
    models = {known[key].device.name for key in slowed}
    peers = [gpu.device.id for gpu in gpus if gpu.device.name in models][:_PEERS_READ]
    observations = {
        key: observations_at(ledger, known[key], span.end_s, _FRESH_DAYS)
        for key in {*slowed, *peers}
    }
    priced = slowdowns.priced((gpu.device for gpu in gpus), observations)
    runs = load_runs(ledger.database, span.before.start_s, span.end_s)
    fleet.review = review_of(span, gpus, priced, runs, fleet.incidents, settings)
    return fleet


def _add_slowdowns(slowdowns: SlowdownLog, history: DeviceHistory, span: Span) -> None:
    """Each slowed day from its readings; where those have expired, from its hours or its total."""
    key = history.device.id
    for day_s, day in history.days(*span).items():
        if not (slowed_s := accumulated(day.summary, channels.THERMAL_THROTTLE_S)):
            continue
        if (readings := history.readings(day_s, day_s + DAY_S)).tracks:
            slowdowns.add(readings)
        elif hours := history.periods(HOUR_S, day_s, day_s + DAY_S):
            for hour_s, hour in hours.items():
                if hour_slowed_s := accumulated(hour.summary, channels.THERMAL_THROTTLE_S):
                    slowdowns.add_span(key, hour_s, hour_s + HOUR_S, hour_slowed_s)
        else:
            slowdowns.add_span(key, day_s, day_s + DAY_S, slowed_s)
