"""Which findings belong together: a GPU's symptoms with their cause, and GPUs with their place."""

import statistics
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from thermoledger.control.figures import DeviceFigures
from thermoledger.control.incidents.incident import Scope
from thermoledger.diagnosis.findings import Finding
from thermoledger.diagnosis.peers.places import Place, grouped

Role = Literal["own", "shared", "symptom", "apart"]

# Causes within one GPU, the most telling first.
_OWN_KINDS = ("fan_fault", "hotspot_gap", "cooling_drift", "hot_peer", "memory_heat")
_MEMORY_SYMPTOMS = (("memory_heat", "limit"), ("memory_heat", "slowdown"))
_SHARED_SCOPES: tuple[Scope, ...] = ("fleet", "zone", "loop", "rack", "host")  # widest first
# Several hosts can have these for one reason: their supply of air, coolant, power or network.
_SPREADING = {"zone_drift", "overheating", "power_brake", ("hot_peer", "host"), ("missing", "host")}
# These kinds' causes only say how the fault was seen.
_ONE_CAUSE = ("overheating", "memory_heat", "hotspot_gap", "fan_fault")
_WARM_INLET_SIGNS = (
    ("cooling_drift", "position"),
    ("cooling_drift", "unclear"),
    ("hot_peer", "device"),
)
_AS_WARM_FACTOR = 1.3
_LEAST_SHARE_OF_HOSTS = 0.5


@dataclass(frozen=True, slots=True)
class Case:
    """One GPU's share of an incident."""

    gpu: DeviceFigures
    findings: Sequence[Finding]  # the cause first

    @property
    def lead(self) -> Finding:
        return self.findings[0]

    @property
    def cause(self) -> tuple[str, str]:
        return self.lead.kind, "" if self.lead.kind in _ONE_CAUSE else self.lead.cause

    def name_in(self, scope: Scope) -> str | None:
        return _name_in(self.gpu, scope)


@dataclass(slots=True)
class Group:
    scope: Scope
    name: str  # the GPU's id, or the place's name
    cases: list[Case]
    explained: list[Case] = field(default_factory=list)  # lesser cases in the same place


def groups_of(gpus: Sequence[DeviceFigures]) -> list[Group]:
    """`gpus` holds the healthy ones too, since a place is blamed only if much of it is affected."""
    cases = _by_role(case for gpu in gpus if gpu.findings for case in _cases(gpu))
    if not cases:
        return []
    grouper = _Grouper(gpus)
    shared = cases.get("shared", [])
    for scope in _SHARED_SCOPES:
        grouper.add([c for c in shared if c.lead.kind == "zone_drift" and _scope(c) == scope])
    grouper.add([case for case in shared if case.lead.kind != "zone_drift"])
    grouper.add(cases.get("symptom", []))
    grouper.add([*cases.get("own", []), *cases.get("apart", [])])
    return grouper.groups


def _by_role(cases: Iterable[Case]) -> dict[Role, list[Case]]:
    by_role: dict[Role, list[Case]] = {}
    for case in cases:
        by_role.setdefault(_role(case.lead), []).append(case)
    return by_role


def _role(finding: Finding) -> Role:
    kind, cause = finding.kind, finding.cause
    if kind == "zone_drift" or (kind, cause) == ("hot_peer", "host"):
        return "shared"
    if kind in ("overheating", "latency_drift") or (kind, cause) in _MEMORY_SYMPTOMS:
        return "symptom"
    return "own" if kind in _OWN_KINDS else "apart"


def _cases(gpu: DeviceFigures) -> Iterator[Case]:
    findings = [finding for finding in gpu.findings if finding.kind != "maintenance_due"]
    by_role = {role: [f for f in findings if _role(f) == role] for role in map(_role, findings)}
    own = sorted(by_role.get("own", []), key=lambda finding: _OWN_KINDS.index(finding.kind))
    heat, apart = own + by_role.get("symptom", []), by_role.get("apart", [])
    yield from (Case(gpu, [finding]) for finding in by_role.get("shared", []))
    slowed = [finding for finding in apart if finding.kind in ("power_brake", "stuck_slow")]
    for finding in apart:
        if finding.kind == "missing" and finding.cause != "host":
            yield Case(gpu, [finding, *heat])  # the heat may be why it is gone
            heat = []
        elif finding not in slowed:
            yield Case(gpu, [finding])
    if slowed:
        yield Case(gpu, slowed + [f for f in heat if f.kind == "latency_drift"])
        heat = [finding for finding in heat if finding.kind != "latency_drift"]
    if heat:
        yield Case(gpu, heat)


