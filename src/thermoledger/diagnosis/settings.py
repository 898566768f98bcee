"""The `[diagnosis]` section."""

import math

import msgspec

from thermoledger.diagnosis.upkeep.packages import PACKAGES, Package
from thermoledger.model.settings import Section

_POSITIVE = (
    "hot_peer_k",
    "overheating_c",
    "memory_heat_c",
    "hotspot_gap_k",
    "drift_share",
    "inlet_drift_k",
    "latency_drift_share",
    "missing_after_s",
    "retired_after_days",
    "fatigue_signal_share",
    "fatigue_pace_days",
    "dust_days",
    "paste_days",
    "audit_days",
)


class PackageSettings(Section, frozen=True):
    """Changes to a built-in package, or a new one, which starts from the generic package."""

    models: tuple[str, ...] | None = None
    test_cycles: float | None = None
    test_low_c: float | None = None
    test_high_c: float | None = None
    source: str | None = None


class DiagnosisSettings(Section, frozen=True):
    topology: str | None = None  # a path, relative to the settings file
    hot_peer_k: float = 10.0
    overheating_c: float = 96.0  # for a die that states no limit; a few are designed to hold 95
    memory_heat_c: float = 104.0  # for memory other than HBM that states none
    hotspot_gap_k: float = 32.0
    drift_share: float = 0.045
    inlet_drift_k: float = 2.0
    latency_drift_share: float = 0.05
    missing_after_s: float = 300.0
    retired_after_days: float = 14.0
    fatigue_signal_share: float = 0.8
    fatigue_pace_days: float = 365.0
    dust_days: float = 30.0
    paste_days: float = 91.0
    audit_days: float = 365.0
    packages: dict[str, PackageSettings] = msgspec.field(default_factory=dict)

    def __post_init__(self) -> None:
        for name in _POSITIVE:
            if not 0 < getattr(self, name) <= 100_000:
                raise ValueError(f"`{name}` must be above 0, and at most 100000")
        for package in self.known_packages():
            key = f"packages.{package.name}"
            if not 1 <= package.test_cycles < math.inf:
                raise ValueError(f"`{key}.test_cycles` must be 1 or more")
            if not -100 <= package.test_low_c <= package.test_high_c - 1 <= 300:
                raise ValueError(f"`{key}.test_low_c` must be below `test_high_c`, in °C")

    def known_packages(self) -> list[Package]:
        """In the order in which a device's name is tried: the operator's own models first."""
        known = {package.name: package for package in PACKAGES}
        for name, given in self.packages.items():
            changes = {k: v for k, v in msgspec.structs.asdict(given).items() if v is not None}
            if any(key.startswith("test_") for key in changes):
                changes.setdefault("source", "the settings file")
            start = known.get(name, PACKAGES[-1])
            known[name] = msgspec.structs.replace(start, name=name, **changes)
        own = {name for name, given in self.packages.items() if given.models}
        return sorted(known.values(), key=lambda package: package.name not in own)
