"""From the heat of GPUs to the standing of the backends that run on them."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from thermoledger.control.placement import cost
from thermoledger.control.placement.forecast import Forecast, forecast
from thermoledger.control.placement.heat import DeviceHeat, HeatColumns, filled, number
from thermoledger.control.placement.load import LAST_RESORT_SHARE, Backend
from thermoledger.control.placement.settings import PlacementSettings

_UNHEARD = DeviceHeat(id=""), -math.inf


def price_backends(
    backends: Sequence[Backend],
    heard: Mapping[str, tuple[DeviceHeat, float]],
    settings: PlacementSettings,
    now_s: float,
) -> None:
    """A backend is as hot as its hottest GPU, and throttles with its first."""
    groups = [backend.device_ids or ("",) for backend in backends]
    sizes = np.array([len(group) for group in groups])
    starts = sizes.cumsum() - sizes
    news = [heard.get(device_id, _UNHEARD) for group in groups for device_id in group]
    heat = HeatColumns.of([each for each, _ in news])
    since_s = now_s - np.array([heard_s for _, heard_s in news])
    lapsed = since_s > settings.stale_after_s
    heat.age_s += since_s
    heat.debt_minutes[lapsed], heat.share[lapsed] = np.nan, 1.0
    gpus = forecast(heat, settings)

    owners = np.repeat(np.arange(len(backends)), sizes)
    first = np.lexsort((gpus.burst_headroom_k(), owners))[starts]  # NaN sorts last
    sustained_c, leverage = np.fmax.reduceat(gpus.sustained_c, starts), gpus.leverage[first]
    all_known_c = np.maximum.reduceat(gpus.sustained_c, starts)
    history = np.maximum.reduceat(np.where(lapsed, 1.0, cost.history_cost(heat)), starts)
    weight = settings.heat_weight if settings.policy == "thermal" else 0.0
    free_below_c = cost.free_below_c(all_known_c, leverage, weight)
    # A backend with some unknown GPUs costs the more of its known heat and the unknown.
    prices = weight * np.maximum(
        cost.standing_cost(sustained_c, leverage, history, free_below_c),
        cost.standing_cost(all_known_c, leverage, history, free_below_c),
    )
    shares = np.maximum(np.minimum.reduceat(filled(heat.share, 1.0), starts), LAST_RESORT_SHARE)
    debts = np.maximum.reduceat(heat.debt_minutes, starts)
    terms = gpus.headroom_k, gpus.full_rise_k, gpus.fast_rise_k, gpus.fast_tau_s, gpus.slow_tau_s
    forecasts = np.array([sustained_c, *(each[first] for each in terms), leverage]).T.tolist()
    for row, (backend, known) in enumerate(zip(backends, forecasts, strict=True)):
        backend.forecast = None if math.isnan(known[0]) else Forecast(*known)
        backend.debt_minutes = number(debts, row)
        backend.share, backend.history_cost = float(shares[row]), float(history[row])
        backend.heat_cost = float(prices[row])
