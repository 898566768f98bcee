"""From settings and figures to what diagnosis takes. It needs no database, so `report` is quick."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from thermoledger.control.figures import DeviceFigures, FleetFigures
from thermoledger.control.review.review import Span
from thermoledger.diagnosis.daily.digest import Digest
from thermoledger.diagnosis.fleet import FleetDiagnosis
from thermoledger.diagnosis.presence import Seen
from thermoledger.diagnosis.settings import DiagnosisSettings
from thermoledger.diagnosis.survey import Subject
from thermoledger.diagnosis.upkeep.fatigue import MIN_RATE_S, Usage
from thermoledger.history.figures import PeriodFigures
from thermoledger.model import channels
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


def for_review(setup: Setup, span: Span) -> Setup:
    """A GPU that was lost at any time in the period is still missing at its end."""
    days = max(setup.settings.retired_after_days, (span.end_s - span.start_s) / 86_400)
    return Setup(replace(setup.settings, retired_after_days=days), setup.topology)


def subject_of(
    figures: DeviceFigures,
    seen: Seen,
    digest: Digest | None,
    now: Mapping[str, float],
    last: Mapping[str, float] | None = None,
) -> Subject:
    """`last` has each channel's last value. A device that has a present gives its own."""
    if figures.present:
        last = figures.present.last | figures.present.now
    lifetime = figures.lifetime or figures.period
    life, window = _usage(lifetime), _usage(figures.period)
    recent = window if window.covered_s >= MIN_RATE_S else life
    return Subject(
        figures.device, seen, digest, now, tuple(lifetime.sensors), life, recent, last or {}
    )


def diagnosed(devices: Iterable[DeviceFigures], diagnosis: FleetDiagnosis) -> FleetFigures:
    return FleetFigures(
        devices=[
            replace(each, diagnosis=diagnosis.devices.get(each.device.id), assessed=True)
            for each in devices
        ],
        gradients=diagnosis.gradients,
        fabric=diagnosis.fabric,
        due=diagnosis.due,
    )


def _usage(period: PeriodFigures) -> Usage:
    die = period.sensors.get(channels.DIE)
    if die is None:
        return Usage()
    return Usage(die.covered_s, die.package_reference_cycles, die.wear_hours or 0.0)
