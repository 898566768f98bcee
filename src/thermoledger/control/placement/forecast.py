"""Where each GPU stands, and how far a burst of prefill would lift it."""

from dataclasses import dataclass

import numpy as np

from thermoledger.control.placement.heat import HeatColumns, filled
from thermoledger.control.placement.settings import PlacementSettings
from thermoledger.model.series import Floats

# Without a fitted model: how far a burst of prefill lifts a die above its mean, and how fast.
UNFITTED_RISE_K = 5.0
UNFITTED_TAU_S = 1.0
LONG_PROMPT_S = 1.0  # the burst that is forecast
DEEPEST_LULL_K = 15.0  # below its mean, between two requests


@dataclass(frozen=True, slots=True)
class Forecast:
    """NaN for a GPU that is unknown."""

    sustained_c: Floats
    headroom_k: Floats  # from the sustained temperature to throttling
    burst_headroom_k: Floats  # what a long prompt would leave of that


def forecast(heat: HeatColumns, settings: PlacementSettings) -> Forecast:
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
    headroom_k = np.minimum(limit_c - sustained_c, other_k)
    fast_k = np.where(fitted, fast_resistance * extra_w, 0.0)
    slow_tau_s = np.where(fitted, slow_tau_s, UNFITTED_TAU_S)
    burst_k = -fast_k * np.expm1(-LONG_PROMPT_S / filled(fast_tau_s, UNFITTED_TAU_S))
    burst_k -= (full_rise_k - fast_k) * np.expm1(-LONG_PROMPT_S / slow_tau_s)
    return Forecast(sustained_c, headroom_k, headroom_k - burst_k)
