"""Every device's diagnosis, from its own past, its neighbours' and the time. Linear in devices."""

import math
import statistics
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import msgspec

from thermoledger.diagnosis.daily.digest import Digest
from thermoledger.diagnosis.drift.cooling import Drift, find_drift
from thermoledger.diagnosis.drift.table import Surroundings
from thermoledger.diagnosis.findings import Finding, matching
from thermoledger.diagnosis.kinds import FINDING_KINDS, KINDS
from thermoledger.diagnosis.links.fabric import Link, Relation, relations
from thermoledger.diagnosis.peers.comparison import compare_peers
from thermoledger.diagnosis.peers.hot_peer import Peers
from thermoledger.diagnosis.peers.neighbours import Neighbour
from thermoledger.diagnosis.peers.positions import Gradient, gradients
from thermoledger.diagnosis.settings import DiagnosisSettings
from thermoledger.diagnosis.survey import Subject, Survey
from thermoledger.diagnosis.thermal import model as thermal
from thermoledger.diagnosis.thermal import unseen
from thermoledger.diagnosis.thermal.throttling import ThrottleCost, throttle_cost
from thermoledger.diagnosis.upkeep.fatigue import Fatigue, fatigue_of
from thermoledger.diagnosis.upkeep.maintenance import Due, Job, jobs_called_for, schedule
from thermoledger.diagnosis.upkeep.packages import Package
from thermoledger.diagnosis.upkeep.repairs import after_repairs
from thermoledger.model import channels
from thermoledger.model.sensors import limit_c
from thermoledger.model.topology import Position


class DeviceDiagnosis(msgspec.Struct, kw_only=True):
    """One GPU's diagnosis. Its fields are added to each device's JSON."""

    model: thermal.ThermalModel | None = None
    model_reason: str | None = None
    outlook: thermal.Outlook | None = None
    position: Position
    peers: Peers | None = None
    peers_reason: str | None = None  # why it could not be compared
    heated_by: Neighbour | None = None
    drift: Drift | None = None
    fatigue: Fatigue | None = None
    throttling: ThrottleCost | None = None
    estimates: list[unseen.Estimate] = msgspec.field(default_factory=list)
    coverage: dict[str, str] = msgspec.field(default_factory=dict)
    links: list[Link] = msgspec.field(default_factory=list)
    findings: list[Finding] = msgspec.field(default_factory=list)
    retired: bool = False  # it was replaced or removed, and only its history remains


@dataclass(frozen=True, slots=True)
class FleetDiagnosis:
    devices: dict[str, DeviceDiagnosis]
    gradients: list[Gradient]
    fabric: list[Relation]
    due: list[Due]

    def findings(self) -> dict[str, list[Finding]]:
        """By id, for the GPUs that have any. The next diagnosis takes them as its earlier ones."""
        return {key: device.findings for key, device in self.devices.items() if device.findings}


@dataclass(frozen=True, slots=True)
class Compared:
    """The results of comparing GPUs with their peers and baselines, by id. They change slowly."""

    drifts: dict[str, Drift | None]
    peers: dict[str, Peers]
    neighbours: dict[str, Neighbour]
    findings: dict[str, list[Finding]]
    gradients: list[Gradient]


def compare(survey: Survey) -> Compared:
    drifts = _drifts(survey)
    operating = {row: d.operating for row, d in survey.digests.items() if d.operating}
    comparison = compare_peers(survey.places, operating, survey.settings.hot_peer_k, survey.earlier)
    ids = [subject.device.id for subject in survey.subjects]
    findings = {ids[row]: found for row, (_, found) in drifts.items() if found}
    for row, finding in comparison.findings.items():
        findings.setdefault(ids[row], []).append(finding)
    return Compared(
        {ids[row]: drift for row, (drift, _) in drifts.items()},
        {ids[row]: peers for row, peers in comparison.peers.items()},
        {ids[row]: neighbour for row, neighbour in comparison.neighbours.items()},
        findings,
        gradients(survey.places, comparison.fleet_offset_k),
    )


def diagnose(
    survey: Survey, jobs: Sequence[Job] = (), compared: Compared | None = None
) -> FleetDiagnosis:
    """Comparing is most of the work, so a server passes in a recent comparison."""
    compared = compared or compare(survey)
    findings = _findings(survey, compared)
    gpus = {row: s for row, s in enumerate(survey.subjects) if s.device.kind == "gpu"}
    devices, peers_mhz = {}, _free_clocks_mhz(survey)
    models = Counter(subject.device.name for subject in survey.gpus.values())
    for row, subject in gpus.items():
        key = subject.device.id
        devices[key] = found = _describe(subject, survey.places[row].position, survey.package(row))
        found.drift, found.peers = compared.drifts.get(key), compared.peers.get(key)
        found.findings, found.retired = findings.get(row, []), row not in survey.gpus
        found.heated_by = compared.neighbours.get(key)
        if found.peers is None and row in survey.gpus:
            found.peers_reason = _why_no_peers(subject, models[subject.device.name])
        found.throttling = _throttling(subject, peers_mhz.get(subject.device.name))
    return FleetDiagnosis(
        devices,
        compared.gradients,
        _fabric(list(gpus.values())),
        _due(list(gpus.values()), devices, jobs, survey.now_s, survey.settings),
    )


