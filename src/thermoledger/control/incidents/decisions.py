"""What people have said about incidents, and when it no longer holds."""

from collections.abc import Iterable, Sequence
from typing import Literal

import msgspec
from msgspec.structs import replace

from thermoledger.control.figures import DeviceFigures
from thermoledger.control.incidents.describing import incident_of
from thermoledger.control.incidents.grouping import groups_of
from thermoledger.control.incidents.incident import SEVERITIES, Incident, Severity, rank

Action = Literal["ack", "silence", "reopen"]

# Clearly worse is half as much again, and at least this much more.
_WORSE_FACTOR = 1.5
_WORSE_K = 3.0
_WORSE_GPU_HOURS_PER_DAY = 2.0


class Decision(msgspec.Struct, frozen=True, kw_only=True):
    """The ledger stores these as JSON. Each notes how its incident stood at the time."""

    action: Action
    time_s: float
    until_s: float | None = None
    note: str = ""
    worse: str | None = None  # why a server reopened it
    incident_id: str
    kind: str
    device_ids: tuple[str, ...]
    severity: Severity
    hotter_k: float | None
    lost_gpu_hours_per_day: float
    format: int = 1


def decision_on(
    incident: Incident, action: Action, now_s: float, until_s: float | None = None, note: str = ""
) -> Decision:
    return Decision(
        action=action,
        time_s=now_s,
        until_s=until_s,
        note=note,
        worse=incident.reopened if action == "reopen" else None,
        incident_id=incident.id,
        kind=incident.kind,
        device_ids=incident.device_ids,
        severity=incident.severity,
        hotter_k=incident.hotter_k,
        lost_gpu_hours_per_day=incident.lost_gpu_hours_per_day,
    )


def incidents_of(
    devices: Iterable[DeviceFigures], decisions: Sequence[Decision] = (), now_s: float = 0.0
) -> list[Incident]:
    """Ranked. `decisions` come oldest first."""
    gpus = [each for each in devices if each.device.kind == "gpu" and not each.retired]
    found = map(incident_of, groups_of(gpus))
    return sorted((_decided(each, decisions, now_s) for each in found), key=rank)


def latest_decision(incident: Incident, decisions: Sequence[Decision]) -> Decision | None:
    """An incident that has shrunk to a smaller place has a new id, and keeps what was decided."""
    for decision in reversed(decisions):
        if decision.incident_id == incident.id or (
            decision.kind == incident.kind and set(incident.device_ids) < set(decision.device_ids)
        ):
            return decision
    return None


def spent_decisions(
    decisions: Sequence[Decision], incidents: Sequence[Incident], now_s: float
) -> list[Decision]:
    """Silences that have run out, and other decisions whose incident has ended."""
    in_force = {latest_decision(incident, decisions) for incident in incidents}
    return [
        decision
        for decision in decisions
        if (decision not in in_force if decision.until_s is None else decision.until_s <= now_s)
    ]


def _decided(incident: Incident, decisions: Sequence[Decision], now_s: float) -> Incident:
    decision = latest_decision(incident, decisions)
    if decision is None or (decision.until_s is not None and decision.until_s <= now_s):
        return incident
    if decision.action == "reopen":
        return replace(incident, state="open", note=decision.note, reopened=decision.worse)
    if worse := _how_worse(incident, decision):
        return replace(incident, state="open", note=decision.note, reopened=worse)
    if decision.action == "silence":
        until_s = decision.until_s
        return replace(incident, state="silenced", silenced_until_s=until_s, note=decision.note)
    state: Literal["verifying", "acknowledged"] = (
        "verifying" if incident.state == "verifying" else "acknowledged"
    )
    return replace(incident, state=state, note=decision.note)


def _how_worse(incident: Incident, then: Decision) -> str | None:
    if SEVERITIES.index(incident.severity) < SEVERITIES.index(then.severity):
        return f"It has become {incident.severity}."
    count, count_then = len(incident.device_ids), len(then.device_ids)
    if count >= _WORSE_FACTOR * count_then:
        return f"It has spread from {count_then} to {count} GPUs."
    hotter_k, then_k = incident.hotter_k or 0.0, then.hotter_k
    if then_k is not None and hotter_k >= max(_WORSE_FACTOR * then_k, then_k + _WORSE_K):
        return f"It has grown from {then_k:.1f} to {hotter_k:.1f} K."
    lost, lost_then = incident.lost_gpu_hours_per_day, then.lost_gpu_hours_per_day
    if lost >= max(_WORSE_FACTOR * lost_then, lost_then + _WORSE_GPU_HOURS_PER_DAY):
        return f"Its cost has grown from {lost_then:.1f} to {lost:.1f} GPU-hours a day."
    return None
