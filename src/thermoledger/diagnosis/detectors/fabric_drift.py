"""An NVLink whose error rate is rising. The finding stands while the rate stays up."""

from thermoledger.diagnosis.daily.observation import DAY_S
from thermoledger.diagnosis.findings import Finding, evidence
from thermoledger.diagnosis.links.fabric import COUNTER_WORDS, WINDOWS_DAYS, LinkTrend
from thermoledger.diagnosis.survey import Found, Survey

# An open finding ends when the rate is back near where it began, or far below where it got to.
HOLD_GROWTH = 1.5
HOLD_SHARE_OF_RAISED = 0.1
# A rate that has been level for longer than any window is the link's usual one.
LONGEST_HOLD_S = WINDOWS_DAYS[-1] * DAY_S


def detect(survey: Survey) -> Found:
    for row, digest in survey.digests.items():
        for trend in digest.link_trends:
            if trend.link.rising:
                yield row, _finding(trend)
            else:
                held = (f for f in survey.earlier[row] if _still_stands(f, trend, digest.last_s))
                yield from ((row, finding) for finding in held)


def _still_stands(finding: Finding, trend: LinkTrend, last_s: float) -> bool:
    numbers = finding.evidence
    identity = ("fabric_drift", trend.link.counter, _link_number(trend))
    if (finding.kind, finding.cause, numbers.get("link")) != identity:
        return False
    least = max(
        HOLD_GROWTH * numbers.get("earlier_per_hour", 0), HOLD_SHARE_OF_RAISED * numbers["per_hour"]
    )
    return trend.latest_per_hour >= least and last_s - (finding.since_s or 0) < LONGEST_HOLD_S


def _link_number(trend: LinkTrend) -> int | None:
    name = trend.link.link
    return int(name) if name and name.isdecimal() else None


def _finding(trend: LinkTrend) -> Finding:
    link = trend.link
    where = "its NVLinks" if link.link is None else f"NVLink {link.link}"
    return Finding(
        kind="fabric_drift",
        cause=link.counter,
        reason=f"On {where}, {COUNTER_WORDS[link.counter]} rose from "
        f"{link.earlier_per_hour:.3g} to {link.per_hour:.4g} an hour over {trend.days} days.",
        confidence="high" if trend.sigmas >= 6 else "medium",
        next_step="Unless its traffic grew as much, drain it at a convenient time, run the NVLink "
        "diagnostics, and reseat or replace the connector or cable.",
        evidence=evidence(
            link=_link_number(trend),
            per_hour=link.per_hour,
            earlier_per_hour=link.earlier_per_hour,
            days=trend.days,
            standard_errors=trend.sigmas,
        ),
        since_s=trend.since_s,
    )
