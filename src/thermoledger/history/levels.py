"""Time and crossings at every temperature level, so that a threshold can be chosen later.

Levels are 0.1 K apart, and a temperature belongs to the level at or just above it. That makes
"strictly above" exact for any threshold with one decimal.
"""

from collections.abc import Sequence
from itertools import pairwise

import msgspec
import numpy as np
from numpy.typing import NDArray

from thermoledger.history.rainflow import Rainflows
from thermoledger.model.series import Cuts, Floats

LEVELS_PER_K = 10
_ROUNDING_LEVELS = 1e-7


class Levels(msgspec.Struct, frozen=True, array_like=True):
    """Columns of a table with a row for each level in use."""

    level: Floats  # tenths of a degree Celsius
    held_s: Floats
    shortfall_k_s: Floats  # how far below its level the temperature was, times the time
    # A closed cycle crosses each threshold from its trough plus the re-arm distance to below its
    # peak. It adds 1 at the first of these levels and takes 1 away at the peak's.
    crossing_steps: Floats

    def seconds_above(self, threshold_c: float) -> float:
        return float(self.held_s[self.level > _level(threshold_c)].sum())

    def degree_seconds_above(self, threshold_c: float) -> float:
        above = self.level > _level(threshold_c)
        excess_k = self.level[above] / LEVELS_PER_K - threshold_c
        return float((excess_k * self.held_s[above] - self.shortfall_k_s[above]).sum())

    def crossings(self, residue_c: Floats, threshold_c: float, rearm_k: float) -> int:
        """Those of the closed cycles, and those that the rainflow residue still holds."""
        threshold = _level(threshold_c)
        count = int(self.crossing_steps[self.level <= threshold].sum())
        levels = _levels(residue_c).tolist()
        armed = levels[0] <= threshold
        for level in levels:
            if level > threshold:
                count += armed
                armed = False
            elif level <= threshold - _level(rearm_k):
                armed = True
        return count


def levels_of(
    held_c: Floats,
    held_s: Floats,
    cycle_ends_c: tuple[Floats, Floats],
    rearm_k: float,
    earlier: Sequence[Levels] = (),
) -> Levels:
    """The table for these temperatures and closed cycles, added to earlier tables."""
    held = _levels(held_c)
    rearmed = _levels(np.minimum(*cycle_ends_c)) + _level(rearm_k)
    peaks = _levels(np.maximum(*cycle_ends_c))
    crossing = rearmed < peaks
    rearmed, peaks = rearmed[crossing], peaks[crossing]

    def total(rows: NDArray[np.intp], weights: Floats | None = None) -> Floats:
        return np.bincount(rows, weights, size).astype(np.float64, copy=False)

    old = np.concatenate([held[:0], *[part.level for part in earlier]]).astype(np.intp)
    in_use = np.concatenate([held, rearmed, peaks, old])
    lowest, highest = (int(in_use.min()), int(in_use.max())) if len(in_use) else (0, 0)
    size, rows = highest - lowest + 1, held - lowest
    seconds = total(rows, held_s)
    shortfall = total(rows, (held / LEVELS_PER_K - held_c) * held_s)
    steps = total(rearmed - lowest) - total(peaks - lowest)
    if earlier:
        old -= lowest
        seconds += total(old, np.concatenate([part.held_s for part in earlier]))
        shortfall += total(old, np.concatenate([part.shortfall_k_s for part in earlier]))
        steps += total(old, np.concatenate([part.crossing_steps for part in earlier]))
    (used,) = np.logical_or(seconds, steps).nonzero()
    return Levels((used + lowest).astype(np.float64), seconds[used], shortfall[used], steps[used])


def levels_of_each(
    held_c: Floats, held_s: Floats, cuts: Cuts, counted: Rainflows, rearm_k: float
) -> list[Levels]:
    """As `levels_of` for each stretch, from one table in which each has a range of rows."""
    held = _levels(held_c)
    rearmed = _levels(np.minimum(*counted.ends)) + _level(rearm_k)
    peaks = _levels(np.maximum(*counted.ends))
    crossing = rearmed < peaks
    lowest = int(held.min())
    width, count = int(held.max()) - lowest + 1, len(cuts.starts)
    rows, offsets = held + (cuts.owners() * width - lowest), counted.owners * width - lowest
    seconds = np.bincount(rows, held_s, count * width)
    shortfall = np.bincount(rows, (held / LEVELS_PER_K - held_c) * held_s, count * width)
    steps = np.bincount((offsets + rearmed)[crossing], minlength=count * width)
    steps -= np.bincount((offsets + peaks)[crossing], minlength=count * width)
    (used,) = np.logical_or(seconds, steps).nonzero()
    table = np.array([used % width + lowest, seconds[used], shortfall[used], steps[used]], float)
    bounds = used.searchsorted(np.arange(count + 1) * width).tolist()
    return [Levels(*table[:, first:stop]) for first, stop in pairwise(bounds)]


def is_level(temperature_c: float) -> bool:
    return abs(temperature_c * LEVELS_PER_K - _level(temperature_c)) < _ROUNDING_LEVELS


def _level(temperature_c: float) -> int:
    return round(temperature_c * LEVELS_PER_K)


def _levels(temperatures_c: Floats) -> NDArray[np.intp]:
    return np.ceil(temperatures_c * LEVELS_PER_K - _ROUNDING_LEVELS).astype(np.intp)
