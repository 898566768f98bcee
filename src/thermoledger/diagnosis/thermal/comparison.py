"""Whether one device's cooling changed between two times, with the room and the load taken out.

The thermal resistance is the slope of temperature against power, so a warmer room does not move
it. Fans bend that curve, so the two slopes are compared at the same power.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Annotated, Literal

import msgspec
import numpy as np

from thermoledger.diagnosis.daily.observation import Curve, Observation
from thermoledger.diagnosis.findings import brief
from thermoledger.diagnosis.thermal.model import rough_resistance_k_per_w
from thermoledger.model.series import Floats

Verdict = Literal["better", "worse", "same", "unclear"]

# Seven runs of one healthy node differ by this much beyond what their fits admit.
RUN_TO_RUN = 0.013
SMALLEST_CHANGE = 0.05
RULED_OUT_BY_SAME = 0.10
ERRORS_FOR_A_CHANGE = 2.25
ERRORS_IN_RANGE = 2.0
# How much the slope may change across the whole range of power, before the readings say.
_USUAL_BEND = 0.3
_UNSEEN_BEND = 0.05
_INLET_ERROR_K = 0.7
_MIN_SHARE_MATCHED = 0.3


class Cooling(msgspec.Struct, frozen=True):
    """What one run, or one day, shows of a device's cooling."""

    curve: Curve
    peak_w: float
    # None where the load varied too little to show it.
    resistance_k_per_w: Annotated[float, msgspec.Meta(gt=0, le=1000)] | None
    uncertainty: Annotated[float, msgspec.Meta(ge=0, le=1)]  # its standard error, as a share
    inlet_c: float | None = None  # measured

    def __post_init__(self) -> None:
        columns = self.curve.power_w, self.curve.die_c, self.curve.share
        if len(set(map(len, columns))) > 1 or min(self.curve.share, default=-1) < 0:
            raise ValueError("a curve needs a temperature and a share for each power")
        if not 0.9 < sum(self.curve.share) < 1.1:
            raise ValueError("a curve's shares must add up to 1")


class CoolingChange(msgspec.Struct, frozen=True, kw_only=True):
    verdict: Verdict
    reason: str
    resistance_change: float | None = None  # a share: below 0 is better
    resistance_change_range: tuple[float, float] | None = None
    cooler_k: float | None = None  # what that change is worth at `power_w`
    power_w: float | None = None
    observed_cooler_k: float | None = None  # at matched power, with the room's change left in


def coolings_of(observations: Iterable[Observation]) -> list[Cooling]:
    return [
        Cooling(
            day.load.response,
            day.load.peak_w,
            day.model.resistance_k_per_w if day.model else None,
            day.model.uncertainty if day.model else 0.0,
            day.inlet_c,
        )
        for day in observations
        if day.load
    ]


def compare_cooling(before: Sequence[Cooling], after: Sequence[Cooling]) -> CoolingChange:
    if not (before and after):
        return CoolingChange(
            verdict="unclear",
            reason=f"There are too few readings of temperature and power {_side(before)}.",
        )
    observed_k = _observed_cooler_k(before, after)
    sides = [[each for each in side if each.resistance_k_per_w] for side in (before, after)]
    if not all(sides):
        if not all(each.inlet_c is not None for each in (*before, *after)):
            return CoolingChange(
                verdict="unclear",
                reason=f"The load {_side(sides[0])} varied too little to tell the cooler from the "
                "room. Record from idle into full load, or record the inlet too.",
                observed_cooler_k=observed_k,
            )
        sides = [[_over_inlet(each) for each in side] for side in (before, after)]
    (old, old_error), (new, new_error) = map(_log_resistance, sides)
    shift, shift_error = _from_bend(*sides)
    change, error = new - old - shift, math.hypot(old_error, new_error, shift_error)
    power_w = max(each.peak_w for each in (*before, *after))
    low, high = (math.expm1(change + sign * ERRORS_IN_RANGE * error) for sign in (-1, 1))
    share, cooler_k = math.expm1(change), -math.expm1(change) * math.exp(old) * power_w
    verdict = _verdict(change, error, low, high)
    return CoolingChange(
        verdict=verdict,
        reason=_reason(verdict, share, (low, high), cooler_k, power_w),
        resistance_change=brief(share),
        resistance_change_range=(brief(low), brief(high)),
        cooler_k=round(cooler_k, 1) + 0.0,
        power_w=round(power_w, 1),
        observed_cooler_k=observed_k,
    )


def _side(before: Sequence[Cooling]) -> str:
    return "after" if before else "before"


