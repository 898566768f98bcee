"""Each GPU's last minutes, smoothed from readings that come at any spacing."""

import numpy as np

from thermoledger.control.placement.heat import Roster, Rows, filled
from thermoledger.model.series import Floats

# Prefill makes a die flicker by 10 K, so a mean needs several readings. Steering on a noisier
# one would itself cycle the GPUs.
SHORTEST_TAU_S = 30.0
LONGEST_TAU_S = 300.0
READINGS_PER_TAU = 10
EARLIER_TAUS = 3.0
PEAK_POWER_TAU_S = 3600.0


class Trends:
    """A row for each GPU, which is NaN until its first reading."""

    def __init__(self) -> None:
        self._hold(np.empty((7, 0)))

    def _hold(self, state: Floats) -> None:
        self._state = state
        self._time_s, self._followed_s, self._earlier_c = state[:3]
        self.recent_c, self.rising_k_per_min, self.recent_power_w, self.peak_power_w = state[3:]

    def carry(self, roster: Roster, earlier: Roster) -> None:
        self._hold(roster.carry(self._state, earlier))

    def add(self, time_s: Floats, latest_c: Floats, power_w: Floats, resolution_s: Floats) -> None:
        """Take in each row's latest reading. One that was seen before is ignored."""
        is_read = ~np.isnan(latest_c + time_s)
        if len(rows := np.flatnonzero(is_read & (time_s > self._time_s))):
            self._step(rows, time_s[rows], latest_c[rows], power_w[rows], resolution_s[rows])
        if len(rows := np.flatnonzero(is_read & np.isnan(self._time_s))):
            self._time_s[rows] = time_s[rows]
            self._followed_s[rows] = self.rising_k_per_min[rows] = 0.0
            self.recent_c[rows] = self._earlier_c[rows] = latest_c[rows]
            self.recent_power_w[rows] = self.peak_power_w[rows] = power_w[rows]

    def _step(
        self, rows: Rows, time_s: Floats, latest_c: Floats, power_w: Floats, resolution_s: Floats
    ) -> None:
        state = self._state.take(rows, axis=1)
        before_s, followed_s, earlier_c, recent_c, _, recent_w, peak_w = state
        elapsed_s = time_s - before_s
        followed_s += elapsed_s
        tau_s = READINGS_PER_TAU * np.fmax(resolution_s, elapsed_s)
        tau_s = np.minimum(np.maximum(tau_s, SHORTEST_TAU_S), LONGEST_TAU_S)
        # The plain mean until there is enough of a past: the first reading is not special.
        plain = elapsed_s / (followed_s + elapsed_s)
        weight = np.maximum(plain, -np.expm1(-elapsed_s / tau_s))
        slow_weight = np.maximum(plain, -np.expm1(-elapsed_s / tau_s / EARLIER_TAUS))
        recent_c += weight * (latest_c - recent_c)
        earlier_c += slow_weight * (latest_c - earlier_c)
        # On a steady ramp, each mean lags by its time constant.
        rising = 60 * (recent_c - earlier_c) / (EARLIER_TAUS - 1) / tau_s
        recent_w = filled(recent_w + weight * (power_w - recent_w), power_w)
        peak_w = np.maximum(power_w, filled(peak_w, 0.0) * np.exp(-elapsed_s / PEAK_POWER_TAU_S))
        renewed = time_s, followed_s, earlier_c, recent_c, rising, recent_w, peak_w
        for column, values in zip(self._state, renewed, strict=True):
            column[rows] = values
