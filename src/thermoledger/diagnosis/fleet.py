"""Every device's diagnosis, from its own past, its neighbours' and the time. Linear in devices."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec

from thermoledger.diagnosis.daily.digest import Digest
from thermoledger.diagnosis.drift.cooling import Drift, find_drift
from thermoledger.diagnosis.drift.latency import LatencyDrift
from thermoledger.diagnosis.drift.table import Surroundings
from thermoledger.diagnosis.faults import presence
from thermoledger.diagnosis.findings import KINDS, Finding
from thermoledger.diagnosis.links.fabric import Link, Relation, relations
from thermoledger.diagnosis.peers.comparison import Peers, compare_peers
from thermoledger.diagnosis.peers.places import Place
from thermoledger.diagnosis.peers.positions import Gradient, gradients
from thermoledger.diagnosis.settings import DiagnosisSettings
from thermoledger.diagnosis.thermal import model as thermal
from thermoledger.diagnosis.thermal import unseen
from thermoledger.diagnosis.thermal.throttling import ThrottleCost
from thermoledger.diagnosis.upkeep.fatigue import Fatigue, Usage, fatigue_of
from thermoledger.diagnosis.upkeep.maintenance import Due, Job, jobs_called_for, schedule
from thermoledger.diagnosis.upkeep.packages import Package, package_of
from thermoledger.model import channels
from thermoledger.model.devices import Device
from thermoledger.model.topology import Position, Topology

USUAL_THROTTLE_C = 87.0


@dataclass(frozen=True, slots=True)
class Subject:
    """A GPU, or a host with sensors of its own."""

    device: Device
    seen: presence.Seen
    digest: Digest | None
    now: Mapping[str, float] = field(default_factory=dict)  # its latest values, if still current
    sensors: Sequence[str] = ()
    life: Usage = field(default_factory=Usage)
    recent: Usage = field(default_factory=Usage)


class DeviceDiagnosis(msgspec.Struct, kw_only=True):
    """Its fields are added to each device in `report`, `status` and the API."""

    model: thermal.ThermalModel | None = None
    model_reason: str | None = None
    outlook: thermal.Outlook | None = None
    position: Position
    peers: Peers | None = None
    drift: Drift | None = None
    fatigue: Fatigue | None = None
    throttling: ThrottleCost | None = None
    estimates: list[unseen.Estimate] = msgspec.field(default_factory=list)
    coverage: dict[str, str] = msgspec.field(default_factory=dict)
    links: list[Link] = msgspec.field(default_factory=list)
    findings: list[Finding] = msgspec.field(default_factory=list)


@dataclass(frozen=True, slots=True)
class FleetDiagnosis:
    devices: dict[str, DeviceDiagnosis]
    gradients: list[Gradient]
    fabric: list[Relation]
    due: list[Due]


@dataclass(frozen=True, slots=True)
class Compared:
    """What follows from setting devices' pasts side by side, by id. It changes slowly."""

    drifts: dict[str, Drift | None]
    peers: dict[str, Peers]
    findings: dict[str, list[Finding]]
    gradients: list[Gradient]


def compare(
    subjects: Sequence[Subject], settings: DiagnosisSettings, topology: Topology
) -> Compared:
    places = _places(subjects, topology)
    departed = presence.departed(places, [subject.seen for subject in subjects])
    digests = {
        row: s.digest
        for row, s in enumerate(subjects)
        if s.digest and s.device.kind == "gpu" and row not in departed
    }
    drifts = _drifts(subjects, places, digests, settings)
    operating = {row: d.operating for row, d in digests.items() if d.operating}
    comparison = compare_peers(places, operating, settings.hot_peer_k)
    clocks = {row: d.clocks for row, d in digests.items() if d.clocks}
    fastest = {row: d.fastest for row, d in digests.items() if d.fastest}
    ids = [subject.device.id for subject in subjects]
    findings = {ids[row]: found for row, (_, found) in drifts.items() if found}
    for by_row in (comparison.findings, presence.stuck_slow(places, clocks, fastest)):
        for row, finding in by_row.items():
            findings.setdefault(ids[row], []).append(finding)
    return Compared(
        {ids[row]: drift for row, (drift, _) in drifts.items()},
        {ids[row]: peers for row, peers in comparison.peers.items()},
        findings,
        gradients(places, comparison.fleet_offset_k),
    )


def diagnose(
    subjects: Sequence[Subject],
    now_s: float,
    settings: DiagnosisSettings,
    topology: Topology,
    jobs: Sequence[Job] = (),
    slowdowns: Sequence[LatencyDrift] = (),
    compared: Compared | None = None,
) -> FleetDiagnosis:
    """Comparing is most of the work, so a server passes in a recent comparison."""
    compared = compared or compare(subjects, settings, topology)
    places, seen = _places(subjects, topology), [subject.seen for subject in subjects]
    gpus = {row: s for row, s in enumerate(subjects) if s.device.kind == "gpu"}
    known = settings.known_packages()
    packages = {name: package_of(name, known) for name in {s.device.name for s in subjects}}
    missing = presence.missing(places, seen, settings.missing_after_s)
    devices = {}
    for row, subject in gpus.items():
        key, package = subject.device.id, packages[subject.device.name]
        devices[key] = found = _alone(subject, places[row].position, package, settings)
        found.drift, found.peers = compared.drifts.get(key), compared.peers.get(key)
        found.findings += compared.findings.get(key, ())
        if row in missing:
            found.findings.append(missing[row])
    _add_slowdowns(devices, slowdowns)
    departed = {subjects[row].device.id for row in presence.departed(places, seen)}
    for key, found in devices.items():
        all_found = [*found.findings, *jobs_called_for(found.findings)]
        ordered = sorted(all_found, key=lambda finding: KINDS.index(finding.kind))
        found.findings = [] if key in departed else ordered
    return FleetDiagnosis(
        devices,
        compared.gradients,
        _fabric(list(gpus.values())),
        _due(list(gpus.values()), devices, jobs, now_s, settings),
    )


