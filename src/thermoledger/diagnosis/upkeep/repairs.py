"""Whether a recorded job worked, and what that means for a GPU's findings and its baseline.

A record alone changes no finding: the readings after it must show the gain.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Literal

import msgspec

from thermoledger.diagnosis.daily.observation import DAY_S, Observation
from thermoledger.diagnosis.daily.sampling import known_mean
from thermoledger.diagnosis.drift.trend import trend_of
from thermoledger.diagnosis.findings import Finding
from thermoledger.diagnosis.upkeep.maintenance import GAIN_DAYS, JOB_WORDS, Job, JobName, gain_of

Outcome = Literal["verifying", "better", "same", "worse"]

LONGEST_VERIFICATION_S = 14 * DAY_S
_LEAST_CHANGE_K = 2.0
# A repair is complete if at most this share of the drift is left.
_SHARE_LEFT = 0.25
_RESISTANCE_NOISE, _NOISE_K = 0.025, 1.0
# The first day after a job counts once it is this long, or half as long as the day before the job.
_ENOUGH_OF_A_DAY_S = 6 * 3600.0
# No job on the cooling can mend these.
NOT_THERMAL = (
    "missing",
    "stuck_slow",
    "power_brake",
    "fabric_drift",
    "latency_drift",
    "fatigue_budget",
)


class Repair(msgspec.Struct, frozen=True):
    job: JobName
    time_s: float
    outcome: Outcome
    starts_baseline: bool


def repairs_of(
    observations: Sequence[Observation], jobs: Sequence[Job], baseline_s: float
) -> list[Repair]:
    """Each job's outcome, oldest first. The baseline began at `baseline_s`, before any job."""
    repairs = []
    for job in sorted(jobs, key=lambda each: each.time_s):
        outcome = outcome_of(observations, job.time_s)
        if job.job in ("cooling", "swap"):  # it is other hardware now, for better or worse
            starts = outcome in ("better", "worse")
        else:
            starts = outcome == "better" and _is_restored(observations, job.time_s, baseline_s)
        baseline_s = max(baseline_s, job.time_s) if starts else baseline_s
        repairs.append(Repair(job.job, job.time_s, outcome, starts))
    return repairs


def outcome_of(observations: Sequence[Observation], time_s: float) -> Outcome:
    before_s = max((o.covered_s for o in observations if o.last_s <= time_s), default=0.0)
    after_s = sum(o.covered_s for o in observations if o.first_s >= time_s and o.load)
    gain = gain_of("", observations, time_s)
    if gain is None or after_s < min(_ENOUGH_OF_A_DAY_S, before_s / 2):
        return "verifying"
    if gain.verdict in ("better", "worse"):
        return "better" if gain.verdict == "better" else "worse"
    # A job on the air or the coolant changes the level, and leaves the resistance as it was.
    if abs(gain.cooler_k) >= _LEAST_CHANGE_K:
        return "better" if gain.cooler_k > 0 else "worse"
    return "same"


def after_repairs(finding: Finding, repairs: Sequence[Repair], now_s: float) -> Finding:
    """An open finding, with what the latest job since it began has done for it."""
    repair = repairs[-1] if repairs else None
    if repair is None or finding.kind in NOT_THERMAL:
        return finding
    began_s = now_s - LONGEST_VERIFICATION_S if finding.since_s is None else finding.since_s
    if repair.time_s < began_s:
        return finding
    job = f"The {JOB_WORDS[repair.job]} of {datetime.fromtimestamp(repair.time_s, UTC):%Y-%m-%d}"
    if repair.outcome == "verifying" and (finding.last_seen_s or 0) > repair.time_s:
        return msgspec.structs.replace(finding, reason=f"{finding.reason} {job} did not end it.")
    if repair.outcome == "verifying" and now_s - repair.time_s < LONGEST_VERIFICATION_S:
        step = f"{job} is under verification: a day of load will show what it gained."
        return msgspec.structs.replace(finding, verifying=True, next_step=step)
    result = {"better": "helped, but not enough", "verifying": "could not be measured"}
    note = f"{job} {result.get(repair.outcome, 'showed no gain')}."
    return msgspec.structs.replace(finding, reason=f"{finding.reason} {note}")


def was_swapped_out(repairs: Sequence[Repair], last_seen_s: float) -> bool:
    """For a silent GPU. A swap may be recorded a little before the card is pulled."""
    return any(each.job == "swap" and last_seen_s <= each.time_s + DAY_S for each in repairs)


def _is_restored(observations: Sequence[Observation], time_s: float, baseline_s: float) -> bool:
    """Whether it is back at its baseline. If not, a new baseline would hide what is left."""
    trend = trend_of(observations, baseline_s)
    if trend is None:
        return True
    split = int(trend.time_s.searchsorted(time_s))
    before = slice(max(0, split - 1 - GAIN_DAYS), max(1, split - 1))
    after = slice(split, split + GAIN_DAYS)
    steeper, hotter_k = known_mean(trend.gain[before]), known_mean(trend.level_k[before])
    steeper_after = known_mean(trend.gain[after])
    if steeper_after > _RESISTANCE_NOISE:
        return False
    if steeper - steeper_after >= _RESISTANCE_NOISE:
        return True  # the level also follows the room, so it is judged only where nothing else is
    return not known_mean(trend.level_k[after]) > max(_NOISE_K, _SHARE_LEFT * hotter_k)
