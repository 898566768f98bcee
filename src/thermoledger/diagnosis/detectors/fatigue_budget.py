"""A package that has used most of its cycle budget, or is using it fast."""

from thermoledger.diagnosis.findings import Finding, evidence, threshold_share
from thermoledger.diagnosis.survey import Found, Survey

_NEXT_STEP = "Give it steadier work, or keep it warm between jobs; long even loads cost nothing."


def detect(survey: Survey) -> Found:
    settings = survey.settings
    for row, subject in survey.gpus.items():
        package = survey.package(row)
        budget, cautious = package.budget_cycles, package.cautious_budget_cycles
        share, per_day = subject.life.package_cycles / budget, subject.recent.cycles_per_day
        pace_share = threshold_share(survey.earlier[row], "fatigue_budget", "pace")
        # The share used never falls, so it needs no hysteresis.
        if share >= settings.fatigue_signal_share:
            cause = "near_limit"
            reason = f"Since monitoring began it has used {share:.0%} of its cycle budget."
        elif per_day and per_day * settings.fatigue_pace_days >= pace_share * cautious:
            cause = "pace"
            reason = (
                f"Its package goes through the equivalent of {per_day:.0f} cycles of 40↔80 °C a "
                f"day, which uses {per_day * 365 / budget:.0%} to {per_day * 365 / cautious:.0%} "
                "of its cycle budget a year."
            )
        else:
            continue
        # The cycles are measured, but no budget has been checked against these GPUs' failures.
        finding = Finding(
            kind="fatigue_budget",
            cause=cause,
            reason=reason,
            confidence="medium" if cause == "near_limit" else "low",
            next_step=_NEXT_STEP,
            evidence=evidence(share_used=share, cycles_per_day=per_day, budget_cycles=budget),
        )
        yield row, finding
