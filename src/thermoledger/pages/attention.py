"""Devices as the rows and cells of a page, and the ways to sort them."""

import math
from collections import Counter
from typing import Any, Literal

import numpy as np

from thermoledger.control import triage
from thermoledger.control.figures import DeviceFigures, Present
from thermoledger.control.fleet_triage import FleetTriage
from thermoledger.diagnosis.fleet import DeviceDiagnosis
from thermoledger.diagnosis.kinds import KINDS
from thermoledger.live.table import Array, Rows
from thermoledger.model.sensors import main_sensor
from thermoledger.model.words import device_label

Order = Literal["attention", "now", "debt", "wear", "name"]


def ordered(fleet: FleetTriage, order: Order) -> Rows:
    """An unknown value comes last."""
    if order == "attention":
        return fleet.worst_first
    name_ranks, signs = fleet.described.name_ranks, fleet.signs
    most = {"now": fleet.now_c, "debt": signs.debt_minutes, "wear": signs.wear_hours}
    return np.lexsort((name_ranks, -most[order])) if order in most else name_ranks.argsort()


def kind_counts(fleet: FleetTriage) -> list[tuple[str, int]]:
    """How many listed GPUs have each kind of finding, the most pressing kind first."""
    rows = np.flatnonzero(fleet.listed & (fleet.signs.pressing < len(KINDS))).tolist()
    counts = Counter(k for row in rows for k in _diagnosed(fleet.described.diagnoses[row])["kinds"])
    return [(kind, counts[kind]) for kind in KINDS if counts[kind]]


def cell(fleet: FleetTriage, row: int) -> dict[str, Any]:
    """Enough to draw a device in its rack."""
    device, diagnosis = fleet.columns.devices[row], fleet.described.diagnoses[row]

    def known(column: Array) -> float | None:
        return None if math.isnan(value := float(column[row])) else value

    return {
        "id": device.id,
        "label": device_label(device),
        "index": device.index,
        "level": triage.LEVELS[fleet.levels[row]],
        "now_c": known(fleet.now_c),
        "last_seen_s": known(fleet.columns.last_seen_s),
        "source_lost": bool(fleet.source_lost[row]),
        "debt_minutes": known(fleet.signs.debt_minutes),
        "wear_hours": known(fleet.signs.wear_hours),
        "whole_history": bool(fleet.shows_lifetime[row]),
        **_diagnosed(diagnosis),
    }


def row(figures: DeviceFigures) -> dict[str, Any]:
    device, period, findings = figures.device, figures.shown_period, figures.findings
    present, main, verdict = figures.present or Present(), period.main, triage.verdict_of(figures)
    debt_sensor = triage.most_indebted_sensor(period)
    indebted = period.sensors.get(debt_sensor or "")
    now_c = figures.now.get(main_sensor(figures.now) or "")
    return {
        "id": device.id,
        "label": device_label(device),
        "kind": device.kind,
        "host": device.host,
        "name": device.name,
        "position": figures.position,
        "level": verdict.level,
        "reason": verdict.reason,
        "silent": triage.is_silent(figures),
        "retired": figures.retired,
        "now_c": now_c,
        "age_s": present.age_s,
        "last_seen_s": present.last_seen_s,
        "first_seen_s": present.first_seen_s,
        "whole_history": period is not figures.period,
        "sensor": main_sensor(period.sensors),
        "peak_c": max(main.peak_c, now_c or main.peak_c) if main else None,
        "threshold_c": main.threshold_c if main else None,
        "debt_minutes": period.debt_minutes,
        "debt_sensor": debt_sensor,
        "debt_threshold_c": indebted.threshold_c if indebted else None,
        "wear_hours": main.wear_hours if main else None,
        "next_step": findings[0].next_step if findings else None,
        **_diagnosed(figures.diagnosis),
    }


def _diagnosed(diagnosis: DeviceDiagnosis | None) -> dict[str, Any]:
    """A GPU is compared within its host first, so a hot host needs a figure of its own."""
    findings, peers = (diagnosis.findings, diagnosis.peers) if diagnosis else ([], None)
    offsets = None
    if peers:
        host_k = peers.position_offset_k
        is_hot_host = any((each.kind, each.cause) == ("hot_peer", "host") for each in findings)
        offsets = {"own_k": peers.offset_k, "scope": peers.scope, "fleet_k": peers.offset_k}
        if host_k is not None and peers.scope == "host":
            offsets |= {"host_k": host_k, "fleet_k": round(peers.offset_k + host_k, 1)}
        elif is_hot_host:
            offsets |= {"host_k": host_k, "fleet_k": host_k}
    return {"kinds": list(dict.fromkeys(each.kind for each in findings)), "offsets": offsets}
