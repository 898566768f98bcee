"""What is asked of a hardware control, and which of several demands wins."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import pairwise

from thermoledger.control.guard.ladder import Rung
from thermoledger.control.guard.profiles import CHIP_FAMILIES
from thermoledger.control.guard.sensors import SensorWatch

# A fan slows only by this much at a time, so that it does not hunt.
FAN_DEADBAND_PCT = 5

Curve = tuple[tuple[float, int], ...]


@dataclass(frozen=True, slots=True)
class Demand:
    value: int
    why: str
    drifts: bool = False  # It changes all the time, so not every change is logged.


@dataclass(frozen=True, slots=True)
class Conditions:
    """What a demand may depend on."""

    sensors: SensorWatch
    rungs: Collection[Rung]  # those in force
    value: int | None  # what the control is set to


def coolest(demands: Iterable[Demand], *, is_fan: bool) -> Demand | None:
    return (max if is_fan else min)(demands, key=lambda demand: demand.value, default=None)


def fan_demand(curve: Curve, device_id: str | None, conditions: Conditions) -> Demand:
    """It follows the hottest sensor of this device, or with None the hottest chip of the node."""
    ladder, present_pct = conditions.sensors.ladder, conditions.value
    if device_id is None:
        hottest_c = conditions.sensors.hottest_c(CHIP_FAMILIES, with_cpu=True)
    else:
        own_c = [c for sensor, c in ladder.confirmed().items() if sensor.device_id == device_id]
        hottest_c = max(own_c, default=None)
    if hottest_c is None or ladder.blind:
        return Demand(100, "the temperature is unknown")
    if "critical" in conditions.rungs:
        return Demand(100, "the node is critical")
    duty_pct = fan_duty_pct(curve, hottest_c)
    if present_pct and 0 < present_pct - duty_pct < FAN_DEADBAND_PCT:
        duty_pct = present_pct
    return Demand(duty_pct, f"its curve at {hottest_c:g} °C", drifts=True)


def fan_duty_pct(curve: Curve, temperature_c: float) -> int:
    if temperature_c <= curve[0][0]:
        return curve[0][1]
    for (low_c, low_pct), (high_c, high_pct) in pairwise(curve):
        if temperature_c <= high_c:
            share = (temperature_c - low_c) / (high_c - low_c)
            return round(low_pct + (high_pct - low_pct) * share)
    return curve[-1][1]
