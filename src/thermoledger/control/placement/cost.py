"""The thermal policy's prices.

A backend's cost is its load, multiplied by one plus bounded surcharges. So heat changes a
backend's share of the traffic, and cannot herd it. Heat is priced in kelvin, and time as a share
of a typical request's duration, so the same prices serve a DGX Spark and a rack.
"""

from collections.abc import Sequence
from math import exp, inf
from operator import attrgetter

from thermoledger.control.placement.heat import Forecast
from thermoledger.control.placement.load import DUTY_TAU_S, Backend

# Standing prices.
UNKNOWN_COST = 1.0
HISTORY_COST = 0.1  # of the worst debt, cycle budget and position together
ALIKE_K = 0.7  # this much above the fleet's mean is free
COST_PER_K2 = 0.35
MAX_HEAT_COST = 10.0
MAX_STEERED = 0.135  # of the fleet's load; a whole backend's is always allowed
_BISECTIONS = 8
_SAMPLE = 256
# Below this, a kelvin costs less, as the square of the wear that it causes.
FULL_PRICE_C = 75.0
DISCOUNT_PER_K = 0.14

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


def free_below_c(forecasts: Sequence[Forecast], weight: float) -> float:
    """Heat costs nothing up to here: just above the fleet's mean, or higher if many are hot.

    Sparing half of a fleet would overload the other half, so the load that moves has a budget.
    """
    if not forecasts:
        return inf
    if len(forecasts) > _SAMPLE:
        step = len(forecasts) // _SAMPLE + 1
        forecasts = sorted(forecasts, key=attrgetter("sustained_c"))[step // 2 :: step]
    low_c = sum(each.sustained_c for each in forecasts) / len(forecasts) + ALIKE_K
    warm = [each for each in forecasts if each.sustained_c > low_c]
    budget = max(1.0, MAX_STEERED * weight * len(forecasts))

    def steered(from_c: float) -> float:
        return sum([1 - 1 / (1 + weight * heat_cost(each, from_c)) for each in warm])

    if len(warm) <= budget or steered(low_c) <= budget:
        return low_c
    high_c = max(each.sustained_c for each in warm)
    for _ in range(_BISECTIONS):
        middle_c = (low_c + high_c) / 2
        low_c, high_c = (middle_c, high_c) if steered(middle_c) > budget else (low_c, middle_c)
    return low_c


def heat_cost(forecast: Forecast, free_below_c: float) -> float:
    """It grows as a square, so the hottest few shed load and the rest share it evenly."""
    excess_k = forecast.sustained_c - free_below_c
    if excess_k <= 0:
        return 0.0
    discount = exp(DISCOUNT_PER_K * min(0.0, forecast.sustained_c - FULL_PRICE_C))
    unbounded = COST_PER_K2 * excess_k * excess_k * discount * forecast.leverage
    return unbounded / (1 + unbounded / MAX_HEAT_COST)


def standing_cost(forecast: Forecast | None, history: float, free_below_c: float) -> float:
    """What any request pays on a backend."""
    return (
        heat_cost(forecast, free_below_c) if forecast else UNKNOWN_COST
    ) + HISTORY_COST * history


def risk_cost(short_k: float) -> float:
    """For a burst that would come this far inside the margin to throttling."""
    risk = RISK_COST_PER_K * short_k
    return 0.0 if risk < 0 else MAX_RISK_COST if risk > MAX_RISK_COST else risk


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
