"""Which of a scheduler's nodes should have a mark: a taint, a drain or a heavier weight.

The marks themselves are the only record of what was done, so they outlive any ledger.
"""

import math
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from thermoledger.control.cluster.cap import cap
from thermoledger.control.figures import DeviceFigures
from thermoledger.diagnosis.kinds import KINDS
from thermoledger.model.events import Event, code_and_reason
from thermoledger.model.words import device_label

EVENT_KIND = "cluster"
DEBT = "debt"
# A marked node keeps its place under the cap until another has this much more debt.
INCUMBENCY = 1.25
OVERRULED_S = 3600.0
# Why a mark is lifted, from a node or from a gateway's worker.
PAUSED = "An operator has paused marking."
EXPIRED = "It has expired."
NO_CAUSE = "The ledger shows no cause for it any more."


@dataclass(frozen=True, slots=True, kw_only=True)
class Node:
    """A scheduler's node, with regard to one kind of mark."""

    name: str
    aliases: tuple[str, ...] = ()
    mark: str | None = None  # ours, in words
    expires_s: float | None = None
    taken: bool = False  # by another owner, whose mark ours would overwrite


@dataclass(frozen=True, slots=True)
class Concern:
    code: str  # a finding's kind, or DEBT
    reason: str
    debt_minutes: float | None  # of the node's worst GPU
    host: str | None
    device_ids: tuple[str, ...]


class Plan(NamedTuple):
    lift: dict[str, str]  # and why
    put: dict[str, Concern]  # most pressing first; some may be marked already
    held_back: dict[str, Concern]
    limit: int

    def within_cap(self, still_marked: Iterable[str]) -> dict[str, Concern]:
        """What may be put. A mark that could not be lifted still takes up a place."""
        places, allowed = set(still_marked), {}
        for name, concern in self.put.items():
            if name in places or len(places) < self.limit:
                places.add(name)
                allowed[name] = concern
        return allowed


def mark_event(
    code: str, reason: str, node: str, concern: Concern | None, dry_run: bool, now_s: float
) -> Event:
    debt_minutes = concern.debt_minutes if concern else None
    return Event(
        now_s,
        EVENT_KIND,
        *code_and_reason(code, reason, dry_run=dry_run),
        host=concern.host if concern else node,
        device_ids=concern.device_ids if concern else (),
        subject=node,
        numbers={} if debt_minutes is None else {"debt_minutes": debt_minutes},
    )


def gpus_by_node(
    nodes: Sequence[Node], gpus: Iterable[DeviceFigures]
) -> dict[str, list[DeviceFigures]]:
    """A host that could be either of two nodes is neither."""
    known: dict[str, set[str]] = {}
    shortened: dict[str, set[str]] = {}
    for node in nodes:
        for alias in (node.name, *node.aliases):
            known.setdefault(alias.lower(), set()).add(node.name)
            shortened.setdefault(_short(alias.lower()), set()).add(node.name)
    exact = {node.name: {node.name} for node in nodes}
    found: dict[str, list[DeviceFigures]] = {}
    for gpu in gpus:
        host = gpu.device.host or ""
        lower = host.lower()
        # Only one side may lack its domain: a.east is not a.west.
        names = (
            exact.get(host) or known.get(lower) or known.get(_short(lower)) or shortened.get(lower)
        )
        if host and names and len(names) == 1:
            found.setdefault(min(names), []).append(gpu)
    return found


