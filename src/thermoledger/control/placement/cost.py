"""The price of heat: by what share a request counts as slower on a hot GPU.

Heat is priced in kelvin, so small differences stay small. The prices together may move only a
given share of a pool's load, which goes to relieve the hottest.
"""

from math import inf

import numpy as np

from thermoledger.control.placement.heat import HeatColumns, filled
from thermoledger.history.ageing import wear_rate
from thermoledger.model.series import Floats

ALIKE_K = 0.3  # this much above the pool's mean is free
COST_PER_K2 = 0.35
MAX_HEAT_COST = 10.0
UNKNOWN_COST = 1.0
HISTORY_COST = 0.1  # of the worst debt, cycle budget and position together
# Debt and inlet costs saturate, so that neither can herd traffic.
HALF_COST_DEBT_MINUTES = 240.0
INLETS_C = 20.0, 45.0  # a cool one and a hot one
_LEVELS = 32
_SAMPLE = 256


def debt_cost(heat: HeatColumns) -> Floats:
    """From 0 to 1. Unknown debt costs half."""
    debt_minutes = np.maximum(heat.debt_minutes, 0.0)
    return filled(debt_minutes / (debt_minutes + HALF_COST_DEBT_MINUTES), 0.5)


def history_cost(heat: HeatColumns) -> Floats:
    """Debt, cycle budget and position together, from 0 to 1."""
    position = filled(np.interp(heat.inlet_c, INLETS_C, (0, 1)), 0.5)
    budget_used = np.minimum(np.fmax(heat.budget_used, 0.0), 1.0)
    lasting: Floats = 0.25 * budget_used + 0.15 * position
    return 0.6 * debt_cost(heat) + lasting


def free_below_c(temperatures_c: Floats, weight: float, movable: float) -> float:
    """Heat costs nothing up to here: just above the pool's mean, or higher if many are hot.

    `movable` is the share of the pool's load that the prices may move.
    """
    known_c = temperatures_c[~np.isnan(temperatures_c)]
    if not len(known_c):
        return inf
    if len(known_c) > _SAMPLE:
        step = len(known_c) // _SAMPLE + 1
        known_c = np.sort(known_c)[step // 2 :: step]
    low_c = float(known_c.mean()) + ALIKE_K
    warm_c = known_c[known_c > low_c]
    if not len(warm_c):
        return low_c
    levels_c = low_c + (warm_c.max() - low_c) * np.arange(_LEVELS + 1) / _LEVELS
    moved = moved_share(weight * heat_cost(warm_c, levels_c[:, np.newaxis])).sum(axis=1)
    return float(np.interp(-movable * len(known_c), -moved, levels_c))


def heat_cost(temperatures_c: Floats, free_below_c: Floats | float) -> Floats:
    """It grows as a square, so the hottest few shed load and the rest share it evenly."""
    excess_k = np.maximum(temperatures_c - free_below_c, 0.0)
    # Below 75 °C a kelvin costs less, as the square of the wear that it causes.
    discount = np.minimum(wear_rate(temperatures_c), 1.0) ** 2
    unbounded: Floats = COST_PER_K2 * excess_k * excess_k * discount
    return unbounded / (1 + unbounded / MAX_HEAT_COST)


def moved_share(costs: Floats) -> Floats:
    """The share of its load that a backend sheds at each cost."""
    return costs / (1 + costs)
