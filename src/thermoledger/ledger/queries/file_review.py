"""A period's review straight from readings: logs, or a Prometheus server's history."""

import math
from collections.abc import Iterable

from thermoledger.control.figures import FleetFigures
from thermoledger.control.review.review import GpuPeriods, Span, review_of
from thermoledger.control.review.settings import ReviewSettings
from thermoledger.control.review.slowdowns import SlowdownLog
from thermoledger.history.figures import period_figures
from thermoledger.history.periods import Period
from thermoledger.history.summary import Summary, extend
from thermoledger.ledger.diagnosis.inputs import for_review
from thermoledger.ledger.queries.file_report import Reporter
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.series import Series
from thermoledger.model.words import local_minute
from thermoledger.model.workloads import RunLog


def review_on(
    pieces: Iterable[Series], runs: RunLog, span: Span, reporter: Reporter, settings: ReviewSettings
) -> FleetFigures:
    """Figures are over the span. Diagnosis also has the readings before it, for its baselines."""
    slowdowns, before = SlowdownLog(), dict[str, Summary]()
    first_s, last_s = math.inf, -math.inf
    for series in (piece for piece in pieces if piece.tracks):
        first_s, last_s = min(first_s, series.first_s), max(last_s, series.last_s)
        if not (series := series.between(-math.inf, span.end_s)).tracks:
            continue
        key = series.device.id
        slowdowns.add(series)
        reporter.observe(series)
        reporter.count(series.between(*span))
        if earlier := series.between(*span.before).tracks:
            before[key] = extend(before.get(key, {}), earlier, reporter.rearm_k)
    if not any(reporter.summaries.values()):
        raise ThermoledgerError(no_readings_words(span, first_s, last_s))
    reporter.setup = for_review(reporter.setup, span)
    fleet, thresholds = reporter.finish(before), reporter.thresholds()
    gpus = [
        GpuPeriods(own.device, own.period, period_figures(Period(earlier_summary), thresholds))
        for own in fleet.devices
        if own.device.kind == "gpu"
        for earlier_summary in [before.get(own.device.id, {})]
    ]
    priced = slowdowns.priced((gpu.device for gpu in gpus), reporter.observations)
    fleet.review = review_of(span, gpus, priced, runs.take(), fleet.incidents, settings)
    fleet.devices = [own for own in fleet.devices if own.period.sensors or own.findings]
    return fleet


def no_readings_words(span: Span, first_s: float, last_s: float) -> str:
    def period(start_s: float, end_s: float) -> str:
        return f"from {local_minute(start_s)} to {local_minute(end_s)}"

    others = f", only {period(first_s, last_s)}" if first_s <= last_s else ""
    return f"there are no GPU readings {period(*span)}{others}; check --since and --until"
