"""What a detector is given: every device's past and present, and the findings already open."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from thermoledger.diagnosis.daily.digest import Digest
from thermoledger.diagnosis.daily.observation import DAY_S
from thermoledger.diagnosis.drift.latency import LatencyDrift
from thermoledger.diagnosis.findings import HOLD_K, Finding, matching
from thermoledger.diagnosis.peers.places import Place
from thermoledger.diagnosis.presence import Seen, departed
from thermoledger.diagnosis.settings import DiagnosisSettings
from thermoledger.diagnosis.upkeep.fatigue import Usage
from thermoledger.diagnosis.upkeep.packages import Package, package_of
from thermoledger.diagnosis.upkeep.repairs import was_swapped_out
from thermoledger.model.devices import Device
from thermoledger.model.topology import Topology

FindingsById = Mapping[str, Sequence[Finding]]


@dataclass(frozen=True, slots=True)
class Subject:
    """A GPU, or a host with sensors of its own."""

    device: Device
    seen: Seen
    digest: Digest | None
    now: Mapping[str, float] = field(default_factory=dict)  # its latest values, if still current
    sensors: Sequence[str] = ()
    life: Usage = field(default_factory=Usage)
    recent: Usage = field(default_factory=Usage)
    last: Mapping[str, float] = field(default_factory=dict)  # its latest values, however old


class Survey:
    """The fleet at one time. A device's row is its position in `subjects`."""

    def __init__(
        self,
        subjects: Sequence[Subject],
        now_s: float,
        settings: DiagnosisSettings,
        topology: Topology,
        earlier: FindingsById | None = None,
        slowdowns: Sequence[LatencyDrift] = (),
    ) -> None:
        self.subjects, self.now_s, self.settings = subjects, now_s, settings
        self.slowdowns = slowdowns
        self.places = [Place(s.device, topology.position_of(s.device)) for s in subjects]
        self.earlier = [(earlier or {}).get(s.device.id, ()) for s in subjects]
        self.retired_after_s = settings.retired_after_days * DAY_S
        gone = departed(self.places, [s.seen for s in subjects], self.retired_after_s)
        gone |= {
            row
            for row, s in enumerate(subjects)
            if s.digest and not s.now and was_swapped_out(s.digest.repairs, s.seen.last_s)
        }
        # The GPUs that are still in service, by row. Only these can have findings.
        self.gpus = {
            row: s for row, s in enumerate(subjects) if s.device.kind == "gpu" and row not in gone
        }
        self.digests = {row: s.digest for row, s in self.gpus.items() if s.digest}
        known = settings.known_packages()
        self._packages = {n: package_of(n, known) for n in {s.device.name for s in subjects}}

    def hold_k(self, row: int, kind: str) -> float:
        """How far under a limit a temperature may be and still count: 0 for a new finding."""
        return HOLD_K if matching(self.earlier[row], kind) else 0.0

    def package(self, row: int) -> Package:
        return self._packages[self.subjects[row].device.name]


Found = Iterable[tuple[int, Finding]]  # each with its GPU's row
Detector = Callable[[Survey], Found]
