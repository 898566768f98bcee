"""The [placement] section."""

import math
from typing import Literal, get_args

from thermoledger.model.channels import DIE
from thermoledger.model.sensors import DEFAULT_LIMITS_C
from thermoledger.model.settings import Section

Policy = Literal["round-robin", "least-loaded", "least-queued", "lowest-debt", "thermal"]
Priority = Literal["high", "normal", "low"]
POLICIES: tuple[Policy, ...] = get_args(Policy)
PRIORITIES: tuple[Priority, ...] = get_args(Priority)
MAX_WEIGHT = 100.0


class PlacementSettings(Section, frozen=True, kw_only=True):
    policy: Policy = "thermal"
    shadow: bool = False  # route by load alone, and say what the policy would have done
    heat_weight: float = 1.0  # the trade of wear against latency; 0 ignores heat and history
    max_delay_s: float = 1.0  # the most that heat may add to a request's wait for its first token
    affinity_weight: float = 1.0  # the pull of a cached prefix; 0 ignores it
    throttle_c: float = DEFAULT_LIMITS_C[DIE]  # for a device that does not state its own limit
    stale_after_s: float = 90.0  # an older reading is unknown

    def __post_init__(self) -> None:
        for key in ("heat_weight", "affinity_weight"):
            if not 0 <= getattr(self, key) <= MAX_WEIGHT:
                raise ValueError(f"`{key}` must be from 0 to {MAX_WEIGHT:g}")
        if not 0 <= self.max_delay_s <= 3600:
            raise ValueError("`max_delay_s` must be from 0 to 3600")
        if not 30 <= self.throttle_c <= 150:
            raise ValueError("`throttle_c` must be from 30 to 150")
        if not 0 < self.stale_after_s < math.inf:
            raise ValueError("`stale_after_s` must be above 0")
