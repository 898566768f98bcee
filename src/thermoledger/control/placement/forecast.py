"""Where each GPU stands, and how far a burst of prefill would lift it."""

import math
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

from thermoledger.control.placement.heat import HeatColumns, filled
from thermoledger.control.placement.settings import PlacementSettings
from thermoledger.model.series import Floats

# Without a fitted model: how far a burst of prefill lifts a die above its mean, and how fast.
UNFITTED_RISE_K = 5.0
UNFITTED_TAU_S = 1.0
LONG_PROMPT_S = 1.0  # the burst that is assumed where no request is at hand
DEEPEST_LULL_K = 15.0  # below its mean, between two requests
# An air-cooled GPU rises about this far at peak power. A liquid-cooled one rises less.
FULL_LEVERAGE_K = 50.0

Values = TypeVar("Values", float, Floats)


@dataclass(slots=True)
class Forecast(Generic[Values]):
    """Of one backend, or of a column of GPUs. The first two are NaN for an unknown GPU."""

    sustained_c: Values
    headroom_k: Values  # from the sustained temperature to throttling
    full_rise_k: Values  # in a burst at peak power that never ends
    fast_rise_k: Values  # the part of that which follows the fast pole
    fast_tau_s: Values
    slow_tau_s: Values
    leverage: Values  # how much shedding load cools it, from 0 to 1

    def burst_rise_k(self, burst_s: float) -> Values:
        fast_left = math.e ** (-burst_s / self.fast_tau_s)
        slow_left = math.e ** (-burst_s / self.slow_tau_s)
        slow_k = self.full_rise_k - self.fast_rise_k
        rise_k: Values = self.full_rise_k - self.fast_rise_k * fast_left - slow_k * slow_left
        return rise_k

    def burst_headroom_k(self) -> Values:
        """What a long prompt would leave."""
        return self.headroom_k - self.burst_rise_k(LONG_PROMPT_S)


def forecast(heat: HeatColumns, settings: PlacementSettings) -> Forecast[Floats]:
    """A GPU is unknown if it has no temperature, a stale one, or clocks that are stuck low."""
    resistance, fast_resistance, fast_tau_s, slow_tau_s = heat.model_terms.T
    extra_w = np.maximum(heat.peak_power_w - heat.recent_power_w, 0.0)
    fitted = (resistance * extra_w >= 0) & (heat.peak_power_w != 0)
    full_rise_k = np.where(fitted, resistance * extra_w, UNFITTED_RISE_K)
    fresh = (heat.age_s <= settings.stale_after_s) & ~heat.stuck_slow
    latest_c = np.where(fresh, heat.temperature_c, np.nan)
    # A reading that no burst or lull explains is a real change, which the mean would lag.
    sustained_c = np.maximum(filled(heat.recent_c, latest_c), latest_c - full_rise_k)
    sustained_c = np.minimum(sustained_c, latest_c + DEEPEST_LULL_K)
    limit_c = np.where(heat.throttle_c > 0, heat.throttle_c, settings.throttle_c)
    other_k = np.fmin(heat.other_headroom_k, np.where(heat.throttling, 0.0, np.inf))
    return Forecast(
        sustained_c,
        np.minimum(limit_c - sustained_c, other_k),
        full_rise_k,
        np.where(fitted, fast_resistance * extra_w, 0.0),
        np.where(fitted, fast_tau_s, UNFITTED_TAU_S),
        np.where(fitted, slow_tau_s, UNFITTED_TAU_S),
        np.where(fitted, np.minimum(resistance * heat.peak_power_w / FULL_LEVERAGE_K, 1.0), 1.0),
    )
