"""A device's thermal model, and what follows from it: stored heat, a forecast, time to throttle.

temperature = inlet + Σ resistance × (power low-passed with the time constant)

Where fans follow the temperature, the resistance and the inlet are effective values. A time
constant shorter than the time between readings is only a rough figure, and a short log misses the
slowest part of the resistance. Stored heat is power generated less power dissipated, summed over
time. It saturates within minutes, so it describes the present and not the wear.
"""

import math
from collections.abc import Sequence

import msgspec
import numpy as np

FORECAST_S = 60.0
_SEARCH_STEPS = 400

USUAL_ROOM_C = 25.0  # where no inlet was read or fitted


class ThermalModel(msgspec.Struct, frozen=True):
    resistance_k_per_w: float  # an effective slope, where fans follow the temperature
    time_constants_s: tuple[float, ...]  # one or two, fastest first
    resistances_k_per_w: tuple[float, ...]  # one for each time constant
    rmse_c: float
    inlet_c: float  # effective: where the temperature would settle at no power
    uncertainty: float  # the standard error of the resistance, as a share of it


class Outlook(msgspec.Struct, frozen=True):
    """What happens if the power stays as it is."""

    stored_heat_j: float
    forecast_c: float
    settles_at_c: float
    throttle_c: float
    time_to_throttle_s: float | None  # None where it settles below


def stored_heat_j(model: ThermalModel, filtered_w: Sequence[float]) -> float:
    """The integral of power generated minus power dissipated, from each pole's filtered power."""
    if len(model.time_constants_s) == 1:
        return model.time_constants_s[0] * filtered_w[0]
    fast_s, slow_s = model.time_constants_s
    return (slow_s**2 * filtered_w[1] - fast_s**2 * filtered_w[0]) / (slow_s - fast_s)


def infer_filtered_w(model: ThermalModel, die_c: float, power_w: float) -> tuple[float, ...]:
    """The poles' state from one reading: a fast pole has settled, the slow one holds the rest."""
    *fast, slow = model.resistances_k_per_w
    slow_w = (die_c - model.inlet_c - sum(fast) * power_w) / slow
    return (*(power_w for _ in fast), max(slow_w, 0.0))


def outlook(
    model: ThermalModel,
    die_c: float,
    power_w: float,
    filtered_w: Sequence[float],
    throttle_c: float,
) -> Outlook:
    """Anchored on the present reading, so that an error in the inlet does not carry over."""
    to_come_k = np.multiply(model.resistances_k_per_w, power_w - np.asarray(filtered_w))
    taus_s = np.array(model.time_constants_s)
    forecast_c = die_c - float(np.expm1(-FORECAST_S / taus_s) @ to_come_k)
    wait_s = None
    if die_c >= throttle_c:
        wait_s = 0.0
    elif die_c + to_come_k[to_come_k > 0].sum() > throttle_c:
        # Two poles can pull in opposite directions, so the path is searched, not solved.
        ahead_s = np.geomspace(taus_s[0] / 100, taus_s[-1] * 10, _SEARCH_STEPS)
        path_c = die_c - np.expm1(-ahead_s[:, None] / taus_s) @ to_come_k
        reached = path_c >= throttle_c
        wait_s = round(float(ahead_s[reached.argmax()]), 1) if reached.any() else None
    return Outlook(
        stored_heat_j=round(max(stored_heat_j(model, filtered_w), 0.0), 1),
        forecast_c=round(forecast_c, 1),
        settles_at_c=round(die_c + math.fsum(to_come_k), 1),
        throttle_c=throttle_c,
        time_to_throttle_s=wait_s,
    )


def rough_resistance_k_per_w(die_c: float, power_w: float) -> float:
    """From one operating point, where no model could be fitted."""
    return max(die_c - USUAL_ROOM_C, 1.0) / max(power_w, 1.0)
