"""A summary as the figures that users and programs see. None is unknown."""

from collections.abc import Mapping

import msgspec

from thermoledger.history.periods import Period
from thermoledger.history.summary import ChannelSummary, Heat, Summary
from thermoledger.history.thresholds import Thresholds
from thermoledger.model import channels
from thermoledger.model.sensors import main_sensor

COARSEST_WANTED_S = 5.0
# A logger that sleeps for 5 s between readings takes a little longer than that.
_COARSE_MARGIN = 1.1
DECIMALS = 6
SIGNIFICANT_DIGITS = 9
# Each counter, and the gauge that stands in for it where it covers too little of the gauge's time.
GAUGE_OF_COUNTER = {
    channels.ENERGY_J: channels.POWER_W,
    channels.THERMAL_THROTTLE_S: channels.THERMAL_THROTTLE,
    channels.POWER_THROTTLE_S: channels.POWER_THROTTLE,
}
COUNTER_COVERAGE = 0.99


class SensorFigures(msgspec.Struct, kw_only=True, gc=False):
    """One temperature sensor over a period. A single reading covers no time: None."""

    peak_c: float
    low_c: float
    mean_c: float | None
    threshold_c: float
    covered_s: float
    minutes_above: float | None
    degree_minutes: float | None
    wear_hours: float | None
    crossings: int
    cycles: float
    cycles_by_range_k: dict[str, float]
    reference_cycles: float
    package_reference_cycles: float


class PeriodFigures(msgspec.Struct, kw_only=True, gc=False):
    """One device over a period. With no arguments, a period that has no readings."""

    resolution_s: float | None = None
    covered_s: float = 0.0
    gap_s: float = 0.0
    energy_wh: float | None = None
    debt_minutes: float | None = None
    thermal_throttle_s: float | None = None
    power_throttle_s: float | None = None
    errors: dict[str, int] = {}
    sensors: dict[str, SensorFigures] = {}

    @property
    def main(self) -> SensorFigures | None:
        return self.sensors.get(main_sensor(self.sensors) or "")

    @property
    def is_coarse(self) -> bool:
        """Whether readings are too far apart to show short peaks and cycles."""
        return (self.resolution_s or 0) > COARSEST_WANTED_S * _COARSE_MARGIN


def period_figures(period: Period, thresholds: Thresholds) -> PeriodFigures:
    summary = period.summary
    sensors = {
        name: _sensor_figures(part, part.heat, thresholds.of(name), thresholds.rearm_k)
        for name, part in sorted(summary.items(), key=lambda item: channels.order(item[0]))
        if part.heat
    }
    exposures = [s.minutes_above for s in sensors.values() if s.minutes_above is not None]
    energy_j = accumulated(summary, channels.ENERGY_J)
    main = summary.get(main_sensor(sensors) or next(iter(sensors), ""))
    covered_s = main.covered_s if main else 0.0
    return PeriodFigures(
        resolution_s=round(main.resolution_s, 3) or None if main else None,
        covered_s=round(covered_s, 3),
        gap_s=round(max(0.0, _span_s(period, main) - covered_s), 3),
        energy_wh=_rounded(None if energy_j is None else energy_j / 3600),
        debt_minutes=max(exposures, default=None),
        thermal_throttle_s=_rounded(accumulated(summary, channels.THERMAL_THROTTLE_S)),
        power_throttle_s=_rounded(accumulated(summary, channels.POWER_THROTTLE_S)),
        errors=_errors(summary),
        sensors=sensors,
    )


def lone_reading_figures(values: Mapping[str, float], thresholds: Thresholds) -> PeriodFigures:
    """What `period_figures` gives for a single reading, many times quicker."""
    names = (name for name in values if channels.kind(name) == "temperature")
    return PeriodFigures(
        sensors={
            name: SensorFigures(
                peak_c=values[name],
                low_c=values[name],
                mean_c=values[name],
                threshold_c=thresholds.of(name),
                covered_s=0.0,
                minutes_above=None,
                degree_minutes=None,
                wear_hours=None,
                crossings=0,
                cycles=0.0,
                cycles_by_range_k={},
                reference_cycles=0.0,
                package_reference_cycles=0.0,
            )
            for name in sorted(names, key=channels.order)
        }
    )


def _span_s(period: Period, main: ChannelSummary | None) -> float:
    """A device's time is that of its main sensor: the die, where it has one."""
    first_s = main.first_s if main else period.start_s
    last_s = main.last_s if main else period.start_s
    start_s = first_s if period.start_s is None else period.start_s
    end_s = last_s if period.end_s is None else period.end_s
    return 0.0 if start_s is None or end_s is None else end_s - start_s


def _sensor_figures(
    summary: ChannelSummary, heat: Heat, threshold_c: float, rearm_k: float
) -> SensorFigures:
    by_range, reference_cycles = heat.cycles.totals()
    timed = summary.covered_s > 0  # a snapshot says nothing about exposure
    levels = heat.levels
    return SensorFigures(
        peak_c=summary.high,
        low_c=summary.low,
        mean_c=_rounded(summary.mean),
        threshold_c=threshold_c,
        covered_s=round(summary.covered_s, 3),
        minutes_above=_rounded(levels.seconds_above(threshold_c) / 60) if timed else None,
        degree_minutes=_rounded(levels.degree_seconds_above(threshold_c) / 60) if timed else None,
        wear_hours=_significant(heat.wear_s / 3600) if timed else None,
        crossings=levels.crossings(heat.cycles.residue_c, threshold_c, rearm_k),
        cycles=float(by_range.sum()),
        cycles_by_range_k={str(k): count for k, count in enumerate(by_range.tolist()) if count},
        reference_cycles=_significant(reference_cycles),
        package_reference_cycles=_significant(heat.package_cycles.totals()[1]),
    )


def accumulated(summary: Summary, counter_name: str) -> float | None:
    """From the device's own counter, which misses nothing between readings, else from the gauge."""
    counter, gauge = summary.get(counter_name), summary.get(GAUGE_OF_COUNTER[counter_name])
    gauge_s = gauge.covered_s if gauge else 0.0
    if counter and counter.count and counter.covered_s > COUNTER_COVERAGE * gauge_s:
        return counter.count.increase - counter.count.increase_in_gaps
    return gauge.integral if gauge and gauge_s else None


def _errors(summary: Summary) -> dict[str, int]:
    """New errors by counter. A total is the sum over links, unless the device gives its own."""
    errors: dict[str, int] = {}
    for name, part in sorted(summary.items()):
        family = channels.family(name)
        if part.count and family in channels.ERROR_COUNTERS and part.last_s > part.first_s:
            if family not in summary:
                errors[family] = errors.get(family, 0) + round(part.count.increase)
            if name == family or part.count.increase:
                errors[name] = round(part.count.increase)
    return errors


def _rounded(value: float | None) -> float | None:
    return None if value is None else round(value, DECIMALS)


def _significant(value: float) -> float:
    return float(f"{value:.{SIGNIFICANT_DIGITS}g}")
