"""The [cooldown] section."""

import math

from thermoledger.model.settings import Section

MAX_DURATION_S = 86_400.0
MAX_SHARE = 0.95


class CooldownSettings(Section, frozen=True, kw_only=True):
    automatic: bool = True
    duration_s: float = 300.0
    share: float = 0.5  # of its usual load; 0 is no new requests
    ramp_s: float = 120.0  # to get its whole share back afterwards
    max_swing_k: float = 10.0  # a light load grows again before the device has cooled this much
    min_debt_minutes: float = 30.0
    headroom_k: float = 1.0  # "heading for throttle": a burst is forecast to come this close
    max_at_once: int = 2
    min_interval_s: float = 3600.0  # between the end of one and the next on the same device
    capacity_floor: float = 0.75  # of the fleet, kept at all times

    def __post_init__(self) -> None:
        ranges = {
            "duration_s": (1, MAX_DURATION_S),
            "share": (0, MAX_SHARE),
            "ramp_s": (0, MAX_DURATION_S),
            "max_swing_k": (1, 100),
            "min_debt_minutes": (0, math.inf),
            "headroom_k": (0, 50),
            "max_at_once": (0, 1000),
            "min_interval_s": (0, 30 * MAX_DURATION_S),
            "capacity_floor": (0, 1),
        }
        for key, (low, high) in ranges.items():
            if not low <= getattr(self, key) <= high:
                raise ValueError(f"`{key}` must be from {low:g} to {high:g}")
