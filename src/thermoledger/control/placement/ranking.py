"""The ranking for outside schedulers: the thermal policy's standing prices, without the load."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from thermoledger.control.placement import cost
from thermoledger.control.placement.forecast import forecast
from thermoledger.control.placement.heat import DeviceHeat, HeatColumns, Rows, filled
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
# The ledger does not know the load, so its weights move a fixed share of it, or one GPU's.
MOVABLE = 0.135
# The price of a burst that would come within this margin of throttling.
RISK_MARGIN_K, RISK_COST_PER_K, MAX_RISK_COST = 3.0, 0.3, 6.0
# Below this a temperature only breaks ties: wear is a third of what it is at 75 °C.
CAREFREE_C = 60.0
HEAT_COST_PER_K = 0.04
# For high priority, each share of the cycle budget past a half counts as this much debt.
DEBT_MINUTES_PER_BUDGET = 1440.0
_CODES = tuple(TIERS)
_TIERS = np.array(list(TIERS.values()))


class Assessment:
    """Every GPU's code, weight and place, as columns. Records are built only when asked for."""

    def __init__(self, heat: HeatColumns, settings: PlacementSettings) -> None:
        self.heat = heat
        self._settings = settings
        self.forecast = known = forecast(heat, settings)
        self._history = cost.history_cost(heat)
        sustained_c, burst_headroom_k = known.sustained_c, known.burst_headroom_k
        movable = max(MOVABLE * settings.heat_weight, 1 / max(1, len(heat)))
        free_below_c = cost.free_below_c(sustained_c, settings.heat_weight, movable)
        standing = filled(cost.heat_cost(sustained_c, free_below_c), cost.UNKNOWN_COST)
        risk = np.fmax(RISK_COST_PER_K * (RISK_MARGIN_K - burst_headroom_k), 0.0)
        standing += cost.HISTORY_COST * self._history + np.minimum(risk, MAX_RISK_COST)
        self.usual_weight = 1 / (1 + settings.heat_weight * standing)  # apart from any cooldown
        self.weight = heat.share * self.usual_weight
        self.is_near_limit = burst_headroom_k < RISK_MARGIN_K
        first_that_holds = {
            "stuck_slow": heat.stuck_slow,
            "unknown": np.isnan(heat.age_s),
            "stale": np.isnan(sustained_c),
            "throttling": heat.throttling,
            "cooling": heat.share < 1,
            "near_throttle": self.is_near_limit,
            "warm": sustained_c > max(free_below_c, CAREFREE_C),
        }
        codes = [_CODES.index(code) for code in first_that_holds]
        self._codes = np.select(list(first_that_holds.values()), codes, _CODES.index("ok"))

    def best_first(
        self, priority: Priority, limit: int | None = None, ids: Sequence[str] | None = None
    ) -> list[DeviceHeat]:
        """Of all GPUs, or of these. An id that the ledger does not know comes last."""
        known = self.heat.names.rows
        if ids is None:
            rows, unknown_ids = np.arange(len(self.heat)), []
        else:
            rows = np.array([known[each] for each in set(ids) if each in known], dtype=np.intp)
            unknown_ids = [each for each in set(ids) if each not in known]
        keys = self._keys(priority)
        if limit is not None and limit < len(rows):
            rows = _lowest(keys, rows, limit)
        ranking = self.entries(rows[np.lexsort([key[rows] for key in reversed(keys)])])
        if unknown_ids:
            blank = HeatColumns.of([DeviceHeat(id=each) for each in unknown_ids])
            ranking += Assessment(blank, self._settings).best_first(priority)
        return ranking[:limit]

    def entries(self, rows: Rows) -> list[DeviceHeat]:
        """Records of these rows, each with its `code`, `reason` and `weight`."""
        entries, known = self.heat.entries(rows), self.forecast
        columns = self._codes, self.weight, known.sustained_c, known.headroom_k
        for heat, code, weight, sustained_c, headroom_k in zip(
            entries, *(column[rows].tolist() for column in columns), strict=True
        ):
            heat.code, heat.weight = _CODES[code], weight
            heat.reason = f"{_present(heat, sustained_c, headroom_k)}; {_history(heat)}"
        return entries

    def _keys(self, priority: Priority) -> list[NDArray[Any]]:
        """The most significant first."""
        heat, sustained_c = self.heat, self.forecast.sustained_c
        # In whole percents, so that a trace of fatigue does not outrank a real difference in debt.
        budget_used = np.trunc(100 * filled(heat.budget_used, 0.0)) / 100
        if priority == "high":
            overdrawn = np.maximum(budget_used - 0.5, 0.0)
            price = filled(heat.debt_minutes, np.inf) + DEBT_MINUTES_PER_BUDGET * overdrawn
        else:
            warm_k = np.fmax(sustained_c - CAREFREE_C, 0.0)
            # Position tells what more load would do to a warm device; a cool one has room anyway.
            price = HEAT_COST_PER_K * warm_k * (1 + self._history) + cost.debt_cost(heat)
            price += budget_used / 2
        return [_TIERS[self._codes], price, filled(sustained_c, np.inf), heat.names.id_order]


def _lowest(keys: Sequence[NDArray[Any]], rows: Rows, count: int) -> Rows:
    """The `count` rows that sort first, in no order and without sorting. The last key is unique."""
    found = []
    for key in keys:
        values = key[rows]
        cut = np.partition(values, count - 1)[count - 1]
        found.append(rows[values < cut])
        rows, count = rows[values == cut], count - len(found[-1])
    return np.concatenate([*found, rows])


def _present(heat: DeviceHeat, sustained_c: float, headroom_k: float) -> str:
    if heat.code == "stuck_slow":
        return "its clocks are stuck low, so cool is not healthy"
    if heat.code == "unknown":
        return "its temperature is unknown"
    if heat.code == "stale":
        return f"its last reading is {heat.age_s:.0f} s old"
    if heat.throttling:
        text = f"{sustained_c:.0f} °C, and throttling"
    elif headroom_k > 0:
        text = f"{sustained_c:.0f} °C, {headroom_k:.0f} K from throttling"
    else:
        text = f"{sustained_c:.0f} °C, at or past its limit"
    return f"{text}; cooling down at {heat.share:.0%} of its load" if heat.share < 1 else text


def _history(heat: DeviceHeat) -> str:
    debt_minutes = heat.debt_minutes
    text = "its debt is unknown" if debt_minutes is None else f"{debt_minutes:.1f} minutes of debt"
    if heat.budget_used and heat.budget_used >= 0.01:
        text += f"; {heat.budget_used:.0%} of its cycle budget used"
    return text
