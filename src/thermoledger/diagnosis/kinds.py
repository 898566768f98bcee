"""The table of finding kinds. A new kind is one module in `detectors/` and one row here."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from thermoledger.diagnosis.detectors import (
    fabric_drift,
    fan_fault,
    fatigue_budget,
    hotspot_gap,
    latency_drift,
    memory_heat,
    missing,
    overheating,
    power_brake,
    stuck_slow,
)
from thermoledger.diagnosis.survey import Detector
from thermoledger.diagnosis.upkeep.maintenance import JobName


@dataclass(frozen=True, slots=True)
class FindingKind:
    title: str  # as pages show it
    severity: Literal["critical", "warning", "info"]  # of its alert
    # None for the kinds that `diagnosis/fleet.py` gets from its comparison or from other findings.
    detect: Detector | None
    jobs: Mapping[str, JobName] = field(default_factory=dict)  # the job that each cause calls for


# Most pressing first.
FINDING_KINDS = {
    "missing": FindingKind("Missing", "critical", missing.detect),
    "fan_fault": FindingKind(
        "Fan fault",
        "critical",
        fan_fault.detect,
        dict.fromkeys(("stopped", "stuck", "slow"), "audit"),
    ),
    "overheating": FindingKind("Overheating", "critical", overheating.detect),
    "power_brake": FindingKind("Power brake", "critical", power_brake.detect),
    "stuck_slow": FindingKind("Stuck slow", "critical", stuck_slow.detect),
    "memory_heat": FindingKind("Hot memory", "warning", memory_heat.detect),
    "hotspot_gap": FindingKind(
        "Hotspot gap",
        "warning",
        hotspot_gap.detect,
        dict.fromkeys(("large", "peers", "widening"), "paste"),
    ),
    "cooling_drift": FindingKind(
        "Cooling drift", "warning", None, {"paste": "paste", "position": "audit"}
    ),
    "zone_drift": FindingKind(
        "Zone drift", "warning", None, {"airflow": "dust", "dust": "dust", "inlet": "audit"}
    ),
    "hot_peer": FindingKind(
        "Hotter than peers", "warning", None, {"device": "paste", "host": "audit"}
    ),
    "fabric_drift": FindingKind("Link errors rising", "warning", fabric_drift.detect),
    "latency_drift": FindingKind("Latency drift", "warning", latency_drift.detect),
    "fatigue_budget": FindingKind("Fatigue budget", "info", fatigue_budget.detect),
    "maintenance_due": FindingKind("Maintenance due", "info", None),
}
KINDS = tuple(FINDING_KINDS)

if TYPE_CHECKING:
    Kind = str
else:
    Kind = Literal[KINDS]  # so that a settings file which names an unknown kind is refused
