"""A group of findings as an incident: its words, its severity and its cost."""

import hashlib
import statistics
from collections.abc import Sequence

from thermoledger.control.figures import DeviceFigures
from thermoledger.control.incidents.grouping import Case, Group, hotter_k
from thermoledger.control.incidents.incident import SEVERITIES, Incident
from thermoledger.diagnosis.daily.observation import DAY_S
from thermoledger.diagnosis.findings import Finding
from thermoledger.diagnosis.kinds import FINDING_KINDS, KINDS
from thermoledger.diagnosis.thermal.throttling import ASSUMED_SPEED
from thermoledger.diagnosis.upkeep.repairs import NOT_THERMAL
from thermoledger.model.words import counted, device_label

# How much of a GPU's work these findings are taken to cost.
_LOST_SHARES = {"missing": 1.0, "stuck_slow": 0.5, "power_brake": 0.5}
_SUPPLY_KINDS = ("hot_peer", "overheating")


def incident_of(group: Group) -> Incident:
    cases = [*group.cases, *group.explained]
    findings = [finding for case in cases for finding in case.findings]
    gpus = {case.gpu.device.id: case.gpu for case in cases}
    worst = max(group.cases, key=lambda case: (hotter_k(case.lead) or 0.0, case.gpu.device.id))
    lead, place = worst.lead, _place(group)
    kinds = sorted({finding.kind for finding in findings}, key=KINDS.index)
    waiting = [case.lead for case in group.cases if not case.lead.verifying]
    named = repr((worst.cause, group.scope, group.name)).encode()
    return Incident(
        id=hashlib.blake2b(named, digest_size=4).hexdigest(),
        kind=lead.kind,
        cause=lead.cause,
        scope=group.scope,
        place=place,
        title=f"{place}: {FINDING_KINDS[lead.kind].title.lower()}",
        device_ids=tuple(sorted(gpus)),
        hosts=tuple(sorted({gpu.device.host for gpu in gpus.values() if gpu.device.host})),
        kinds=tuple(kinds),
        reason=_reason(group, worst, cases),
        next_step=_next_step(group, waiting[0] if waiting and lead.verifying else lead),
        confidence=lead.confidence,
        since_s=min((c.lead.since_s for c in group.cases if c.lead.since_s), default=None),
        severity=min((FINDING_KINDS[kind].severity for kind in kinds), key=SEVERITIES.index),
        lost_gpu_hours_per_day=round(24 * _lost_gpus(cases), 2),
        hotter_k=max(filter(None, map(hotter_k, findings)), default=None),
        state="verifying" if all(finding.verifying for finding in findings) else "open",
    )


def _place(group: Group) -> str:
    if group.scope == "gpu":
        return device_label(group.cases[0].gpu.device)
    if not group.name:
        return f"the {group.scope}"
    return group.name if group.scope == "host" else f"{group.scope} {group.name}"


def _reason(group: Group, worst: Case, cases: Sequence[Case]) -> str:
    if group.scope == "gpu":
        lead, *others = worst.findings
        gravest = sorted(others, key=lambda finding: KINDS.index(finding.kind))[:1]
        return " ".join(finding.reason for finding in (lead, *gravest))
    gpu_count = len({case.gpu.device.id for case in cases})
    host_count = len({case.gpu.device.host for case in cases})
    who = counted(gpu_count, "GPU") + (f" on {host_count} hosts" if host_count > 1 else "")
    rises_k = [rise_k for case in group.cases if (rise_k := hotter_k(case.lead))]
    by = f", typically by {statistics.median(rises_k):.1f} K" if len(rises_k) > 1 else ""
    slowed = {c.gpu.device.id for c in cases if any(f.kind == "overheating" for f in c.findings)}
    also = (
        f" {len(slowed)} of them overheated." if slowed and worst.lead.kind != "overheating" else ""
    )
    example = f"{device_label(worst.gpu.device)}: {worst.lead.reason}"
    return f"It affects {who}{by}.{also} {example}" if gpu_count > 1 else example


def _next_step(group: Group, lead: Finding) -> str:
    if (
        group.scope in ("rack", "loop", "zone")
        and lead.kind in _SUPPLY_KINDS
        and not lead.verifying
    ):
        supply = "coolant temperature and flow" if group.scope == "loop" else "air supply"
        return f"Check the {supply} of {_place(group)} before opening any host."
    return lead.next_step


def _lost_gpus(cases: Sequence[Case]) -> float:
    """How many GPUs' worth of work it costs."""
    shares: dict[str, float] = {}
    for case in cases:
        key = case.gpu.device.id
        share = _LOST_SHARES.get(case.lead.kind)
        if share is None:
            share = 0.0 if case.lead.kind in NOT_THERMAL else _lost_to_throttling(case.gpu)
        elif case.lead.kind == "power_brake" and (covered_s := case.gpu.period.covered_s):
            braked_s = case.lead.evidence.get("braked_s") or DAY_S
            share *= min(1.0, braked_s / min(covered_s, DAY_S))
        shares[key] = max(shares.get(key, 0.0), share)
    return sum(shares.values())


def _lost_to_throttling(gpu: DeviceFigures) -> float:
    period, cost = gpu.period, gpu.diagnosis.throttling if gpu.diagnosis else None
    if not (period.thermal_throttle_s and period.covered_s):
        return 0.0
    lost = cost.lost_s / cost.throttled_s if cost and cost.throttled_s else 1 - ASSUMED_SPEED
    return lost * min(1.0, period.thermal_throttle_s / period.covered_s)