def concern_of(
    gpus: Sequence[DeviceFigures], kinds: Sequence[str], least_debt_minutes: float
) -> Concern | None:
    """A node's most pressing finding, else its debt."""
    worst = max(
        gpus, key=lambda gpu: -1 if gpu.period.debt_minutes is None else gpu.period.debt_minutes
    )
    debt_minutes = worst.period.debt_minutes
    findings = [
        (gpu, finding)
        for gpu in gpus
        for finding in gpu.findings
        # A whole host's silence is more often its exporter's fault, or the network's.
        if finding.kind in kinds and (finding.kind, finding.cause) != ("missing", "host")
    ]
    if findings:
        gpu, finding = min(
            findings, key=lambda pair: (KINDS.index(pair[1].kind), pair[0].device.id)
        )
        reason = f"{device_label(gpu.device)}: {finding.reason}"
        return Concern(finding.kind, reason, debt_minutes, gpu.device.host, (gpu.device.id,))
    if debt_minutes is not None and debt_minutes >= least_debt_minutes:
        reason = f"{device_label(worst.device)} has {debt_minutes:.1f} minutes of thermal debt."
        return Concern(DEBT, reason, debt_minutes, worst.device.host, (worst.device.id,))
    return None


@dataclass
class Planner:
    max_share: float
    hold_s: float
    findings: Sequence[str] = ()
    debt_minutes: float = math.inf
    _calm_since_s: dict[str, float] = field(default_factory=dict)
    _overruled_until_s: dict[str, float] = field(default_factory=dict)
    _expected: set[str] = field(default_factory=set)

    def plan(
        self, nodes: Sequence[Node], gpus: Iterable[DeviceFigures], paused: Set[str], now_s: float
    ) -> Plan:
        """The cap limits marks, and never their lifting."""
        by_node = gpus_by_node(nodes, gpus)
        marked = {node.name: node for node in nodes if node.mark is not None}
        self._note_overruling(marked.keys() | paused, now_s)
        off_limits = paused | self._overruled_until_s.keys() | {n.name for n in nodes if n.taken}
        concerns = {
            name: concern
            for name, own in by_node.items()
            if name not in off_limits
            and (concern := concern_of(own, self.findings, self.debt_minutes))
        }
        self._calm_since_s = {
            name: self._calm_since_s.get(name, now_s) for name in marked.keys() - concerns.keys()
        }
        lift = {
            name: why
            for name in sorted(self._calm_since_s)
            if (why := self._why_lift(marked[name], name in paused, now_s))
        }
        queue = sorted(concerns, key=lambda name: _urgency(name, concerns[name], name in marked))
        queue += sorted(self._calm_since_s.keys() - lift.keys())
        limit = room = cap(self.max_share, len(by_node))
        if any(name not in by_node for name in marked.keys() - lift.keys()):
            # A server that has only begun to read does not know the fleet's size yet.
            queue = [name for name in queue if name in marked]
            room = len(queue)
        lift |= {name: "The cap leaves no room for it." for name in queue[room:] if name in marked}
        put = {name: concerns[name] for name in queue[:room] if name in concerns}
        held_back = {name: concerns[name] for name in concerns if name not in put}
        return Plan(lift, put, held_back, limit)

    def expect(self, marked: Set[str]) -> None:
        """The nodes that were left marked. One that loses its mark was freed by somebody."""
        self._expected = set(marked)

    def _note_overruling(self, explained: Set[str], now_s: float) -> None:
        until_s = self._overruled_until_s | dict.fromkeys(
            self._expected - explained, now_s + OVERRULED_S
        )
        self._overruled_until_s = {name: end_s for name, end_s in until_s.items() if end_s > now_s}
        self._expected = set()

    def _why_lift(self, node: Node, is_paused: bool, now_s: float) -> str | None:
        if is_paused:
            return PAUSED
        if node.expires_s is not None and node.expires_s <= now_s:
            return EXPIRED
        if now_s - self._calm_since_s[node.name] >= self.hold_s:
            return NO_CAUSE
        return None


def _urgency(name: str, concern: Concern, is_marked: bool) -> tuple[float, float, str]:
    if concern.code != DEBT:
        return KINDS.index(concern.code), not is_marked, name
    return len(KINDS), -(concern.debt_minutes or 0.0) * (INCUMBENCY if is_marked else 1), name


def _short(name: str) -> str:
    is_address = name.rpartition(".")[2].isdigit() or ":" in name
    return name if is_address else name.partition(".")[0]
