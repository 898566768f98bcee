"""What the ledger tells gateways and engines of one backend."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class BackendHeat:
    """The answer of `GET /api/v1/placement/cost`. A backend is as hot as its worst GPU."""

    cost: float = 0.0  # 0 is cool or unknown; 1 is drained, critical or at its limit
    reason: str
    weight: float = 1.0  # the traffic that its heat and history allow, where a cool GPU has 1
    share: float = 1.0  # of its load that a cooldown allows; 0 under a critical guard
    at_limit: bool = False  # at or past a thermal limit, or throttling
    device_ids: tuple[str, ...] = ()
