"""A finding: something that asks for attention, with its evidence and what to do next.

A finding's `cause` is a stable code. `since_s` is its onset where the readings show one, and
otherwise the time at which the server raised it. An open finding stands until its measure is under
70% of its threshold, or 3 K under a temperature.
"""

from collections.abc import Iterable
from typing import Literal

import msgspec

Confidence = Literal["low", "medium", "high"]

# Hysteresis: an open finding ends only once its measure is under this share of its threshold.
HOLD_SHARE = 0.7
# For a temperature, that is this far under it.
HOLD_K = 3.0


class Finding(msgspec.Struct, frozen=True, kw_only=True):
    kind: str  # a name in diagnosis/kinds.py
    cause: str  # stable, for programs
    reason: str
    confidence: Confidence
    next_step: str
    evidence: dict[str, float]
    since_s: float | None = None  # its onset where readings show one, else when a server raised it
    scope: str | None = None  # the place that shares it, if it was found in a group of GPUs
    last_seen_s: float | None = None  # where its evidence is an event, the latest
    verifying: bool = False  # a job has been done for it, whose gain is not known yet


def matching(findings: Iterable[Finding], kind: str, cause: str | None = None) -> Finding | None:
    """The first finding of this kind, and of this cause if one is given."""
    return next((f for f in findings if f.kind == kind and cause in (None, f.cause)), None)


def threshold_share(earlier: Iterable[Finding], kind: str, cause: str | None = None) -> float:
    """How much of its threshold a measure must reach: less, if the finding is already open."""
    return HOLD_SHARE if matching(earlier, kind, cause) else 1.0


def evidence(**numbers: float | None) -> dict[str, float]:
    """The numbers that are known, as plain floats of a sensible length."""
    return {name: brief(value) for name, value in numbers.items() if value is not None}


def brief(value: float) -> float:
    """Rounds to four significant digits."""
    return float(f"{value:.4g}")
