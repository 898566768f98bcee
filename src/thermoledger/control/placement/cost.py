"""The thermal policy's prices.

A backend's cost is its load, multiplied by one plus bounded surcharges. So heat changes a
backend's share of the traffic, and cannot herd it. Heat is priced in kelvin, and time as a share
of a typical request's duration, so the same prices serve a DGX Spark and a rack.
"""

from math import exp, inf

import numpy as np

from thermoledger.control.placement.forecast import Values
from thermoledger.control.placement.heat import HeatColumns, filled
from thermoledger.control.placement.load import DUTY_TAU_S, Backend
from thermoledger.model.series import Floats

# Standing prices.
UNKNOWN_COST = 1.0
HISTORY_COST = 0.1  # of the worst debt, cycle budget and position together
ALIKE_K = 0.7  # this much above the fleet's mean is free
COST_PER_K2 = 0.35
MAX_HEAT_COST = 10.0
MAX_STEERED = 0.135  # of the fleet's load; a whole backend's is always allowed
_LEVELS = 32
_SAMPLE = 256
# Below this, a kelvin costs less, as the square of the wear that it causes.
FULL_PRICE_C = 75.0
DISCOUNT_PER_K = 0.14
# Debt and inlet costs saturate, so that neither can herd traffic.
HALF_COST_DEBT_MINUTES = 240.0
COOL_INLET_C = 20.0
HOT_INLET_C = 45.0

# Prices of one request on one backend.
QUEUE_COST = 3.0
OVERDUE_COST = 3.0
DUTY_COST = 1.5
STALL_COST = 15.0
LONG_PROMPT_COST = 20.0
MAX_PROMPT_SHARE = 0.25
MAX_AGE = 3.0
RISK_MARGIN_K = 3.0
RISK_COST_PER_K = 0.3
MAX_RISK_COST = 6.0
MISS_COST = 0.3
MISS_COST_PER_TIME = 10.0

HIGH_PRIORITY_ROOM = 3.0  # requests
HIGH_PRIORITY_HISTORY_COST = 1.0
HIGH_PRIORITY_MARGIN_K = 6.0


def debt_cost(heat: HeatColumns) -> Floats:
    """From 0 to 1. Unknown debt costs half."""
    debt_minutes = np.maximum(heat.debt_minutes, 0.0)
    return filled(debt_minutes / (debt_minutes + HALF_COST_DEBT_MINUTES), 0.5)


def history_cost(heat: HeatColumns) -> Floats:
    """Debt, cycle budget and position together, from 0 to 1."""
    position = filled((heat.inlet_c - COOL_INLET_C) / (HOT_INLET_C - COOL_INLET_C), 0.5)
    budget_used = filled(heat.budget_used, 0.0)
    lasting: Floats = 0.25 * budget_used.clip(0, 1) + 0.15 * position.clip(0, 1)
    return 0.6 * debt_cost(heat) + lasting


def free_below_c(sustained_c: Floats, leverage: Floats, weight: float) -> float:
    """Heat costs nothing up to here: just above the fleet's mean, or higher if many are hot.

    Sparing half of a fleet would overload the other half, so the load that moves has a budget.
    """
    rows = np.flatnonzero(~np.isnan(sustained_c))
    if not len(rows):
        return inf
    if len(rows) > _SAMPLE:
        step = len(rows) // _SAMPLE + 1
        rows = rows[np.argsort(sustained_c[rows])[step // 2 :: step]]
    sustained_c, leverage = sustained_c[rows], leverage[rows]
    low_c = float(sustained_c.mean()) + ALIKE_K
    levels_c = np.linspace(low_c, max(low_c, sustained_c.max()), _LEVELS)
    costs = heat_cost(sustained_c, leverage, levels_c[:, np.newaxis])
    steered = (1 - 1 / (1 + weight * costs)).sum(axis=1)
    budget = max(1.0, MAX_STEERED * weight * len(rows))
    return float(np.interp(-budget, -steered, levels_c)) if steered[0] > budget else low_c


def heat_cost(sustained_c: Floats, leverage: Floats, free_below_c: Floats | float) -> Floats:
    """It grows as a square, so the hottest few shed load and the rest share it evenly."""
    excess_k = np.maximum(sustained_c - free_below_c, 0.0)
    discount = np.exp(DISCOUNT_PER_K * np.minimum(sustained_c - FULL_PRICE_C, 0.0))
    unbounded: Floats = COST_PER_K2 * excess_k * excess_k * discount * leverage
    return unbounded / (1 + unbounded / MAX_HEAT_COST)


def standing_cost(
    sustained_c: Floats, leverage: Floats, history: Floats, free_below_c: float
) -> Floats:
    """What any request pays on each backend."""
    heat = heat_cost(sustained_c, leverage, free_below_c)
    return filled(heat, UNKNOWN_COST) + HISTORY_COST * history


def risk_cost(short_k: Values) -> Values:
    """For a burst that would come this far inside the margin to throttling."""
    risk = RISK_COST_PER_K * short_k
    # Clamped to 0..MAX_RISK_COST in a way that serves one number and a column alike.
    return (abs(risk) - abs(risk - MAX_RISK_COST) + MAX_RISK_COST) / 2


def miss_cost(missed_tokens: int, prompt_tokens: int, backend: Backend, typical_s: float) -> float:
    """For passing over a backend that has this much more of the prompt in its cache."""
    missed_time = missed_tokens * backend.prefill_s_per_token / typical_s
    missed_share = missed_tokens / prompt_tokens if missed_tokens < prompt_tokens else 1.0
    return MISS_COST * missed_share + MISS_COST_PER_TIME * (missed_time if missed_time < 1 else 1.0)


def surcharge(
    backend: Backend, new_tokens: int, high: bool, now_s: float, typical_s: float, weight: float
) -> float:
    """This runs for each shortlisted backend of each request, so it avoids `min` and `max`."""
    prefill_s = new_tokens * backend.prefill_s_per_token
    prompt_share = prefill_s / typical_s
    if prompt_share > MAX_PROMPT_SHARE:
        prompt_share = MAX_PROMPT_SHARE
    # Prefill draws the most power, so a hot backend is given the short prompts.
    total = LONG_PROMPT_COST * prompt_share * backend.heat_cost
    if backend.outstanding:
        # A prefill stalls the running requests, and the oldest of those make the latency's tail.
        age = backend.total_age_s(now_s) / (backend.outstanding + 1) / typical_s
        total += STALL_COST * prompt_share * (age if age < MAX_AGE else MAX_AGE)
        # Prefill that is spread evenly in time swings the temperature less.
        total += DUTY_COST * backend.duty * exp((backend.duty_at_s - now_s) / DUTY_TAU_S)
        if (queue_s := backend.prefill_until_s - now_s) > 0:
            total += QUEUE_COST * (queue_s / typical_s if queue_s < typical_s else 1.0)
            prefill_s += queue_s
        else:
            # Their prompts should have been read by now, so the engine's batch is full.
            total += OVERDUE_COST * backend.waiting_streams
    margin_k = RISK_MARGIN_K
    if high:
        total += weight * HIGH_PRIORITY_HISTORY_COST * backend.history_cost
        margin_k = HIGH_PRIORITY_MARGIN_K
    forecast = backend.forecast
    if forecast and forecast.headroom_k < forecast.full_rise_k + margin_k:
        total += weight * risk_cost(
            forecast.burst_rise_k(prefill_s) + margin_k - forecast.headroom_k
        )
    return total