class _Grouper:
    def __init__(self, gpus: Sequence[DeviceFigures]) -> None:
        self.groups: list[Group] = []
        self._shared: dict[tuple[Scope, str | None], list[Group]] = {}
        self._gpus = gpus
        self._host_counts: dict[Scope, dict[str, int]] = {}

    def add(self, cases: Sequence[Case]) -> None:
        """Each joins a shared cause that is known already, or else the others of its kind."""
        by_cause: dict[tuple[str, str], list[Case]] = {}
        for case in cases:
            if holder := self._explaining(case):
                holder.explained.append(case)
            else:
                by_cause.setdefault(case.cause, []).append(case)
        for group in (group for alike in by_cause.values() for group in self._by_place(alike)):
            self.groups.append(group)
            if _role(group.cases[0].lead) == "shared":
                self._shared.setdefault((group.scope, group.name), []).append(group)

    def _explaining(self, case: Case) -> Group | None:
        if _role(case.lead) == "apart":
            return None
        shared = (
            group
            for scope in reversed(_SHARED_SCOPES)
            for group in self._shared.get((scope, case.name_in(scope)), ())
        )
        return next((group for group in shared if _explains(group, case)), None)

    def _by_place(self, alike: list[Case]) -> Iterator[Group]:
        scope, cause = _scope(alike[0]), alike[0].cause
        if scope == "host" and (cause in _SPREADING or cause[0] in _SPREADING):
            while group := self._most_affected(alike):
                yield group
                alike = [case for case in alike if case.name_in(group.scope) != group.name]
        for name, cases in _by_name(alike, scope).items():
            is_of_host = cases[0].lead.kind == "zone_drift" or cause[1] == "host"
            if scope == "host" and len(cases) == 1 and not is_of_host:
                yield Group("gpu", cases[0].gpu.device.id, cases)
            else:
                yield Group(scope, name, cases)

    def _most_affected(self, alike: list[Case]) -> Group | None:
        """The rack, loop or zone that best accounts for several hosts' cases, if one does."""
        best, best_fit = None, 0.0
        for scope in ("loop", "rack", "zone", "fleet"):
            if scope == "fleet" and not (alike and alike[0].cause == ("missing", "host")):
                continue
            for name, cases in _by_name(alike, scope).items():
                count = len({case.gpu.device.host for case in cases})
                share = count / self._hosts_in(scope)[name] if count > 1 else 0.0
                if share >= _LEAST_SHARE_OF_HOSTS and count * share**2 > best_fit:
                    best, best_fit = Group(scope, name, cases), count * share**2
        return best

    def _hosts_in(self, scope: Scope) -> dict[str, int]:
        if scope not in self._host_counts:
            gpus = self._gpus
            places = grouped(range(len(gpus)), lambda row: _name_in(gpus[row], scope))
            self._host_counts[scope] = {
                name: len({gpus[row].device.host for row in rows}) for name, rows in places.items()
            }
        return self._host_counts[scope]


def _explains(group: Group, case: Case) -> bool:
    """Whether a shared cause accounts for a case in the same place."""
    if case.lead.kind == "zone_drift":
        return group.cases[0].cause == case.cause
    if _role(case.lead) != "own":
        return True
    if case.cause not in _WARM_INLET_SIGNS or group.scope == "host":
        return False
    peers = case.gpu.diagnosis.peers if case.gpu.diagnosis else None
    if any(f.kind == "hot_peer" for f in case.findings) and peers and peers.scope == "host":
        return False  # it is hotter than others that share all its cooling
    # Its neighbours may be on another loop, so that the shared warmth looks like its own.
    own_k = hotter_k(case.lead)
    shared_k = statistics.median(hotter_k(each.lead) or 0.0 for each in group.cases)
    return own_k is not None and own_k <= _AS_WARM_FACTOR * shared_k


def hotter_k(finding: Finding) -> float | None:
    return finding.evidence.get("hotter_k", finding.evidence.get("offset_k"))


def _scope(case: Case) -> Scope:
    """Where diagnosis found it shared, else its host."""
    return next((scope for scope in _SHARED_SCOPES if scope == case.lead.scope), "host")


def _name_in(gpu: DeviceFigures, scope: Scope) -> str | None:
    return Place(gpu.device, gpu.position).name_in(scope)


def _by_name(cases: Sequence[Case], scope: Scope) -> dict[str, list[Case]]:
    places = grouped(range(len(cases)), lambda row: cases[row].name_in(scope))
    return {name: [cases[row] for row in rows] for name, rows in places.items()}
