"""The maintenance calendar, what pulls a job forward, and what a finished job gained.

An interval counts from when the job was last done on the whole host, or else from the host's first
reading. Only a finding of medium or high confidence adds `maintenance_due` to a GPU, and the
calendar alone never does. The day of a job counts neither before it nor after it.
"""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, get_args

import msgspec

from thermoledger.diagnosis.daily.observation import DAY_S, Observation
from thermoledger.diagnosis.drift.trend import MIN_COVERED_S
from thermoledger.diagnosis.findings import Finding, matching
from thermoledger.diagnosis.settings import DiagnosisSettings
from thermoledger.diagnosis.thermal.comparison import Verdict, compare_cooling, coolings_of
from thermoledger.model.words import counted

JobName = Literal["dust", "paste", "audit", "repaste", "cooling", "swap"]
JOBS: tuple[JobName, ...] = get_args(JobName)
RECURRING_JOBS: tuple[JobName, ...] = ("dust", "paste", "audit")
JOB_WORDS = {
    "dust": "dust clearance",
    "paste": "paste inspection",
    "audit": "coolant and fan audit",
    "repaste": "repaste",
    "cooling": "cooling change",
    "swap": "swap",
}
GAIN_DAYS = 3


class Job(msgspec.Struct, frozen=True):
    """A job that was done. The ledger stores these as JSON."""

    time_s: float
    job: JobName
    host: str | None
    device_ids: tuple[str, ...]
    whole_host: bool
    note: str = ""
    format: int = 1
    voided_s: float | None = None  # when the record was taken back

    @property
    def id(self) -> str:
        named = repr((self.job, float(self.time_s), self.host, self.device_ids))
        return hashlib.blake2b(named.encode(), digest_size=4).hexdigest()


class Gain(msgspec.Struct, frozen=True):
    """The days after a job against the days before it."""

    device_id: str
    resistance_change: float | None  # a share: below 0 is better
    cooler_k: float  # at matched power; a change in the room is part of it
    verdict: Verdict = "unclear"  # on the cooler alone, as `compare` gives it


class Due(msgspec.Struct, frozen=True):
    host: str | None
    job: JobName
    due_s: float
    overdue: bool
    last_done_s: float | None
    device_ids: tuple[str, ...]  # those whose evidence pulled it forward
    evidence: bool
    reason: str


def jobs_called_for(
    calls: Iterable[tuple[Finding, JobName]], earlier: Sequence[Finding]
) -> list[Finding]:
    """One `maintenance_due` for each job. A finding of low confidence only keeps one open."""
    called: dict[JobName, Finding] = {}
    for finding, job in calls:
        is_enough = finding.confidence != "low" or matching(earlier, "maintenance_due", job)
        if is_enough and not finding.verifying and job not in called:
            called[job] = msgspec.structs.replace(
                finding,
                kind="maintenance_due",
                cause=job,
                reason=f"Its {JOB_WORDS[job]} is due now, because of its "
                f"{finding.kind.replace('_', ' ')}.",
                next_step=f"Once it is done, run `thermoledger maintenance --record {job}` with "
                "--device or --host.",
            )
    return list(called.values())


def schedule(
    first_seen_s: Mapping[str | None, float],
    done: Iterable[Job],
    called: Mapping[tuple[str | None, str], list[str]],
    now_s: float,
    settings: DiagnosisSettings,
) -> list[Due]:
    """Each host's jobs, soonest first. `called` has the devices that call for a (host, job)."""
    last_s: dict[tuple[str | None, str], float] = {
        (j.host, "paste" if j.job == "repaste" else j.job): j.time_s
        for j in sorted(done, key=lambda j: j.time_s)
        if j.whole_host
    }
    due = []
    for host, first_s in first_seen_s.items():
        for job in RECURRING_JOBS:
            every_days: float = getattr(settings, f"{job}_days")
            done_s, devices = last_s.get((host, job)), tuple(called.get((host, job), ()))
            due_s = (first_s if done_s is None else done_s) + every_days * DAY_S
            since = "monitoring began" if done_s is None else "it was last done"
            reason = f"{every_days:g} days after {since}"
            if devices:
                due_s = min(due_s, now_s)
                reason = f"findings on {counted(len(devices), 'GPU')}"
            due.append(
                Due(host, job, due_s, due_s <= now_s, done_s, devices, bool(devices), reason)
            )
    return sorted(due, key=lambda each: (not each.evidence, each.due_s, each.host or "", each.job))


def gain_of(device_id: str, observations: Sequence[Observation], time_s: float) -> Gain | None:
    """None until there is a day on each side. The day of the job itself belongs to neither."""
    usable = [o for o in observations if o.load and o.covered_s >= MIN_COVERED_S]
    before = [o for o in usable if o.last_s <= time_s][-GAIN_DAYS:]
    after = [o for o in usable if o.first_s >= time_s][:GAIN_DAYS]
    change = compare_cooling(coolings_of(before), coolings_of(after))
    cooler_k = change.cooler_k if change.observed_cooler_k is None else change.observed_cooler_k
    if cooler_k is None:
        return None
    return Gain(device_id, change.resistance_change, cooler_k, change.verdict)
