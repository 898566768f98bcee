"""What the ledger tells placement about a device, and the forecast that follows from it."""

from collections.abc import Sequence
from math import exp

import msgspec
from msgspec.structs import replace

from thermoledger.control.placement.settings import PlacementSettings

# Without a fitted model: how far a burst of prefill lifts a die above its mean, and how fast.
UNFITTED_RISE_K = 5.0
UNFITTED_TAU_S = 1.0
LONG_PROMPT_S = 1.0  # the burst that is assumed where no request is at hand
DEEPEST_LULL_K = 15.0  # below its mean, between two requests
# An air-cooled GPU rises about this far at peak power. A liquid-cooled one rises less.
FULL_LEVERAGE_K = 50.0
# Debt and inlet costs saturate, so that neither can herd traffic. These give half the full cost.
HALF_COST_DEBT_MINUTES = 240.0
COOL_INLET_C = 20.0
HOT_INLET_C = 45.0


class DeviceHeat(msgspec.Struct, kw_only=True, gc=False):
    """One entry of `GET /api/v1/placement`. Only `id` is needed; None is unknown."""

    id: str
    host: str | None = None
    index: int | None = None
    code: str = ""
    reason: str = ""
    weight: float = 1.0  # the traffic that it should get, where a cool device gets 1
    age_s: float | None = None  # of `temperature_c`
    temperature_c: float | None = None  # the die's latest, or the board's where there is no die
    recent_c: float | None = None  # its mean over half a minute, or over ten readings
    rising_k_per_min: float | None = None
    recent_power_w: float | None = None
    peak_power_w: float | None = None  # what it draws in a burst
    throttle_c: float | None = None
    other_headroom_k: float | None = None  # the least among its other sensors, such as memory
    throttling: bool = False
    stuck_slow: bool = False  # cool only because it is not working properly
    debt_minutes: float | None = None
    budget_used: float | None = None  # of its package's cycle budget; 1 is all of it
    inlet_c: float | None = None  # its position: measured, or else the fitted model's intercept
    resistances_k_per_w: tuple[float, ...] = ()  # the fitted model's poles
    time_constants_s: tuple[float, ...] = ()
    share: float = 1.0  # of its usual load that a cooldown allows; 0 is no new requests


class Ranking(msgspec.Struct):
    """The answer of `GET /api/v1/placement`, best first."""

    ranking: list[DeviceHeat]


class Forecast(msgspec.Struct, gc=False):
    """Where a device, or the worst device of a backend, stands."""

    sustained_c: float
    headroom_k: float  # from the sustained temperature to throttling
    full_rise_k: float  # in a burst at peak power that never ends
    fast_rise_k: float  # the part of that which follows the fast pole
    fast_tau_s: float
    slow_tau_s: float
    leverage: float  # how much shedding load cools it, from 0 to 1

    def burst_rise_k(self, burst_s: float) -> float:
        fast_k = self.fast_rise_k
        return (
            self.full_rise_k
            - fast_k * exp(-burst_s / self.fast_tau_s)
            - (self.full_rise_k - fast_k) * exp(-burst_s / self.slow_tau_s)
        )


def forecast(heat: DeviceHeat, settings: PlacementSettings, later_s: float = 0) -> Forecast | None:
    """None if the temperature is unknown, or is stale `later_s` after the ledger answered."""
    latest_c = heat.temperature_c
    if latest_c is None or heat.age_s is None or heat.stuck_slow:
        return None
    if heat.age_s + later_s > settings.stale_after_s:
        return None
    known = _with_burst(heat)
    sustained_c = latest_c if heat.recent_c is None else heat.recent_c
    # A reading that no burst or lull explains is a real change, which the mean would lag.
    if sustained_c < latest_c - known.full_rise_k:
        sustained_c = latest_c - known.full_rise_k
    elif sustained_c > latest_c + DEEPEST_LULL_K:
        sustained_c = latest_c + DEEPEST_LULL_K
    headroom_k = (heat.throttle_c or settings.throttle_c) - sustained_c
    if heat.other_headroom_k is not None and heat.other_headroom_k < headroom_k:
        headroom_k = heat.other_headroom_k
    if heat.throttling and headroom_k > 0:
        headroom_k = 0.0
    known.sustained_c, known.headroom_k = sustained_c, headroom_k
    return known


def _with_burst(heat: DeviceHeat) -> Forecast:
    """A forecast that lacks only the temperature and the headroom."""
    resistances, taus_s, peak_w = heat.resistances_k_per_w, heat.time_constants_s, heat.peak_power_w
    fitted = resistances and taus_s and taus_s[0] > 0 and taus_s[-1] > 0
    if not fitted or not peak_w or heat.recent_power_w is None:
        return Forecast(0.0, 0.0, UNFITTED_RISE_K, 0.0, UNFITTED_TAU_S, UNFITTED_TAU_S, 1.0)
    extra_w = peak_w - heat.recent_power_w if peak_w > heat.recent_power_w else 0.0
    resistance = sum(resistances)
    leverage = _unit(resistance * peak_w / FULL_LEVERAGE_K)
    return Forecast(
        0.0, 0.0, resistance * extra_w, resistances[0] * extra_w, taus_s[0], taus_s[-1], leverage
    )


def worst_forecast(forecasts: Sequence[Forecast]) -> Forecast:
    """A backend of several GPUs is as hot as its hottest, and throttles with its first."""
    if len(forecasts) == 1:
        return forecasts[0]
    first = min(forecasts, key=lambda each: each.headroom_k - each.burst_rise_k(LONG_PROMPT_S))
    return replace(first, sustained_c=max(each.sustained_c for each in forecasts))


def debt_cost(heat: DeviceHeat) -> float:
    """From 0 to 1. Unknown debt costs half."""
    debt_minutes = heat.debt_minutes
    if debt_minutes is None:
        return 0.5
    return debt_minutes / (debt_minutes + HALF_COST_DEBT_MINUTES) if debt_minutes > 0 else 0.0


def history_cost(heat: DeviceHeat) -> float:
    """Debt, cycle budget and position together, from 0 to 1."""
    position = 0.5
    if heat.inlet_c is not None:
        position = _unit((heat.inlet_c - COOL_INLET_C) / (HOT_INLET_C - COOL_INLET_C))
    return 0.6 * debt_cost(heat) + 0.25 * _unit(heat.budget_used or 0.0) + 0.15 * position


def _unit(value: float) -> float:
    return 0.0 if value < 0 else 1.0 if value > 1 else value
