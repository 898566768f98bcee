"""From settings and figures to what diagnosis takes. It needs no database, so `report` is quick."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import msgspec

from thermoledger.diagnosis.daily.digest import Digest
from thermoledger.diagnosis.fleet import FleetDiagnosis
from thermoledger.diagnosis.presence import Seen
from thermoledger.diagnosis.settings import DiagnosisSettings
from thermoledger.diagnosis.survey import Subject
from thermoledger.diagnosis.upkeep.fatigue import MIN_RATE_S, Usage
from thermoledger.history.figures import Figures
from thermoledger.model import channels
from thermoledger.model.devices import Device
from thermoledger.model.settings import SettingsFile
from thermoledger.model.topology import Topology
from thermoledger.sources.files.topology import read_topology


@dataclass(frozen=True, slots=True)
class Setup:
    settings: DiagnosisSettings = field(default_factory=DiagnosisSettings)
    topology: Topology = field(default_factory=Topology)


def diagnosis_setup(file: SettingsFile) -> Setup:
    settings = file.section("diagnosis", DiagnosisSettings)
    if settings.topology is None or file.path is None:
        return Setup(settings)
    return Setup(settings, read_topology(file.path.parent / settings.topology))


def subject_of(
    device: Device, figures: Figures, seen: Seen, digest: Digest | None, now: Mapping[str, float]
) -> Subject:
    """`figures` cover the sliding window and have a `lifetime`, or cover a whole report."""
    lifetime = figures.get("lifetime", figures)
    life, window = _usage(lifetime), _usage(figures)
    recent = window if window.covered_s >= MIN_RATE_S else life
    return Subject(device, seen, digest, now, tuple(lifetime["sensors"]), life, recent)


def fleet_fields(diagnosis: FleetDiagnosis) -> Figures:
    """What belongs to no one device."""
    return _plain({"gradients": diagnosis.gradients, "fabric": diagnosis.fabric})


def with_diagnosis(
    figures: Iterable[tuple[str, Figures]], diagnosis: FleetDiagnosis
) -> list[tuple[str, Figures]]:
    fields = _plain(diagnosis.devices)
    return [(kind, device | fields.get(device["id"], {})) for kind, device in figures]


def _plain(found: object) -> Figures:
    """Exactly what JSON would give back: lists, not tuples."""
    return msgspec.json.decode(msgspec.json.encode(found), type=dict)


def _usage(figures: Figures) -> Usage:
    die = figures["sensors"].get(channels.DIE)
    if die is None:
        return Usage()
    return Usage(die["covered_s"], die["package_reference_cycles"], die["wear_hours"] or 0.0)