def _places(subjects: Sequence[Subject], topology: Topology) -> list[Place]:
    return [Place(s.device, topology.position_of(s.device)) for s in subjects]


def _alone(
    subject: Subject, position: Position, package: Package, settings: DiagnosisSettings
) -> DeviceDiagnosis:
    digest, now = subject.digest, subject.now
    # Only GPUs with HBM are known to report a memory temperature without a name that says so.
    has_hbm = channels.MEMORY in subject.sensors if package.has_hbm is None else package.has_hbm
    load = unseen.load_share(
        now, subject.device.limits.power_limit_w, digest.peak_w if digest else None
    )
    fatigue, findings = fatigue_of(package, subject.life, subject.recent, settings)
    found = DeviceDiagnosis(
        model_reason="not identifiable: too few readings have been analysed yet",
        position=position,
        fatigue=fatigue,
        estimates=unseen.estimates(now, load, has_hbm),
        coverage=unseen.coverage(subject.sensors, has_hbm),
        findings=findings,
    )
    if digest:
        found.model, found.model_reason = digest.model, digest.no_model_reason
        found.outlook = _outlook(subject, digest)
        found.throttling, found.links = digest.throttling, digest.links
        found.findings += digest.link_findings
    return found


def _outlook(subject: Subject, digest: Digest) -> thermal.Outlook | None:
    die_c, power_w = subject.now.get(channels.DIE), subject.now.get(channels.POWER_W)
    model, ending, limits = digest.model, digest.ending, subject.device.limits
    if model is None or die_c is None or power_w is None:
        return None
    if ending and subject.seen.last_s <= digest.last_s:
        filtered_w = ending.filtered_w
    else:
        lately = msgspec.structs.replace(model, inlet_c=ending.inlet_c) if ending else model
        filtered_w = thermal.infer_filtered_w(lately, die_c, power_w)
    stated_c = [limit for limit in (limits.max_operating_c, limits.slowdown_c) if limit]
    return thermal.outlook(model, die_c, power_w, filtered_w, min(stated_c or [USUAL_THROTTLE_C]))


def _drifts(
    subjects: Sequence[Subject],
    places: Sequence[Place],
    digests: Mapping[int, Digest],
    settings: DiagnosisSettings,
) -> dict[int, tuple[Drift | None, list[Finding]]]:
    hosts = {s.device.host: s.digest for s in subjects if s.device.kind == "host"}
    trends = {row: digest.trend for row, digest in digests.items() if digest.trend}
    surroundings = []
    for row in trends:
        own, host = digests[row], hosts.get(subjects[row].device.host)
        inlet_c = own.inlet_c or (host.inlet_c if host else {})
        surroundings.append(Surroundings(inlet_c, host.fan if host else {}))
    drifts = find_drift([places[row] for row in trends], [*trends.values()], surroundings, settings)
    return dict(zip(trends, drifts, strict=True))


def _add_slowdowns(devices: Mapping[str, DeviceDiagnosis], drifts: Sequence[LatencyDrift]) -> None:
    for drift in drifts:
        for diagnosis in (devices[key] for key in drift.device_ids if key in devices):
            diagnosis.findings.append(
                Finding(
                    kind="latency_drift",
                    cause="time_per_token",
                    reason=drift.reason,
                    confidence="medium",
                    next_step="Rule out a change of engine, driver or settings, then compare its "
                    "clocks and throttling with a peer's.",
                    evidence=drift.numbers,
                )
            )


def _fabric(gpus: Sequence[Subject]) -> list[Relation]:
    rows = [
        (rate, s.life.wear_hours / s.life.covered_s, s.life.package_cycles / s.life.covered_s)
        for s in gpus
        if s.digest and s.life.covered_s and (rate := s.digest.link_errors_per_hour) is not None
    ]
    errors, wear, cycling = zip(*rows, strict=True) if rows else ((), (), ())
    return relations(errors, {"wear_rate": wear, "cycling_rate": cycling})


def _due(
    gpus: Sequence[Subject],
    devices: Mapping[str, DeviceDiagnosis],
    jobs: Sequence[Job],
    now_s: float,
    settings: DiagnosisSettings,
) -> list[Due]:
    first_seen_s: dict[str | None, float] = {}
    called: dict[tuple[str | None, str], list[str]] = {}
    for subject in gpus:
        host, key, first_s = subject.device.host, subject.device.id, subject.seen.first_s
        first_seen_s[host] = min(first_s, first_seen_s.get(host, first_s))
        for finding in devices[key].findings:
            if finding.kind == "maintenance_due":
                called.setdefault((host, finding.cause), []).append(key)
    return schedule(first_seen_s, jobs, called, now_s, settings)
