"""Has a daily figure risen since its baseline? Answered for a whole fleet at once.

The last days are compared with the first. Several lengths of each are tried: short recent windows
catch a step early, long ones catch a slow ramp, and short baselines survive an early fault.
"""

from dataclasses import dataclass

import numpy as np

from thermoledger.diagnosis.drift.trend import BASELINE_DAYS
from thermoledger.diagnosis.thermal.grid import Mask
from thermoledger.model.series import Floats

SIGMAS = 4.0
MIN_BASELINE_DAYS = 3
RECENT_DAYS = 14
_BASELINES = (5, 9, BASELINE_DAYS)
_WINDOWS = (2, 4, 8)
_SLOTS = BASELINE_DAYS + RECENT_DAYS


class Days:
    """Picks each device's first and last days, and packs their figures into (device, slot)."""

    def __init__(self, usable: Mask) -> None:
        rank = usable.cumsum(axis=1) - 1
        total = rank[:, -1:] + 1
        kept = usable & ((rank < BASELINE_DAYS) | (rank >= total - RECENT_DAYS))
        self.count = kept.sum(axis=1, keepdims=True)
        self.slot = np.arange(_SLOTS)
        self.filled = self.slot < self.count
        self.columns = np.zeros(self.filled.shape, np.intp)
        self.columns[self.filled] = np.nonzero(kept)[1]

    def pack(self, by_day: Floats) -> Floats:
        return np.where(self.filled, np.take_along_axis(by_day, self.columns, axis=1), np.nan)


@dataclass(frozen=True, slots=True)
class Rise:
    """Each device's rise since its baseline. The shift is NaN where there are too few days."""

    shift: Floats
    sigmas: Floats
    lasting: Floats  # the smaller of the last two days' shifts
    baseline: Mask
    recent: Mask

    def change_in(self, packed: Floats) -> Floats:
        """How another figure moved between the same days."""
        return mean_over(packed, self.recent) - mean_over(packed, self.baseline)


def find_rise(
    packed: Floats, days: Days, uncertainties: list[Floats], least_noise: float, least_shift: float
) -> Rise:
    """Picks, for each device, the comparison that comes closest to being sure and large enough.

    A change in each of `uncertainties` adds to its standard error.
    """
    noise = _daily_noise(packed, least_noise)
    known = np.isfinite(packed)
    shift, sigmas, best = np.full((3, len(packed)), np.nan)
    best_baseline, best_recent = np.zeros((2, *packed.shape), bool)
    for window in _WINDOWS:
        recent = known & (days.slot >= days.count - window)
        recent_means = [mean_over(values, recent) for values in (packed, *uncertainties)]
        for length in _BASELINES:
            baseline = known & (days.slot < np.minimum(length, days.count - window))
            before, after = baseline.sum(axis=1), recent.sum(axis=1)
            found, *added = (
                mean - mean_over(values, baseline)
                for mean, values in zip(recent_means, (packed, *uncertainties), strict=True)
            )
            variance = noise**2 * (1 / before.clip(min=1) + 1 / after.clip(min=1))
            score = found / np.sqrt(variance + sum(np.nan_to_num(each) ** 2 for each in added))
            merit = np.minimum(score / SIGMAS, found / least_shift)
            better = (before >= MIN_BASELINE_DAYS) & (after >= 2) & ~(merit <= best)
            shift[better], sigmas[better], best[better] = (
                found[better],
                score[better],
                merit[better],
            )
            best_baseline[better], best_recent[better] = baseline[better], recent[better]
    last_two = np.where(known & (days.slot >= days.count - 2), packed, np.inf).min(axis=1)
    lasting = np.where(np.isfinite(last_two), last_two, np.nan) - mean_over(packed, best_baseline)
    return Rise(shift, sigmas, lasting, best_baseline, best_recent)


def mean_over(packed: Floats, chosen: Mask) -> Floats:
    chosen = chosen & np.isfinite(packed)
    counts = chosen.sum(axis=1)
    return np.asarray(np.where(chosen, packed, 0).sum(axis=1) / np.where(counts, counts, np.nan))


def low_median(rows: Floats, at_least: int = 1) -> Floats:
    """Each column's median, ignoring NaN. It is the lower of two, since faults only raise."""
    counts = np.isfinite(rows).sum(axis=0)
    middles = np.sort(rows, axis=0)[(counts - 1).clip(min=0) // 2, np.arange(rows.shape[1])]
    return np.where(counts >= at_least, middles, np.nan)


def _daily_noise(packed: Floats, least: float) -> Floats:
    """Estimates noise from day-to-day steps, leaving out the largest, which may be the fault."""
    squares = np.diff(packed, axis=1) ** 2
    counts = (np.isfinite(squares).sum(axis=1) - 1).clip(min=0)
    squares = np.nan_to_num(squares)
    # Leaving out the largest of n normal squares removes about 1 + 3/n of the mean's size.
    own = (squares.sum(axis=1) - squares.max(axis=1)) / 2 * (1 + 3 / counts.clip(min=1))
    # A few days say little about the noise, so the fleet's counts as six more.
    fleet = max(own.sum() / max(counts.sum(), 1), least**2)
    if len(packed) > 2:
        fleet = max(float(np.sort(own / counts.clip(min=1))[len(own) // 2]), least**2)
    return np.asarray(np.sqrt((own + 6 * fleet) / (counts + 6)).clip(min=least))
