"""What thermal throttling cost, against doing the same work unthrottled.

The work takes longer, but at less power. Whether that adds wear depends on how much the throttle
cools the die, so the added wear can be negative.

Work is taken to follow the SM clock, which overstates the loss of memory-bound work. A GPU that
never ran free that day is set against its own earlier clock, else its peers', else its rating.
"""

from collections.abc import Sequence

import msgspec

from thermoledger.diagnosis.daily.observation import Throttled
from thermoledger.diagnosis.findings import brief
from thermoledger.history.ageing import wear_rate

ASSUMED_SPEED = 1 / 1.35


class ThrottleCost(msgspec.Struct, frozen=True):
    throttled_s: float
    lost_s: float
    added_minutes_above: float | None
    added_wear_hours: float | None
    basis: str  # "clocks" where work is taken to follow the measured clock, else "assumed"


def throttle_cost(
    days: Sequence[Throttled],
    usual_clock_mhz: float | None,
    resistance_k_per_w: float | None,
    threshold_c: float,
) -> ThrottleCost:
    """`usual_clock_mhz` is the free-running clock for days on which it never ran free."""
    speeds = [_speed(day, usual_clock_mhz) for day in days]
    lost_s = above_s = wear_s = 0.0
    for day, measured in zip(days, speeds, strict=True):
        speed = ASSUMED_SPEED if measured is None else measured
        lost_s += day.seconds * (1 - speed)
        if day.die_c is not None:
            saved_w = (
                max(day.free_power_w - day.power_w, 0) if day.free_power_w and day.power_w else 0
            )
            free_c = day.die_c + (resistance_k_per_w or 0) * saved_w
            above_s += day.seconds * ((day.die_c > threshold_c) - speed * (free_c > threshold_c))
            wear_s += day.seconds * (wear_rate(day.die_c) - speed * wear_rate(free_c))
    heat_known = all(day.die_c is not None for day in days)
    return ThrottleCost(
        throttled_s=round(sum(day.seconds for day in days), 1),
        lost_s=round(lost_s, 1),
        added_minutes_above=brief(above_s / 60) if heat_known else None,
        added_wear_hours=brief(wear_s / 3600) if heat_known else None,
        basis="assumed" if None in speeds else "clocks",
    )


def _speed(day: Throttled, usual_clock_mhz: float | None) -> float | None:
    if not day.clock_mhz:
        return None
    if day.free_clock_mhz:
        return min(day.clock_mhz / day.free_clock_mhz, 1.0)
    # A usual clock that is lower still was taken at idle.
    return (
        day.clock_mhz / usual_clock_mhz
        if usual_clock_mhz and usual_clock_mhz > day.clock_mhz
        else None
    )
