"""How each device and host stands, and in what order they come. Every view shows this answer.

The rules read `Signs`, which hold either one device's values or a column for a whole fleet.
Levels and the order are cheap. The sentence is not, so build it only for the rows shown.
"""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple, get_args

import msgspec
import numpy as np

from thermoledger.control.figures import DeviceFigures
from thermoledger.diagnosis.findings import Finding
from thermoledger.diagnosis.kinds import KINDS
from thermoledger.history.figures import PeriodFigures
from thermoledger.live.table import Array, Rows
from thermoledger.model import channels
from thermoledger.model.devices import Limits
from thermoledger.model.sensors import (
    DEFAULT_LIMITS_C,
    LOST_HOT_WITHIN_K,
    limit_c,
    main_sensor,
    stated_limit_c,
)
from thermoledger.model.words import duration, name_ranks

Level = Literal["critical", "attention", "unknown", "warm", "ok"]
LEVELS: tuple[Level, ...] = get_args(Level)  # worst first
# Some cards run at the default limit by design, so that alone wakes nobody.
ALARM_PAST_DEFAULT_K = 5.0

_FLAGS = ("is_live", "throttling", "lost_hot", "assessed", "retired", "ran_hot")
_KIND_RANKS = {kind: rank for rank, kind in enumerate(KINDS)}


class Verdict(msgspec.Struct, frozen=True, gc=False):
    level: Level
    reason: str


class Signs(NamedTuple):
    """All that a level and the order depend on. Unknown is NaN in a column."""

    is_live: Any  # it has a present, which a log has not
    past_limit_k: Any  # of the sensor that is nearest to its limit, or furthest past it
    throttling: Any
    lost_hot: Any
    pressing: Any  # see `pressing_rank`
    assessed: Any
    retired: Any
    ran_hot: Any  # above a threshold or throttled, now or within the window
    # These are of the period that is shown, and of its main sensor.
    throttled_s: Any
    debt_minutes: Any
    wear_hours: Any
    covered_s: Any
    peak_c: Any


class _Nearest(NamedTuple):
    """The sensor that is nearest to its limit, or furthest past it."""

    past_limit_k: float
    sensor: str
    value_c: float


def level_of(figures: DeviceFigures) -> Level:
    return LEVELS[(*_level_tests(signs_of(figures)), True).index(True)]


def verdict_of(figures: DeviceFigures) -> Verdict:
    level, nearest = level_of(figures), _nearest(_judged_c(figures), figures.device.limits)
    if level == "critical":
        return Verdict(level, _why_critical(figures, nearest))
    if level == "attention":
        return Verdict(level, figures.findings[0].reason)
    if level == "unknown":
        return Verdict(level, _why_unknown(figures, nearest))
    return Verdict(level, _heat_words(figures))


def worst_first(devices: Iterable[DeviceFigures]) -> list[DeviceFigures]:
    every = list(devices)
    order = worst_rows(stacked_signs(every), np.array(name_ranks([f.device for f in every])))
    return [every[row] for row in order.tolist()]


def level_counts(devices: Sequence[DeviceFigures]) -> Counter[Level]:
    """Of those that an overview lists."""
    signs = stacked_signs(devices)
    is_gpu = np.array([each.device.kind == "gpu" for each in devices], np.bool_)
    return Counter(LEVELS[rank] for rank in level_ranks(signs)[are_listed(signs, is_gpu)])


def level_ranks(fleet: Signs) -> Rows:
    """Each device's level, as its place in `LEVELS`."""
    return np.select(_level_tests(fleet), range(len(LEVELS) - 1), len(LEVELS) - 1)


def worst_rows(fleet: Signs, tie_ranks: Array) -> Rows:
    """By level; then by heat past the limit now, finding, throttling, debt, wear rate and peak."""
    levels = level_ranks(fleet)
    keys = (
        np.where(fleet.retired & fleet.is_live, len(LEVELS), levels),
        -np.fmax(fleet.past_limit_k, 0.0) * fleet.is_live,
        fleet.pressing * (levels == LEVELS.index("attention")),
        -(np.nan_to_num(fleet.throttled_s) // 60),
        fleet.pressing,
        -np.nan_to_num(fleet.debt_minutes, nan=1e-9),  # unknown before none
        -np.nan_to_num(fleet.wear_hours) / np.where(fleet.covered_s > 0, fleet.covered_s, 1.0),
        -np.nan_to_num(fleet.peak_c),
        tie_ranks,
    )
    return np.lexsort(keys[::-1])


def are_listed(fleet: Signs, is_gpu: Array) -> Array:
    """What an overview counts: the GPUs in service, and the hosts that are hot."""
    if not is_gpu.any():
        return np.ones(len(is_gpu), np.bool_)
    is_calm = np.isin(level_ranks(fleet), (LEVELS.index("unknown"), LEVELS.index("ok")))
    return np.where(is_gpu, ~fleet.retired, ~is_calm)


def _level_tests(signs: Signs) -> tuple[Any, ...]:
    """For each level but the last, whether it holds. The first that does is the device's."""
    has_no_temperature = signs.past_limit_k != signs.past_limit_k
    return (
        signs.throttling | (signs.past_limit_k >= 0) | signs.lost_hot,
        signs.pressing < len(KINDS),
        has_no_temperature | (signs.assessed ^ True),
        signs.ran_hot,
    )


def pressing_rank(findings: Sequence[Finding]) -> int:
    """The first finding's place in `KINDS`, or one past the end if there is none."""
    return _KIND_RANKS[findings[0].kind] if findings else len(KINDS)


def signs_of(figures: DeviceFigures) -> Signs:
    """`control/fleet_triage.py` gathers the same from columns, and a test holds the two equal."""
    nearest = _nearest(_judged_c(figures), figures.device.limits)
    window, shown = figures.period, figures.shown_period
    main = shown.main
    return Signs(
        is_live=figures.present is not None,
        past_limit_k=nearest.past_limit_k if nearest else math.nan,
        throttling=_is_throttling(figures),
        lost_hot=nearest is None and _lost_hot(figures) is not None,
        pressing=pressing_rank(figures.findings),
        assessed=figures.assessed,
        retired=figures.retired,
        ran_hot=bool(
            window.debt_minutes
            or window.thermal_throttle_s
            or _above_threshold_now(figures)
            or any(sensor.peak_c > sensor.threshold_c for sensor in window.sensors.values())
        ),
        throttled_s=shown.thermal_throttle_s,
        debt_minutes=shown.debt_minutes,
        wear_hours=main.wear_hours if main else None,
        covered_s=shown.covered_s,
        peak_c=main.peak_c if main else None,
    )


def stacked_signs(devices: Sequence[DeviceFigures]) -> Signs:
    rows = np.array([signs_of(each) for each in devices], float).reshape(-1, len(Signs._fields))
    columns = dict(zip(Signs._fields, rows.T, strict=True))
    return Signs(**columns | {name: columns[name] > 0 for name in _FLAGS})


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
