"""A GPU that fell silent while its host went on, or while a server was sampling it.

A log that simply ends is no loss. An open finding ends only with a new reading, so it also stands
while no server is listening.
"""

from thermoledger.diagnosis.findings import Finding, evidence, matching
from thermoledger.diagnosis.peers.places import groups_in
from thermoledger.diagnosis.survey import Found, Survey

MISSING_INTERVALS = 5
_ROUNDING_S = 0.002  # the store keeps milliseconds


def detect(survey: Survey) -> Found:
    for rows in groups_in("host", survey.places, range(len(survey.places))):
        host_last_s = max(survey.subjects[row].seen.last_s for row in rows)
        for row in (row for row in rows if row in survey.gpus):
            seen = survey.subjects[row].seen
            limit_s = max(survey.settings.missing_after_s, MISSING_INTERVALS * seen.interval_s)
            silent_s = max(host_last_s, seen.listened_until_s or host_last_s) - seen.last_s
            earlier = matching(survey.earlier[row], "missing")
            is_open = earlier is not None and seen.last_s <= (earlier.since_s or 0) + _ROUNDING_S
            if is_open:
                silent_s = max(silent_s, survey.now_s - seen.last_s)
            if (is_open or silent_s > limit_s) and silent_s < survey.retired_after_s:
                yield row, _finding(silent_s, seen.last_s, host_last_s - seen.last_s > limit_s)


def _finding(silent_s: float, last_s: float, alone: bool) -> Finding:
    span = f"{silent_s / 60:.0f} minutes" if silent_s < 7200 else f"{silent_s / 3600:.0f} hours"
    return Finding(
        kind="missing",
        cause="device" if alone else "host",
        reason=f"It has sent no reading for {span}, "
        + ("while its host has." if alone else "nor has the rest of its host."),
        confidence="high" if alone else "medium",
        next_step="Run nvidia-smi on its host, and look for Xid 79 in the kernel log."
        if alone
        else "Check that the host is up and that its exporter answers.",
        evidence=evidence(silent_s=silent_s),
        since_s=last_s,
    )
