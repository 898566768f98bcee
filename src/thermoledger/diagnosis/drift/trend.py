"""One device's days, each compared with its own baseline at matched power.

Fans bend the curve of temperature against power, so a plain slope changes with the workload.
Here the baseline is the whole curve, and a day's gain is how much steeper it is over the same
powers.

The baseline stays frozen until a repair is verified or the GPU moves to another host. Today counts
once it is half as long as a usual day.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from thermoledger.diagnosis.daily.observation import Load, Observation
from thermoledger.model.series import Floats

BASELINE_DAYS = 14
MIN_COVERED_S = 900.0
MIN_SPREAD_K = 1.5
MIN_SHARE_MATCHED = 0.3
# A power counts as seen in the baseline within this share of itself, or of the highest there.
NEAR_POWER, NEAR_HIGHEST = 0.08, 0.04
# With hourly means the room's daily swing is mixed in, so the load must move it further.
MIN_COARSE_SPREAD_K = 4.0
MIN_COARSE_DAYS = 3
MAX_UNCERTAINTY = 0.07
# After this many days at powers that the baseline never met, the new workload gets its own.
UNMATCHED_DAYS = 7
USUAL_INLET_C = 25.0
_BENDS = np.array([0.25, 0.5, 0.75])
_BEND_PENALTY = 0.002
# Before a device's own days say more: how far a unit of log load, and of flicker, may move the
# gain, and how much the gain differs from one day to the next.
_WORKLOAD_EFFECTS = np.array([0.08, 0.25])
_DAILY_STEP = 0.02
_FIGURES = ("gain", "level_k", "inlet_k", "fan", "load", "uncertainty")


@dataclass(frozen=True, slots=True)
class Trend:
    """Arrays by day, with NaN for unknown. Days before `start` only serve as others' reference."""

    days: NDArray[np.int64]
    time_s: Floats
    start: int
    gain: Floats  # log of the resistance over the baseline's
    level_k: Floats  # how much hotter at matched power
    inlet_k: Floats  # the part of that which the gain does not explain
    fan: Floats  # log of the speed at matched power over the baseline's
    load: Floats  # log of the mean power
    uncertainty: Floats  # (day, 2): a change here is a standard error that the workload adds
    rise_k: float  # the baseline's mean rise above its effective inlet
    is_coarse: bool = False  # its slope comes from readings too far apart to fit a model

    def on_days(self, kept: NDArray[np.bool_]) -> "Trend":
        """Keeps only these days, in single precision."""
        figures = {name: getattr(self, name)[kept].astype(np.float32) for name in _FIGURES}
        start = int(kept[: self.start].sum())
        return replace(self, days=self.days[kept], time_s=self.time_s[kept], start=start, **figures)


@dataclass(frozen=True, slots=True)
class _Bands:
    """Every day's response curve, as (day, band)."""

    power_w: Floats
    die_c: Floats
    share: Floats
    fan: Floats
    fitted: NDArray[np.bool_]
    coarse: NDArray[np.bool_]


def trend_of(observations: Sequence[Observation], since_s: float = -np.inf) -> Trend | None:
    """The baseline is the first days that begin at or after `since_s`."""
    seen = [
        (o, o.load)
        for o in observations
        if o.load and (o.covered_s >= MIN_COVERED_S or o.is_coarse)
    ]
    start = sum(o.first_s < since_s for o, _ in seen)
    if start == len(seen):
        return None
    bands = _bands(seen)
    trend = _compare(seen, bands, start)
    matched = np.flatnonzero(np.isfinite(trend.level_k))
    while len(matched) and start <= matched[-1] < len(seen) - UNMATCHED_DAYS:
        start = int(matched[-1]) + 1
        trend = _compare(seen, bands, start)
        matched = np.flatnonzero(np.isfinite(trend.level_k))
    return trend


def _bands(seen: list[tuple[Observation, Load]]) -> _Bands:
    curves = [load.response for _, load in seen]
    no_fan = (np.nan,) * len(curves[0].share)
    return _Bands(
        np.array([curve.power_w for curve in curves]),
        np.array([curve.die_c for curve in curves]),
        np.array([curve.share for curve in curves]),
        np.array([curve.fan or no_fan for curve in curves]),
        np.array([bool(o.model and o.model.uncertainty <= MAX_UNCERTAINTY) for o, _ in seen]),
        np.array([o.is_coarse for o, _ in seen]),
    )