def _findings(survey: Survey, compared: Compared) -> dict[int, list[Finding]]:
    """By row, most pressing first."""
    by_row = {
        row: list(found)
        for row, subject in survey.gpus.items()
        if (found := compared.findings.get(subject.device.id))
    }
    for kind in FINDING_KINDS.values():
        for row, finding in kind.detect(survey) if kind.detect else ():
            by_row.setdefault(row, []).append(finding)
    for row, found in by_row.items():
        earlier = survey.earlier[row]
        found[:] = [_with_start(finding, earlier) for finding in found]
        found.sort(key=lambda finding: KINDS.index(finding.kind))
        if digest := survey.digests.get(row):
            found[:] = [after_repairs(f, digest.repairs, survey.now_s) for f in found]
        calls = [(f, job) for f in found if (job := FINDING_KINDS[f.kind].jobs.get(f.cause))]
        found += [_with_start(due, earlier) for due in jobs_called_for(calls, earlier)]
    return by_row


def _with_start(finding: Finding, earlier: Sequence[Finding]) -> Finding:
    """An open finding keeps its start, though its evidence moves on. A new silence has its own."""
    before = matching(earlier, finding.kind, finding.cause)
    if before is None or before.since_s is None or (finding.kind == "missing" and finding.since_s):
        return finding
    return msgspec.structs.replace(
        finding, since_s=min(before.since_s, finding.since_s or math.inf)
    )


def _describe(subject: Subject, position: Position, package: Package) -> DeviceDiagnosis:
    """What follows from one GPU's own readings."""
    digest, now = subject.digest, subject.now
    # Only GPUs with HBM are known to report a memory temperature without a name that says so.
    has_hbm = channels.MEMORY in subject.sensors if package.has_hbm is None else package.has_hbm
    load = unseen.load_share(
        now, subject.device.limits.power_limit_w, digest.peak_w if digest else None
    )
    found = DeviceDiagnosis(
        model_reason="not identifiable: too few readings have been analysed yet",
        position=position,
        fatigue=fatigue_of(package, subject.life, subject.recent),
        estimates=unseen.estimates(now, load, has_hbm),
        coverage=unseen.coverage(subject.sensors, has_hbm),
    )
    if digest:
        found.model, found.model_reason = digest.model, digest.no_model_reason
        found.outlook = _outlook(subject, digest)
        found.links = [trend.link for trend in digest.link_trends]
    return found


def _why_no_peers(subject: Subject, of_its_model: int) -> str:
    if of_its_model < 2:
        return "there is no other GPU of its model"
    if channels.POWER_W not in subject.last and not (subject.digest and subject.digest.operating):
        return "it has no power readings, and GPUs are compared at equal power"
    if subject.digest is None or subject.digest.operating is None:
        return "it has under a minute of recent readings with power"
    return "no other GPU of its model ran near its power in the same three days"


def _free_clocks_mhz(survey: Survey) -> dict[str | None, float]:
    """For each model, the median clock of its GPUs while busy and not slowed for heat."""
    by_model: dict[str | None, list[float]] = {}
    for row, digest in survey.digests.items():
        if digest.free_clock_mhz:
            by_model.setdefault(survey.subjects[row].device.name, []).append(digest.free_clock_mhz)
    return {name: statistics.median(clocks_mhz) for name, clocks_mhz in by_model.items()}


def _throttling(subject: Subject, peers_mhz: float | None) -> ThrottleCost | None:
    digest = subject.digest
    if digest is None or digest.throttled_days is None:
        return None
    usual_mhz = digest.free_clock_mhz or peers_mhz or subject.device.limits.max_clock_mhz
    resistance = digest.model.resistance_k_per_w if digest.model else None
    return throttle_cost(digest.throttled_days, usual_mhz, resistance, digest.threshold_c)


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
    return thermal.outlook(model, die_c, power_w, filtered_w, limit_c(channels.DIE, limits))


def _drifts(survey: Survey) -> dict[int, tuple[Drift | None, list[Finding]]]:
    subjects, digests = survey.subjects, survey.digests
    hosts = {s.device.host: s.digest for s in subjects if s.device.kind == "host"}
    trends = {row: digest.trend for row, digest in digests.items() if digest.trend}
    surroundings = []
    for row in trends:
        own, host = digests[row], hosts.get(subjects[row].device.host)
        inlet_c = own.inlet_c or (host.inlet_c if host else {})
        surroundings.append(Surroundings(inlet_c, host.fan if host else {}))
    places, earlier = [survey.places[r] for r in trends], [survey.earlier[r] for r in trends]
    drifts = find_drift(places, [*trends.values()], surroundings, survey.settings, earlier)
    return dict(zip(trends, drifts, strict=True))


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
