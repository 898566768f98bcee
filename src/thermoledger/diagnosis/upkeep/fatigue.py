"""How much of a package's qualification-equivalent cycling has been used, and how fast.

`share_used` converts cycles by Norris-Landzberg for lead-free solder. `share_range` runs from there
to the more pessimistic Coffin-Manson law with exponent 2. The `pace` finding uses the pessimistic
law, on the last day's cycling.
"""

from dataclasses import dataclass

import msgspec

from thermoledger.diagnosis.daily.observation import DAY_S
from thermoledger.diagnosis.findings import brief
from thermoledger.diagnosis.upkeep.packages import Package

MIN_RATE_S = 20 * 3600.0  # less could be one unusual job
NOTE = "Use before monitoring began is unknown. A budget is a test's exposure, not a lifetime."


@dataclass(frozen=True, slots=True)
class Usage:
    """The die's figures from the ledger, over some stretch of time."""

    covered_s: float = 0.0
    package_cycles: float = 0.0
    wear_hours: float = 0.0

    @property
    def cycles_per_day(self) -> float | None:
        """None where the stretch is too short to set a pace."""
        if self.covered_s < MIN_RATE_S:
            return None
        return self.package_cycles * DAY_S / self.covered_s


class Fatigue(msgspec.Struct, frozen=True):
    package: str
    share_used: float
    share_range: tuple[float, float]  # from the generous law to the cautious one
    share_per_year: float | None  # at the recent pace
    budget_cycles: float
    source: str
    note: str = NOTE


def fatigue_of(package: Package, life: Usage, recent: Usage) -> Fatigue | None:
    if not life.covered_s:
        return None
    budget, per_day = package.budget_cycles, recent.cycles_per_day
    share = brief(life.package_cycles / budget)
    return Fatigue(
        package=package.name,
        share_used=share,
        share_range=(share, brief(life.package_cycles / package.cautious_budget_cycles)),
        share_per_year=None if per_day is None else brief(per_day * 365 / budget),
        budget_cycles=round(budget),
        source=package.source,
    )
