"""How much of a package's qualification-equivalent cycling has been used, and how fast."""

from dataclasses import dataclass

import msgspec

from thermoledger.diagnosis.daily.observation import DAY_S
from thermoledger.diagnosis.findings import Finding, brief, evidence
from thermoledger.diagnosis.settings import DiagnosisSettings
from thermoledger.diagnosis.upkeep.packages import Package

MIN_RATE_S = 20 * 3600.0  # less could be one unusual job
NOTE = "Use before monitoring began is unknown. A budget is a test's exposure, not a lifetime."
_NEXT_STEP = "Give it steadier work, or keep it warm between jobs; long even loads cost nothing."


@dataclass(frozen=True, slots=True)
class Usage:
    """The die's figures from the ledger, over some stretch of time."""

    covered_s: float = 0.0
    package_cycles: float = 0.0
    wear_hours: float = 0.0


class Fatigue(msgspec.Struct, frozen=True):
    package: str
    share_used: float
    share_range: tuple[float, float]  # from the generous law to the cautious one
    share_per_year: float | None  # at the recent pace
    budget_cycles: float
    source: str
    note: str = NOTE


def fatigue_of(
    package: Package, life: Usage, recent: Usage, settings: DiagnosisSettings
) -> tuple[Fatigue | None, list[Finding]]:
    if not life.covered_s:
        return None, []
    budget, cautious = package.budget_cycles, package.cautious_budget_cycles
    enough = recent.covered_s >= MIN_RATE_S
    per_day = recent.package_cycles * DAY_S / recent.covered_s if enough else None
    share = brief(life.package_cycles / budget)
    fatigue = Fatigue(
        package=package.name,
        share_used=share,
        share_range=(share, brief(life.package_cycles / cautious)),
        share_per_year=None if per_day is None else brief(per_day * 365 / budget),
        budget_cycles=round(budget),
        source=package.source,
    )
    if share >= settings.fatigue_signal_share:
        cause = "near_limit"
        reason = f"Since monitoring began it has used {share:.0%} of its {package.name} budget."
    elif per_day and per_day * settings.fatigue_pace_days >= cautious:
        cause = "pace"
        reason = (
            f"Its package goes through the equivalent of {per_day:.0f} cycles of 40↔80 °C a day, "
            f"which uses {per_day * 365 / budget:.0%} to {per_day * 365 / cautious:.0%} of its "
            f"{package.name} budget a year."
        )
    else:
        return fatigue, []
    numbers = evidence(share_used=share, cycles_per_day=per_day, budget_cycles=budget)
    # The cycles are measured, but no budget has been checked against these GPUs' failures.
    finding = Finding(
        kind="fatigue_budget",
        cause=cause,
        reason=reason,
        confidence="medium" if cause == "near_limit" else "low",
        next_step=_NEXT_STEP,
        evidence=numbers,
    )
    return fatigue, [finding]
