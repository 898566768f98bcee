"""A GPU that says it is lost, or that fell silent while its host or a server went on.

A log that simply ends is no loss. An open finding ends only with a new reading, so it also stands
while no server is listening.
"""

from collections.abc import Mapping

from thermoledger.diagnosis.findings import Finding, evidence, matching
from thermoledger.diagnosis.peers.places import groups_in
from thermoledger.diagnosis.survey import Found, Subject, Survey
from thermoledger.model import channels
from thermoledger.model.words import duration

MISSING_INTERVALS = 5
_ROUNDING_S = 0.002  # the store keeps milliseconds
_NEXT_STEPS = {
    "lost": "Drain its host and power-cycle it. If it recurs, check the GPU's cooling, power "
    "cables and riser.",
    "device": "Run nvidia-smi on its host, and look for Xid 79 in the kernel log.",
    "host": "Check that the host is up and that its exporter answers.",
}


def detect(survey: Survey) -> Found:
    for rows in groups_in("host", survey.places, range(len(survey.places))):
        host_last_s = max(survey.subjects[row].seen.last_s for row in rows)
        for row in (row for row in rows if row in survey.gpus):
            if finding := _detect_one(survey, row, host_last_s):
                yield row, finding


def _detect_one(survey: Survey, row: int, host_last_s: float) -> Finding | None:
    subject, earlier = survey.subjects[row], matching(survey.earlier[row], "missing")
    seen, digest = subject.seen, subject.digest
    lost_s = digest.lost_s if digest and digest.last_s >= seen.last_s - _ROUNDING_S else None
    if subject.now.get(channels.LOST) or lost_s is not None:
        reason = "It reports that it has fallen off the bus."
        return _finding("lost", reason, subject, lost_s, None)
    limit_s = max(survey.settings.missing_after_s, MISSING_INTERVALS * seen.interval_s)
    silent_s = max(host_last_s, seen.listened_until_s or host_last_s) - seen.last_s
    is_open = earlier is not None and (
        not subject.now
        if earlier.cause == "lost"
        else seen.last_s <= (earlier.since_s or 0) + _ROUNDING_S
    )
    if is_open:
        silent_s = max(silent_s, survey.now_s - seen.last_s)
    if not (is_open or silent_s > limit_s) or silent_s >= survey.retired_after_s:
        return None
    if earlier and is_open and earlier.cause == "lost":
        return earlier
    alone = host_last_s - seen.last_s > limit_s
    others = "while its host has" if alone else "nor has the rest of its host"
    reason = f"It has sent no reading for {duration(silent_s)}, {others}."
    return _finding("device" if alone else "host", reason, subject, seen.last_s, silent_s)


def _finding(
    cause: str, reason: str, subject: Subject, since_s: float | None, silent_s: float | None
) -> Finding:
    last = {**(subject.digest.last_c if subject.digest else {}), **subject.last}
    last_c = {name: last[name] for name in channels.TEMPERATURES if name in last}
    return Finding(
        kind="missing",
        cause=cause,
        reason=reason + _last_words(last_c),
        confidence="medium" if cause == "host" else "high",
        next_step=_NEXT_STEPS[cause],
        evidence=evidence(silent_s=silent_s, **{f"last_{n}_c": c for n, c in last_c.items()}),
        since_s=since_s,
    )


def _last_words(last_c: Mapping[str, float]) -> str:
    parts = [f"{channels.words(name)} {value_c:.0f} °C" for name, value_c in last_c.items()]
    return f" Last read: {', '.join(parts)}." if parts else ""
