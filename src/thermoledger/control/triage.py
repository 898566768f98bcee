"""How each device and host stands, and in what order they come. Every view shows this answer.

A level and a sort key are cheap. The sentence is not, so build it only for the rows shown.
"""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple, get_args

import msgspec

from thermoledger.control.figures import DeviceFigures
from thermoledger.diagnosis.kinds import KINDS
from thermoledger.history.figures import PeriodFigures
from thermoledger.model import channels
from thermoledger.model.devices import Limits
from thermoledger.model.sensors import (
    DEFAULT_LIMITS_C,
    LOST_HOT_WITHIN_K,
    limit_c,
    main_sensor,
    stated_limit_c,
)
from thermoledger.model.words import duration

Level = Literal["critical", "attention", "unknown", "warm", "ok"]
LEVELS: tuple[Level, ...] = get_args(Level)  # worst first
# Some cards run at the default limit by design, so that alone wakes nobody.
ALARM_PAST_DEFAULT_K = 5.0

SortKey = tuple[int, float, int, float, int, float, float, float, str]

_LEVEL_RANKS = {level: rank for rank, level in enumerate(LEVELS)}
_KIND_RANKS = {kind: rank for rank, kind in enumerate(KINDS)}


class Verdict(msgspec.Struct, frozen=True, gc=False):
    level: Level
    reason: str


class _Nearest(NamedTuple):
    """The sensor that is nearest to its limit, or furthest past it."""

    past_limit_k: float
    sensor: str
    value_c: float


def level_of(figures: DeviceFigures) -> Level:
    return _level(figures, _nearest(_judged_c(figures), figures.device.limits))


def verdict_of(figures: DeviceFigures) -> Verdict:
    nearest = _nearest(_judged_c(figures), figures.device.limits)
    level = _level(figures, nearest)
    if level == "critical":
        return Verdict(level, _why_critical(figures, nearest))
    if level == "attention":
        return Verdict(level, figures.findings[0].reason)
    if level == "unknown":
        return Verdict(level, _why_unknown(figures, nearest))
    return Verdict(level, _heat_words(figures))


