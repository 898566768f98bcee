"""Which devices a search means, and how closely."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from thermoledger.control.fleet_triage import Described, FleetTriage
from thermoledger.control.triage import LEVELS
from thermoledger.diagnosis.fleet import DeviceDiagnosis
from thermoledger.diagnosis.kinds import FINDING_KINDS
from thermoledger.live.table import Rows
from thermoledger.model.devices import Device
from thermoledger.model.topology import Position
from thermoledger.model.words import device_label

_KINDS_BY_BADGE = {kind.title.casefold(): name for name, kind in FINDING_KINDS.items()}
_LEVELS_BY_BADGE = {"needs attention": "attention"} | {level: level for level in LEVELS}


class _Entry(NamedTuple):
    names: tuple[str, ...]  # that stand for the device or its place as a whole
    text: str


def found_by(query: str, fleet: FleetTriage, rows: Rows) -> Rows:
    """Those of `rows` that match. Whole names come first, so `node-1` is not lost among node-1x.

    The words of a badge find just the devices that wear it.
    """
    words = query.casefold().split()
    if not words:
        return rows
    phrase, diagnoses = " ".join(words), fleet.described.diagnoses
    if level := _LEVELS_BY_BADGE.get(phrase):
        return rows[np.equal(fleet.levels[rows], LEVELS.index(level))]
    if kind := _KINDS_BY_BADGE.get(phrase):
        wears = [bool(d and any(f.kind == kind for f in d.findings)) for d in diagnoses]
        return rows[np.array(wears, np.bool_)[rows]]
    entries, found = _entries(fleet.described), rows.tolist()
    for word in words:
        found = [row for row in found if word in entries[row].text]
    found.sort(key=lambda row: -sum(word in entries[row].names for word in words))
    return np.array(found, np.intp)


@lru_cache(maxsize=1)
def _entries(described: Described) -> list[_Entry]:
    return list(map(_entry, described.devices, described.diagnoses))


def _entry(device: Device, diagnosis: DeviceDiagnosis | None) -> _Entry:
    position, host = diagnosis.position if diagnosis else Position(), device.host or ""
    short, slot = host.partition(".")[0], f"gpu{device.index}" if device.index is not None else ""
    names = [device_label(device), host, short, slot, slot and f"{short}/{slot}"]
    names += [position.rack or "", position.zone or "", position.loop or ""]
    parts = [*names, device.id, device.name or ""]
    for found in diagnosis.findings if diagnosis else ():
        parts += [found.kind, FINDING_KINDS[found.kind].title, found.reason]
    return _Entry(tuple(name.casefold() for name in names if name), " ".join(parts).casefold())
