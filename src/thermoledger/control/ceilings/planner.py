"""Each GPU's temperature ceiling, from its debt, its position and its fatigue.

    ceiling = the GPU's throttling temperature - margin_k - depth_k * history

`history` runs from 0 to 1. Debt gives up to 0.6 of it, the cycle budget used up to 0.25, and a warm
inlet up to 0.15. A GPU whose temperature or debt is unknown gets no ceiling. During a cooldown the
ceiling is `(1 - share) * max_swing_k` below the GPU's mean temperature at its start, and ramps
back.
"""

from collections.abc import Sequence

import numpy as np

from thermoledger.control.ceilings.settings import CeilingSettings
from thermoledger.control.cooldown.planner import Cooldown
from thermoledger.control.placement.cost import history_cost
from thermoledger.control.placement.heat import HeatColumns, Roster, filled, number
from thermoledger.control.placement.settings import PlacementSettings
from thermoledger.model.series import Floats

# A ceiling that fell and soon rose again would be a thermal cycle, so it rises this slowly.
RISE_K_PER_S = 1 / 3600


class CeilingPlanner:
    def __init__(self, settings: CeilingSettings, placement: PlacementSettings) -> None:
        self.settings = settings
        self._throttle_c = placement.throttle_c
        self._roster = Roster.of(())
        self._held_c = np.empty(0)
        self._planned_s = 0.0

    def plan(self, heat: HeatColumns, cooldowns: Sequence[Cooldown], now_s: float) -> Floats:
        """NaN is no ceiling: for a GPU whose temperature or debt is unknown."""
        if heat.names is not self._roster:
            self._held_c, self._roster = heat.names.carry(self._held_c, self._roster), heat.names
        wanted_c = filled(heat.throttle_c, self._throttle_c) - self.settings.margin_k
        wanted_c -= self.settings.depth_k * history_cost(heat)
        wanted_c[np.isnan(heat.temperature_c + heat.debt_minutes)] = np.nan
        risen_k = RISE_K_PER_S * max(0.0, now_s - self._planned_s)
        self._held_c, self._planned_s = np.fmin(wanted_c, self._held_c + risen_k), now_s
        ceilings_c = np.where(np.isnan(wanted_c), np.nan, self._held_c)
        for cooldown in cooldowns:
            if (row := heat.names.rows.get(cooldown.device_id)) is not None:
                ceilings_c[row] = cooldown.ceiling_at(now_s, ceilings_c[row])
        return ceilings_c.round(1)


def explain(heat: HeatColumns, row: int) -> str:
    parts = [f"{heat.debt_minutes[row]:.0f} minutes of debt"]
    if (inlet_c := number(heat.inlet_c, row)) is not None:
        parts.append(f"an inlet at {inlet_c:.0f} °C")
    if heat.budget_used[row] >= 0.01:
        parts.append(f"{heat.budget_used[row]:.0%} of its cycle budget used")
    return f"{'it is cooling down, and' if heat.share[row] < 1 else 'it'} has {', '.join(parts)}"
