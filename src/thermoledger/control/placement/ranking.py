"""The ranking for outside schedulers: the thermal policy's standing prices, without the load."""

from collections.abc import Iterable, Sequence
from math import inf
from operator import attrgetter

import msgspec

from thermoledger.control.placement import cost
from thermoledger.control.placement.heat import (
    LONG_PROMPT_S,
    DeviceHeat,
    Forecast,
    debt_cost,
    forecast,
    history_cost,
)
from thermoledger.control.placement.settings import PlacementSettings, Priority

# A device ranks below all of those whose code has a lower tier, whatever their costs.
TIERS = {
    "ok": 0,
    "warm": 0,
    "near_throttle": 1,
    "cooling": 2,
    "throttling": 3,
    "stuck_slow": 4,
    "stale": 5,
    "unknown": 6,
}
# Below this a temperature only breaks ties: wear is a third of what it is at 75 °C.
CAREFREE_C = 60.0
HEAT_COST_PER_K = 0.04
# For high priority, each share of the cycle budget past a half counts as this much debt.
DEBT_MINUTES_PER_BUDGET = 1440.0


class Ranked(msgspec.Struct, gc=False):
    """A device with its sort keys."""

    heat: DeviceHeat
    normal: tuple[int, float, float, str]
    high: tuple[int, float, float, str]


def assess(devices: Sequence[DeviceHeat], settings: PlacementSettings) -> list[Ranked]:
    """Fills in each device's `code`, `reason` and `weight`."""
    forecasts = [forecast(heat, settings) for heat in devices]
    free_below_c = cost.free_below_c([each for each in forecasts if each], settings.heat_weight)
    return [
        _assess(heat, known, free_below_c, settings.heat_weight)
        for heat, known in zip(devices, forecasts, strict=True)
    ]


def best_first(assessed: Iterable[Ranked], priority: Priority) -> list[DeviceHeat]:
    ordered = sorted(assessed, key=attrgetter("high" if priority == "high" else "normal"))
    return [each.heat for each in ordered]


def _assess(heat: DeviceHeat, known: Forecast | None, free_below_c: float, weight: float) -> Ranked:
    history = history_cost(heat)
    standing = cost.standing_cost(known, history, free_below_c)
    if known and heat.temperature_c is not None:
        burst_headroom_k = known.headroom_k - known.burst_rise_k(LONG_PROMPT_S)
        standing += cost.risk_cost(cost.RISK_MARGIN_K - burst_headroom_k)
        heat.code = _code(heat, burst_headroom_k, known.sustained_c > max(free_below_c, CAREFREE_C))
        heat.reason = _reason(heat, known)
        warm_k = max(0.0, known.sustained_c - CAREFREE_C)
        # Position tells what more load would do to a warm device; a cool one has room anyway.
        price = HEAT_COST_PER_K * warm_k * (1 + history) + debt_cost(heat)
        now_c = known.sustained_c
    else:
        heat.code, heat.reason = _why_unknown(heat)
        price, now_c = debt_cost(heat), inf
    heat.weight = heat.share / (1 + weight * standing)
    # In whole percents, so that a trace of fatigue does not outrank a real difference in debt.
    budget_used = int(100 * (heat.budget_used or 0.0)) / 100
    owed_minutes = inf if heat.debt_minutes is None else heat.debt_minutes
    owed_minutes += DEBT_MINUTES_PER_BUDGET * max(0.0, budget_used - 0.5)
    tier = TIERS[heat.code]
    return Ranked(
        heat, (tier, price + budget_used / 2, now_c, heat.id), (tier, owed_minutes, now_c, heat.id)
    )


def _code(heat: DeviceHeat, burst_headroom_k: float, warm: bool) -> str:
    if heat.throttling:
        return "throttling"
    if heat.share < 1:
        return "cooling"
    if burst_headroom_k < cost.RISK_MARGIN_K:
        return "near_throttle"
    return "warm" if warm else "ok"


def _reason(heat: DeviceHeat, known: Forecast) -> str:
    reason = f"{known.sustained_c:.0f} °C, "
    if heat.throttling:
        reason += "and throttling; "
    elif known.headroom_k > 0:
        reason += f"{known.headroom_k:.0f} K from throttling; "
    else:
        reason += "at or past its limit; "
    if heat.share < 1:
        reason += f"cooling down at {heat.share:.0%} of its load; "
    return reason + _history(heat)


def _history(heat: DeviceHeat) -> str:
    debt_minutes = heat.debt_minutes
    text = "its debt is unknown" if debt_minutes is None else f"{debt_minutes:.1f} minutes of debt"
    if heat.budget_used and heat.budget_used >= 0.01:
        text += f"; {heat.budget_used:.0%} of its cycle budget used"
    return text


def _why_unknown(heat: DeviceHeat) -> tuple[str, str]:
    if heat.stuck_slow:
        return "stuck_slow", f"its clocks are stuck low, so cool is not healthy; {_history(heat)}"
    if heat.age_s is None:
        return "unknown", f"its temperature is unknown; {_history(heat)}"
    return "stale", f"its last reading is {heat.age_s:.0f} s old; {_history(heat)}"
