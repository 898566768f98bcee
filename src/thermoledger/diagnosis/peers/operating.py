"""Where a GPU has lately run: its temperature against its power, and both against time.

A sick card throttles or leaks, so it may never run at its peers' power. It is then given the least
temperature that it could have there: more power never cools it, and less power cools it no faster
than a straight line to the coldest inlet at 0 W. `peers.own_power_w` marks such an offset.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from thermoledger.diagnosis.daily.observation import Observation
from thermoledger.model.series import Floats

RECENT_DAYS = 3
MIN_COVERED_S = 60.0
MIN_BAND_SHARE = 0.04
POWER_REACH = 0.25  # temperatures are carried at most this far, as a share of the power
IDLE_REACH_W = 10.0  # or this far, since idle cards differ by more than a quarter
COLDEST_INLET_C = 18.0
_MIN_SHARE_HELD = 0.1


def reach_w(power_w: Floats | float) -> Floats:
    return np.asarray(np.maximum(POWER_REACH * power_w, IDLE_REACH_W))


@dataclass(frozen=True, slots=True)
class Operating:
    """The first three arrays are its steady points, sorted by power."""

    power_w: Floats
    die_c: Floats
    seconds: Floats
    resistance_k_per_w: float | None
    last_s: float
    block_s: int
    blocks: Floats  # rows of minutes since 1970, power and temperature, a column for each block

    @property
    def mean_w(self) -> float:
        return float(self.power_w @ self.seconds / self.seconds.sum())

    def die_c_at(self, power_w: float) -> float:
        """NaN where it has not run near that power, or on both sides of it."""
        apart_w = power_w - self.power_w
        near = abs(apart_w) <= max(POWER_REACH * power_w, IDLE_REACH_W)
        if not near.any():
            return float(np.interp(power_w, self.power_w, self.die_c, np.nan, np.nan))
        # With no model, lean to the cool side: the steepest slope down, and half of it up.
        steepest = self._steepest_k_per_w()
        slope = self.resistance_k_per_w or np.where(apart_w < 0, steepest, steepest / 2)
        weights = self.seconds * near
        return float((self.die_c + slope * apart_w) @ weights / weights.sum())

    def least_c_at(self, power_w: float) -> tuple[float, float]:
        """The least that it can run at that power, however far off, and the power that shows it.

        More power never cools it, and less cools it by no more than the steepest slope.
        """
        least_c = self.die_c - self._steepest_k_per_w() * (self.power_w - power_w).clip(min=0)
        order = least_c.argsort()[::-1]
        held_s = self.seconds[order].cumsum()
        point = order[held_s.searchsorted(_MIN_SHARE_HELD * held_s[-1])]
        return float(least_c[point]), float(self.power_w[point])

    def _steepest_k_per_w(self) -> Floats:
        return np.asarray((self.die_c - COLDEST_INLET_C).clip(min=0) / self.power_w.clip(min=1))


def operating_of(observations: Sequence[Observation]) -> Operating | None:
    loaded = [o for o in observations[-RECENT_DAYS:] if o.day > observations[-1].day - RECENT_DAYS]
    points = sorted(
        (power_w, die_c, share * max(o.covered_s, MIN_COVERED_S))
        for o in loaded
        if o.load and (o.covered_s >= MIN_COVERED_S or o.is_coarse)
        for power_w, die_c, share in zip(
            o.load.steady.power_w, o.load.steady.die_c, o.load.steady.share, strict=True
        )
        if share >= MIN_BAND_SHARE
    )
    if not points:
        return None
    resistances = [o.model.resistance_k_per_w for o in loaded if o.model]
    power_w, die_c, seconds = np.array(points).T
    resistance = sum(resistances) / len(resistances) if resistances else None
    profiles = [o.profile for o in loaded[-2:] if o.profile]
    blocks = [
        ((p.first_block + block) * p.block_s // 60, block_w, block_c)
        for p in profiles
        for block, (block_w, block_c) in enumerate(zip(p.power_w, p.die_c, strict=True))
        if block_w is not None
    ]
    block_s = max((profile.block_s for profile in profiles), default=60)
    columns = np.array(blocks, float).reshape(-1, 3).T
    return Operating(power_w, die_c, seconds, resistance, loaded[-1].last_s, block_s, columns)