def _compare(seen: list[tuple[Observation, Load]], bands: _Bands, start: int) -> Trend:
    baseline = np.arange(start, min(start + BASELINE_DAYS, len(seen)))
    shaping = start + np.flatnonzero(bands.fitted[start:])[:BASELINE_DAYS]
    both = np.concatenate((baseline, shaping))
    met_w = bands.power_w[both][bands.share[both] >= 0.01]
    low_w, high_w = float(met_w.min()), max(float(met_w.max()), 1.0)
    matched = _is_near(bands.power_w, met_w, high_w)
    if bands.coarse[baseline].all() and len(baseline) > MIN_COARSE_DAYS:
        # One day's few hours at a power may have been one unusual job.
        days_met = (bands.power_w[day][bands.share[day] > 0] for day in baseline)
        matched = (
            np.sum([_is_near(bands.power_w, w, high_w) for w in days_met], 0) >= MIN_COARSE_DAYS
        )
    weights = bands.share * matched
    shares = weights.sum(axis=1, keepdims=True)
    weights = weights / np.where(shares >= MIN_SHARE_MATCHED, shares, np.nan)

    place = (bands.power_w - low_w) / max(high_w - low_w, 1.0)
    basis = np.concatenate((place[..., None], (place[..., None] - _BENDS).clip(min=0)), axis=2)
    mean_w = max(float(_by_day(bands.power_w, bands.share)[baseline].mean()), 1.0)
    models = [model for day in shaping if (model := seen[day][0].model)]
    if models:
        rise_k = mean_w * sum(model.resistance_k_per_w for model in models) / len(models)
        expected_c = _shape(basis, bands.die_c, bands.share, shaping)
    else:
        rise_k = max(_by_day(bands.die_c, bands.share)[baseline].mean() - USUAL_INLET_C, 1.0)
        expected_c = _through_baseline(bands, baseline, rise_k / mean_w)

    level_k = _from_baseline(_by_day(bands.die_c - expected_c, weights), baseline)
    spread_k = expected_c - _by_day(expected_c, weights)[:, None]
    variance = _by_day(spread_k**2, weights)
    measurable = bands.fitted & (variance >= MIN_SPREAD_K**2)
    measurable |= bands.coarse & (variance >= MIN_COARSE_SPREAD_K**2)
    slope = _by_day(spread_k * bands.die_c, weights) / np.where(measurable, variance, np.nan)
    gain = np.log(slope.clip(0.2, 5))
    load = np.log([max(each.mean_w, 1.0) for _, each in seen])
    workload = np.stack((load, [each.flicker for _, each in seen]), axis=1)
    day_rise_k = rise_k * _by_day(bands.power_w, weights) / mean_w
    inlet_k = level_k - np.nan_to_num(np.expm1(gain)) * day_rise_k
    gain, uncertainty = _without_workload(gain, workload - workload[baseline].mean(axis=0))
    return Trend(
        days=np.array([o.day for o, _ in seen]),
        time_s=np.array([o.first_s for o, _ in seen]),
        start=start,
        gain=gain,
        level_k=level_k,
        inlet_k=inlet_k,
        fan=_fan_change(bands, basis, weights, baseline),
        load=load,
        uncertainty=uncertainty,
        rise_k=float(rise_k),
        is_coarse=not models and bool(bands.coarse[start:].any()),
    )


def _is_near(power_w: Floats, met_w: Floats, high_w: float) -> NDArray[np.bool_]:
    """Between an idle and a full load lie powers that the baseline may never have met."""
    met_w = np.sort(met_w)
    above = met_w.searchsorted(power_w).clip(max=len(met_w) - 1)
    apart_w = np.minimum(abs(met_w[above] - power_w), abs(met_w[(above - 1).clip(min=0)] - power_w))
    return np.asarray(apart_w <= np.maximum(NEAR_POWER * power_w, NEAR_HIGHEST * high_w))


def _through_baseline(bands: _Bands, baseline: NDArray[np.intp], k_per_w: float) -> Floats:
    """With no model: a line through the baseline's own temperatures, in steps of a tenth in power.

    Past its ends any plausible slope will do, since only powers near them are compared.
    """
    power_w, die_c, share = (v[baseline].ravel() for v in (bands.power_w, bands.die_c, bands.share))
    step = np.rint(10 * np.log(power_w.clip(min=1))).astype(np.intp)
    weights = np.bincount(step, share)
    met = weights > 0
    points_w, points_c = (
        np.bincount(step, v * share)[met] / weights[met] for v in (power_w, die_c)
    )
    beyond_w = bands.power_w - bands.power_w.clip(points_w[0], points_w[-1])
    return np.asarray(np.interp(bands.power_w, points_w, points_c) + k_per_w * beyond_w)


def _by_day(values: Floats, weights: Floats) -> Floats:
    return np.asarray((values * weights).sum(axis=1))


def _from_baseline(values: Floats, baseline: NDArray[np.intp]) -> Floats:
    known = values[baseline][np.isfinite(values[baseline])]
    return values - (float(known.mean()) if len(known) else 0.0)


def _shape(basis: Floats, values: Floats, share: Floats, days: NDArray[np.intp]) -> Floats:
    """The curve that these days share, each at a height of its own, evaluated for all days."""
    weights = share[days][..., None]
    centred = basis[days] - (basis[days] * weights).sum(axis=1, keepdims=True)
    weighted = (centred * weights).reshape(-1, basis.shape[2])
    penalty = np.diag([1e-9, *[_BEND_PENALTY] * len(_BENDS)])
    gram = weighted.T @ centred.reshape(weighted.shape) + penalty
    deviations = values[days] - _by_day(values[days], share[days])[:, None]
    return np.asarray(basis @ np.linalg.solve(gram, weighted.T @ deviations.ravel()))


def _fan_change(
    bands: _Bands, basis: Floats, weights: Floats, baseline: NDArray[np.intp]
) -> Floats:
    days = baseline[np.isfinite(bands.fan[baseline, 0])]
    usual = float(_by_day(bands.fan, bands.share)[days].mean()) if len(days) else 0.0
    if usual <= 0:
        return np.full(len(weights), np.nan)
    excess = _by_day(bands.fan - _shape(basis, bands.fan, bands.share, days), weights)
    ratio: Floats = 1 + _from_baseline(excess, days) / usual
    return np.asarray(np.log(ratio.clip(min=0.05)))


def _without_workload(gain: Floats, workload: Floats) -> tuple[Floats, Floats]:
    """Take out what load and flicker explain, and say how far that can be trusted.

    The effects are learnt from day-to-day differences, in which a fault is one odd value.
    """
    known = np.isfinite(gain)
    steps = np.diff(workload[known], axis=0) / _DAILY_STEP
    covariance = np.linalg.inv(steps.T @ steps + np.diag(_WORKLOAD_EFFECTS**-2))
    effects = covariance @ steps.T @ np.diff(gain[known]) / _DAILY_STEP
    return gain - workload @ effects, workload @ np.linalg.cholesky(covariance)
