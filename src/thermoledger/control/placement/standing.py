"""From the heat of GPUs to the standing of the backends that run on them."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from thermoledger.control.placement import cost
from thermoledger.control.placement.forecast import forecast
from thermoledger.control.placement.heat import DeviceHeat, HeatColumns, filled
from thermoledger.control.placement.load import LAST_RESORT_SHARE, Backend
from thermoledger.control.placement.settings import PlacementSettings

# A first guess at speed against clock. The timing of first tokens then corrects it.
SPEED_EXPONENT = 0.1
# High priority keeps away from a GPU that a long prompt would bring this close to throttling.
SAFE_MARGIN_K = 6.0
_UNHEARD = DeviceHeat(id=""), -math.inf


def price_backends(
    backends: Sequence[Backend],
    heard: Mapping[str, tuple[DeviceHeat, float]],
    settings: PlacementSettings,
    movable: float,
    now_s: float,
) -> float:
    """A backend takes the worst of its GPUs. Returns the share of the load that would move."""
    groups = [backend.device_ids or ("",) for backend in backends]
    sizes = np.array([len(group) for group in groups])
    starts = sizes.cumsum() - sizes
    news = [heard.get(device_id, _UNHEARD) for group in groups for device_id in group]
    heat = HeatColumns.of([each for each, _ in news])
    since_s = now_s - np.array([heard_s for _, heard_s in news])
    lapsed = since_s > settings.stale_after_s
    heat.age_s += since_s
    heat.debt_minutes[lapsed] = heat.share[lapsed] = heat.clock_share[lapsed] = np.nan
    gpus = forecast(heat, settings)

    # A GPU that is near a limit of its own counts as that near to the usual limit.
    each_c = np.maximum(gpus.sustained_c, settings.throttle_c - gpus.headroom_k)
    hottest_c = np.maximum.reduceat(each_c, starts)  # unknown if any of its GPUs is
    weight = settings.heat_weight if settings.policy == "thermal" else 0.0
    level_c = cost.free_below_c(hottest_c, weight, movable)
    history = np.maximum.reduceat(np.where(lapsed, 1.0, cost.history_cost(heat)), starts)
    costs = np.maximum.reduceat(filled(cost.heat_cost(each_c, level_c), cost.UNKNOWN_COST), starts)
    costs = 1 + weight * (costs + cost.HISTORY_COST * history)
    costs = costs / costs.min() - 1  # what all would pay moves nothing
    short_k = SAFE_MARGIN_K - np.fmin.reduceat(gpus.burst_headroom_k, starts)
    clocks = np.minimum.reduceat(np.where(heat.clock_share > 0, heat.clock_share, 1.0), starts)
    columns = (
        costs,
        weight * (history + np.minimum(filled(np.maximum(short_k, 0) / SAFE_MARGIN_K, 1.0), 2.0)),
        np.maximum(np.minimum.reduceat(filled(heat.share, 1.0), starts), LAST_RESORT_SHARE),
        np.minimum(clocks, 1.0) ** SPEED_EXPONENT,
        np.fmin.reduceat(gpus.headroom_k, starts),
        np.maximum.reduceat(heat.debt_minutes, starts),
    )
    for backend, own in zip(backends, np.array(columns).T.tolist(), strict=True):
        backend.heat_cost, backend.risk_cost, backend.share, backend.speed = own[:4]
        backend.headroom_k = None if math.isnan(own[4]) else own[4]
        backend.debt_minutes = None if math.isnan(own[5]) else own[5]
    return float(cost.moved_share(costs).mean())