def sort_key(figures: DeviceFigures) -> SortKey:
    """By level; then by heat past the limit now, finding, throttling, debt, wear rate and peak."""
    nearest = _nearest(_judged_c(figures), figures.device.limits)
    level = _level(figures, nearest)
    period, findings = figures.shown_period, figures.findings
    main = period.main
    pressing = _KIND_RANKS[findings[0].kind] if findings else len(KINDS)
    return (
        len(LEVELS) if figures.retired and figures.present else _LEVEL_RANKS[level],
        -max(nearest.past_limit_k, 0.0) if nearest and figures.present else 0.0,
        pressing if level == "attention" else 0,
        -((period.thermal_throttle_s or 0.0) // 60),
        pressing,
        -1e-9 if period.debt_minutes is None else -period.debt_minutes,  # unknown before none
        -(main.wear_hours or 0.0) / (period.covered_s or 1.0) if main else 0.0,
        -main.peak_c if main else 0.0,
        figures.device.id,
    )


def worst_first(devices: Iterable[DeviceFigures]) -> list[DeviceFigures]:
    return sorted(devices, key=sort_key)


def is_alarming(figures: DeviceFigures) -> bool:
    """Critical on firm evidence: throttling, its own limit, or well past a default."""
    limits = figures.device.limits
    values = _judged_c(figures)
    if figures.present and _nearest(values, limits) is None and _lost_hot(figures):
        values = figures.present.last or figures.present.now
    return _is_throttling(figures) or any(
        value_c >= (stated_limit_c(name, limits) or DEFAULT_LIMITS_C[name] + ALARM_PAST_DEFAULT_K)
        for name, value_c in values.items()
        if name in DEFAULT_LIMITS_C
    )


def is_silent(figures: DeviceFigures) -> bool:
    """Whether it has no present temperature. A log has no present, so nothing in it is silent."""
    return figures.present is not None and main_sensor(figures.now) is None


def most_indebted_sensor(period: PeriodFigures) -> str | None:
    """The one behind `debt_minutes`; with no debt, one that passed its threshold, or the main."""
    sensors = period.sensors
    if period.debt_minutes:
        return max(sensors, key=lambda name: sensors[name].minutes_above or 0.0)
    passed = (name for name, sensor in sensors.items() if sensor.peak_c > sensor.threshold_c)
    return next(passed, None) or main_sensor(sensors)


def _judged_c(figures: DeviceFigures) -> Mapping[str, float]:
    """The present values. A log is judged over its whole span, so by its peaks."""
    if figures.present is None:
        return {name: sensor.peak_c for name, sensor in figures.period.sensors.items()}
    return figures.now


def _nearest(values: Mapping[str, float], limits: Limits) -> _Nearest | None:
    worst_k, worst = 0.0, None
    for name, value_c in values.items():
        if name in DEFAULT_LIMITS_C:  # a family's value is the hottest of its parts
            past_k = value_c - limit_c(name, limits)
            if worst is None or past_k > worst_k:
                worst_k, worst = past_k, name
    return None if worst is None else _Nearest(worst_k, worst, values[worst])


def _level(figures: DeviceFigures, nearest: _Nearest | None) -> Level:
    if _is_throttling(figures) or (nearest.past_limit_k >= 0 if nearest else _lost_hot(figures)):
        return "critical"
    if figures.findings:
        return "attention"
    if nearest is None or not figures.assessed:
        return "unknown"
    period = figures.period
    if period.debt_minutes or period.thermal_throttle_s or _above_threshold_now(figures):
        return "warm"
    for sensor in period.sensors.values():
        if sensor.peak_c > sensor.threshold_c:
            return "warm"
    return "ok"


def _is_throttling(figures: DeviceFigures) -> bool:
    if figures.present is None:
        return bool(figures.period.thermal_throttle_s)
    return bool(figures.now.get(channels.THERMAL_THROTTLE))


def _lost_hot(figures: DeviceFigures) -> _Nearest | None:
    """For a silent device. Once its last reading has left the window, it is merely unknown."""
    present = figures.present
    if present is None or figures.retired or not (figures.period.sensors or present.source_lost):
        return None
    last = _nearest(present.last or present.now, figures.device.limits)
    return last if last and last.past_limit_k >= -LOST_HOT_WITHIN_K else None


def _above_threshold_now(figures: DeviceFigures) -> str | None:
    for name, value_c in figures.now.items():
        if name in DEFAULT_LIMITS_C and value_c > _threshold_c(figures, name):
            return name
    return None


def _threshold_c(figures: DeviceFigures, name: str) -> float:
    sensor = figures.period.sensors.get(name)
    return sensor.threshold_c if sensor else channels.DEFAULT_THRESHOLDS_C[name]


def _why_critical(figures: DeviceFigures, nearest: _Nearest | None) -> str:
    present, sentences = figures.present, []
    if nearest and nearest.past_limit_k >= 0:
        stands = f"is at {nearest.value_c:.0f} °C now"
        if present is None:
            stands = f"peaked at {nearest.value_c:.0f} °C"
        sentences.append(
            f"Its {channels.words(nearest.sensor)} {stands}, {_against_limit(figures, nearest)}."
        )
    elif nearest is None and (last := _lost_hot(figures)):
        sentences.append(
            f"It was lost while hot: its {channels.words(last.sensor)} read {last.value_c:.0f} °C"
            f"{_ago(figures)}, {_against_limit(figures, last)}."
        )
    if present and _is_throttling(figures):
        at = f", at {nearest.value_c:.0f} °C" if nearest and not sentences else ""
        sentences.append(f"It is throttling for heat now{at}.")
    sentences += _throttled_words(figures.period)
    if figures.findings:
        sentences.append(figures.findings[0].reason)
    elif figures.period.debt_minutes:
        sentences.append(_exposure_words(figures.period, with_peak=False))
    return " ".join(sentences)


def _against_limit(figures: DeviceFigures, nearest: _Nearest) -> str:
    limits, past_k = figures.device.limits, round(nearest.past_limit_k)
    where = f"{abs(past_k)} K {'past' if past_k > 0 else 'below'}" if past_k else "at"
    whose = "its" if stated_limit_c(nearest.sensor, limits) else "the default"
    return f"{where} {whose} limit of {limit_c(nearest.sensor, limits):g} °C"


def _why_unknown(figures: DeviceFigures, nearest: _Nearest | None) -> str:
    present, period = figures.present, figures.shown_period
    if nearest:
        return (
            f"It has not been assessed yet. Its {channels.words(nearest.sensor)} is at "
            f"{nearest.value_c:.0f} °C."
        )
    if present and figures.retired:
        lead = f"It has been replaced or removed, and was last read{_ago(figures)}."
    elif present and present.source_lost:
        lead = f"Its source is lost. It was last read{_ago(figures)}."
    elif present and present.now and period.sensors:
        lead = "Its latest reading has no temperature."
    elif present and present.last_seen_s is not None and not present.now:
        lead = f"It was last read{_ago(figures)}."
    else:
        return "It has given no temperature yet."
    return " ".join([lead, _exposure_words(period), *_throttled_words(period)]).strip()


def _ago(figures: DeviceFigures) -> str:
    age_s = figures.present.age_s if figures.present else None
    return f" {duration(age_s)} ago" if age_s else " just now"


def _heat_words(figures: DeviceFigures) -> str:
    period, now = figures.period, figures.now
    if name := _above_threshold_now(figures):
        # The window's figures can be older than the reading, and must not contradict it.
        lead = f"Its {channels.words(name)} is at {now[name]:.0f} °C now"
        if period.debt_minutes:
            sentences = [f"{lead}.", _exposure_words(period, with_peak=False)]
        else:
            sentences = [f"{lead}, above {_threshold_c(figures, name):g} °C."]
    elif period.sensors:
        sentences = [_exposure_words(period)]
    else:
        main = main_sensor(now) or ""
        sentences = [f"Its {channels.words(main)} is at {now[main]:.0f} °C now."]
    return " ".join(sentences + _throttled_words(period))


def _exposure_words(period: PeriodFigures, with_peak: bool = True) -> str:
    name = most_indebted_sensor(period)
    if name is None:
        return ""
    sensor, part = period.sensors[name], f"Its {channels.words(name)}"
    peak, threshold = f"{sensor.peak_c:.0f} °C", f"{sensor.threshold_c:g} °C"
    if sensor.minutes_above:
        spent = f"{part} spent {duration(60 * sensor.minutes_above)} above {threshold}"
        return f"{spent} and peaked at {peak}." if with_peak else f"{spent}."
    if sensor.minutes_above is None or sensor.peak_c > sensor.threshold_c:
        return f"{part} read {peak}; more readings will show for how long."
    return f"{part} peaked at {peak} and never passed {threshold}."


def _throttled_words(period: PeriodFigures) -> list[str]:
    throttled_s = period.thermal_throttle_s
    return [f"It throttled for {duration(throttled_s)}."] if throttled_s else []
