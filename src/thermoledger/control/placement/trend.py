"""A device's last minutes, smoothed from readings that come at any spacing."""

from math import exp, expm1

import msgspec

# Prefill makes a die flicker by 10 K, so a mean needs several readings. Steering on a noisier
# one would itself cycle the GPUs.
SHORTEST_TAU_S = 30.0
LONGEST_TAU_S = 300.0
READINGS_PER_TAU = 10
EARLIER_TAUS = 3.0
PEAK_POWER_TAU_S = 3600.0


class Trend(msgspec.Struct, gc=False):
    time_s: float
    latest_c: float
    recent_c: float
    earlier_c: float
    recent_power_w: float | None
    peak_power_w: float | None
    rising_k_per_min: float = 0.0
    followed_s: float = 0.0

    @classmethod
    def starting(cls, time_s: float, temperature_c: float, power_w: float | None) -> "Trend":
        return cls(time_s, temperature_c, temperature_c, temperature_c, power_w, power_w)

    def add(
        self, time_s: float, temperature_c: float, power_w: float | None, resolution_s: float = 0.0
    ) -> None:
        """`resolution_s` is how often the source renews its values. An old reading is ignored."""
        elapsed_s = time_s - self.time_s
        if elapsed_s <= 0:
            return
        self.time_s, self.latest_c = time_s, temperature_c
        self.followed_s += elapsed_s
        tau_s = READINGS_PER_TAU * (resolution_s if resolution_s > elapsed_s else elapsed_s)
        tau_s = SHORTEST_TAU_S if tau_s < SHORTEST_TAU_S else min(tau_s, LONGEST_TAU_S)
        # The plain mean until there is enough of a past: the first reading is not special.
        plain = elapsed_s / (self.followed_s + elapsed_s)
        weight = max(plain, -expm1(-elapsed_s / tau_s))
        self.recent_c += weight * (temperature_c - self.recent_c)
        slow_weight = max(plain, -expm1(-elapsed_s / tau_s / EARLIER_TAUS))
        self.earlier_c += slow_weight * (temperature_c - self.earlier_c)
        # On a steady ramp, each mean lags by its time constant.
        self.rising_k_per_min = 60 * (self.recent_c - self.earlier_c) / (EARLIER_TAUS - 1) / tau_s
        if power_w is None or self.recent_power_w is None or self.peak_power_w is None:
            self.recent_power_w = self.peak_power_w = power_w
        else:
            self.recent_power_w += weight * (power_w - self.recent_power_w)
            self.peak_power_w = max(power_w, self.peak_power_w * exp(-elapsed_s / PEAK_POWER_TAU_S))