def _verdict(change: float, error: float, low: float, high: float) -> Verdict:
    if abs(change) < math.log1p(SMALLEST_CHANGE):
        return "same" if max(-low, high) < RULED_OUT_BY_SAME else "unclear"
    if abs(change) < ERRORS_FOR_A_CHANGE * error:
        return "unclear"
    return "worse" if change > 0 else "better"


def _reason(
    verdict: Verdict, share: float, bounds: tuple[float, float], cooler_k: float, power_w: float
) -> str:
    found = f"Its thermal resistance changed by {share:+.1%} ({bounds[0]:+.1%} to {bounds[1]:+.1%})"
    if verdict == "same":
        return f"{found}, which is no more than runs of a healthy GPU differ."
    if verdict == "unclear":
        return f"{found}, which is too unsure. Use longer runs of one load that begin at idle."
    way = "cooler" if cooler_k > 0 else "hotter"
    return f"{found}, so it runs {abs(cooler_k):.1f} K {way} at {power_w:.0f} W in the same room."


def _bands(cooling: Cooling) -> tuple[Floats, Floats, Floats]:
    """Power, temperature and share of the bands that were met."""
    curve = cooling.curve
    power_w, die_c, share = np.array([curve.power_w, curve.die_c, curve.share])
    met = share > 0
    return power_w[met], die_c[met], share[met] / share.sum()


def _over_inlet(cooling: Cooling) -> Cooling:
    """Under a steady load, the rise above a measured inlet gives the resistance."""
    assert cooling.inlet_c is not None
    power_w, die_c, share = _bands(cooling)
    rise_k = max(float(share @ die_c) - cooling.inlet_c, _INLET_ERROR_K)
    return msgspec.structs.replace(
        cooling,
        resistance_k_per_w=rise_k / max(float(share @ power_w), 1.0),
        uncertainty=_INLET_ERROR_K / rise_k,
    )


def _log_resistance(side: Sequence[Cooling]) -> tuple[float, float]:
    """The mean and its standard error, which grows where the days disagree."""
    values = np.log([each.resistance_k_per_w or 1.0 for each in side])
    weights = 1 / (np.array([each.uncertainty for each in side]) ** 2 + RUN_TO_RUN**2)
    mean = float(weights @ values / weights.sum())
    scatter = float(weights @ (values - mean) ** 2) / max(len(side) - 1, 1)
    return mean, math.sqrt(max(scatter, 1.0) / weights.sum())


def _from_bend(before: Sequence[Cooling], after: Sequence[Cooling]) -> tuple[float, float]:
    """How much of the change in slope comes from measuring it at another power, and its error."""
    span_w = max(1.0, *(each.peak_w for each in (*before, *after)))
    usual_rise_k = span_w * (before[0].resistance_k_per_w or 1.0)
    precision, pull, centres = _USUAL_BEND**-2, 0.0, []
    for side in (before, after):
        own = []
        for cooling in side:
            power_w, die_c, share = _bands(cooling)
            mean = float(share @ power_w) / span_w
            place = power_w / span_w - mean
            variance = float(share @ place**2) + 1e-9
            # A straight line through a bent curve has the curve's slope at this place.
            centre = float(share @ place**3) / variance / 2
            # Fans follow the temperature, so a warmer room moves it along the bend too.
            warmth = float(share @ die_c) / usual_rise_k
            own.append((mean + warmth) / 2 + centre)
            bent = (place**2 - variance - 2 * centre * place) / 2
            rise = die_c / ((cooling.resistance_k_per_w or 1.0) * span_w)
            noise = max(cooling.uncertainty, 0.002) ** 2 * max(variance, 0.01)
            precision += float(share @ bent**2) / noise
            pull += float(share @ (bent * (rise - share @ rise))) / noise
        centres.append(float(np.mean(own)))
    apart = centres[1] - centres[0]
    return pull / precision * apart, math.hypot(precision**-0.5, _UNSEEN_BEND) * abs(apart)


def _observed_cooler_k(before: Sequence[Cooling], after: Sequence[Cooling]) -> float | None:
    found = []
    for old in before:
        old_w, old_c, _ = _bands(old)
        for new in after:
            power_w, die_c, share = _bands(new)
            near_w = power_w.clip(old_w[0], old_w[-1])
            share = share * (np.abs(power_w - near_w) <= 0.08 * old_w[-1])
            if share.sum() >= _MIN_SHARE_MATCHED:
                # Just outside what was seen, any plausible slope will do.
                slope = old.resistance_k_per_w or rough_resistance_k_per_w(old_c[-1], old_w[-1])
                expected_c = np.interp(power_w, old_w, old_c) + slope * (power_w - near_w)
                found.append(float(share @ (expected_c - die_c) / share.sum()))
    return round(float(np.mean(found)), 1) + 0.0 if found else None
