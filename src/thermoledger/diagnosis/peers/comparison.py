"""Compares GPUs of one model at matched power, so that a busier one does not count as hot.

Healthy GPUs of one host differ by 12 K in a pattern that follows the slot. So a hot peer must
stand clear of the warm ones too, unless other hosts show what is usual for its slot.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from thermoledger.diagnosis.daily.observation import DAY_S
from thermoledger.diagnosis.findings import Confidence, Finding, threshold_share
from thermoledger.diagnosis.peers.hot_peer import Peers, heated_device, hot_device, hot_host
from thermoledger.diagnosis.peers.neighbours import (
    MAX_HOST_GPUS,
    MIN_HEAT_K,
    Neighbour,
    heating_neighbour,
)
from thermoledger.diagnosis.peers.offsets import SIGMAS, offsets, spread
from thermoledger.diagnosis.peers.operating import RECENT_DAYS, Operating, reach_w
from thermoledger.diagnosis.peers.places import SCOPES, Place, grouped, groups_in
from thermoledger.diagnosis.thermal.grid import middle
from thermoledger.model.series import Floats

MIN_GROUP = 3
MIN_HOSTS = 4
KNOWN_SLOT_SHARE = 0.8
# Of two GPUs, one is blamed only if it is this many thresholds hotter at clearly less power.
PAIR_FACTOR, PAIR_POWER_SHARE = 1.5, 0.9
# What it did at another power counts once that shows it this much hotter.
_TELLING_K = 5.0


@dataclass(frozen=True, slots=True)
class Comparison:
    """By row."""

    peers: dict[int, Peers] = field(default_factory=dict)
    findings: dict[int, Finding] = field(default_factory=dict)
    fleet_offset_k: dict[int, float] = field(default_factory=dict)  # from every GPU of its model
    neighbours: dict[int, Neighbour] = field(default_factory=dict)
    usual_for_slot: set[int] = field(default_factory=set)


def compare_peers(
    places: Sequence[Place],
    operating: dict[int, Operating],
    threshold_k: float,
    earlier: Sequence[Sequence[Finding]],
) -> Comparison:
    found = Comparison()
    # By index, not by device, so that a swapped GPU counts once.
    slots = {(p.device.host, p.device.index) for p in places if p.device.kind == "gpu"}
    host_sizes = Counter(host for host, _ in slots)
    for rows in grouped(operating, lambda row: places[row].device.name or "").values():
        _ModelGroup(places, operating, host_sizes, threshold_k, earlier, found).compare(rows)
    for rows in groups_in("host", places, operating):
        for row in rows if 1 < len(rows) <= MAX_HOST_GPUS else ():
            least_k = threshold_k * threshold_share(earlier[row], "hot_peer", "neighbour")
            _blame_neighbour(row, rows, places, operating, least_k, found)
    return found


def _blame_neighbour(
    row: int,
    host_rows: list[int],
    places: Sequence[Place],
    operating: Mapping[int, Operating],
    least_k: float,
    found: Comparison,
) -> None:
    """Heat from a neighbour explains a hot GPU, or is a finding itself unless it is by design."""
    peers, finding = found.peers.get(row), found.findings.get(row)
    if row in found.usual_for_slot or (peers and peers.offset_k < MIN_HEAT_K):
        return
    offset_k = peers.offset_k if peers else None
    neighbour = heating_neighbour(row, host_rows, places, operating, offset_k)
    if neighbour is None or not (neighbour.measured or finding):
        return
    found.neighbours[row] = neighbour
    if finding is None:
        is_the_cause = neighbour.heats_k >= least_k
    else:
        is_the_cause = finding.cause == "device" and neighbour.heats_k >= (offset_k or 0) * 0.6
    if is_the_cause:
        found.findings[row] = heated_device(neighbour)


@dataclass(frozen=True, slots=True)
class _ModelGroup:
    """Compares the GPUs of one model, and adds the results to `found`."""

    places: Sequence[Place]
    operating: dict[int, Operating]
    host_sizes: Mapping[str | None, int]
    threshold_k: float
    earlier: Sequence[Sequence[Finding]]
    found: Comparison

    def compare(self, rows: list[int]) -> None:
        clear: set[int] = set()
        for scope in SCOPES:
            for group in groups_in(scope, self.places, rows):
                enough = len(group) >= (2 if scope == "fleet" else MIN_GROUP)
                if enough and any(row not in self.found.peers for row in group):
                    clear |= self._compare_group(group, scope)
        compared = [row for row in rows if row in self.found.peers]
        unusual_k = self._against_slots(compared)
        least_k = KNOWN_SLOT_SHARE * self.threshold_k
        if unusual_k:
            least_k = max(least_k, SIGMAS * spread(np.array(list(unusual_k.values()))))
        for row in compared:
            share = threshold_share(self.earlier[row], "hot_peer")
            if unusual_k[row] >= share * least_k if row in unusual_k else row in clear:
                self.found.findings[row] = self._hot_device(row, unusual_k.get(row))
            elif row in unusual_k:
                self.found.usual_for_slot.add(row)
        self._across_hosts(rows)

    def _slots(self, rows: Iterable[int]) -> Iterable[list[int]]:
        """Hosts with different numbers of GPUs are different chassis, whose slots are unalike."""

        def slot_of(row: int) -> tuple[int, int] | None:
            device = self.places[row].device
            return None if device.index is None else (self.host_sizes[device.host], device.index)

        return grouped(rows, slot_of).values()

    def _concurrent(self, rows: list[int]) -> list[int]:
        latest_s = middle(np.array([self.operating[row].last_s for row in rows]))
        return [r for r in rows if abs(self.operating[r].last_s - latest_s) <= RECENT_DAYS * DAY_S]

    def _matched(self, rows: list[int]) -> tuple[list[int], float, Floats]:
        """Picks the highest power that most GPUs share. Returns their rows, it, and their heat."""
        rows = self._concurrent(rows)
        if not rows:
            return [], 0.0, np.empty(0)
        lows_w, highs_w = np.array([self.operating[row].power_w[[0, -1]] for row in rows]).T
        ordered_w = np.sort(highs_w)
        choices_w = np.append(ordered_w[[0, len(rows) // 4, -1]], middle(highs_w))[:, None]
        low_enough = lows_w <= choices_w + reach_w(choices_w)
        reach = (low_enough & (highs_w >= choices_w - reach_w(choices_w))).sum(axis=1)
        # The median where it serves as many, since it is nearest to what most of them did.
        best = (
            -1
            if reach[-1] == reach.max()
            else int((choices_w[:, 0] * (reach == reach.max())).argmax())
        )
        power_w = float(choices_w[best, 0])
        die_c = np.array([self.operating[row].die_c_at(power_w) for row in rows])
        known = np.isfinite(die_c)
        return np.array(rows)[known].tolist(), power_w, die_c[known]

    def _compare_group(self, group: list[int], scope: str) -> set[int]:
        """Gives peers to those that have none yet. Returns those of them that stand clear."""
        rows, power_w, die_c = self._matched(group)
        if not rows:
            return set()
        found: dict[int, tuple[Peers, float]] = {}
        if len(rows) >= (2 if scope == "fleet" else MIN_GROUP):
            for row, (offset_k, share) in zip(rows, offsets(die_c, self.threshold_k), strict=True):
                found[row] = Peers(round(offset_k, 1), round(power_w), len(rows) - 1, scope), share
        matched_c, median_c = dict(zip(rows, die_c.tolist(), strict=True)), middle(die_c)
        for row in (row for row in self._concurrent(group) if row not in self.found.peers):
            telling_c = max(median_c, matched_c.get(row, median_c)) + _TELLING_K
            if self.operating[row].die_c.max() < telling_c:
                continue
            least_c, own_w = self.operating[row].least_c_at(power_w)
            count = len(rows) - (row in matched_c)
            if least_c >= telling_c and count >= (1 if scope == "fleet" else MIN_GROUP - 1):
                others_c = die_c[np.array(rows) != row]
                offset_k, share = offsets(np.append(others_c, least_c), self.threshold_k)[-1]
                peers = Peers(round(offset_k, 1), round(power_w), count, scope)
                peers.own_power_w = round(own_w)
                found[row] = peers, share
        clear = set()
        for row, (peers, share) in found.items():
            if self.found.peers.setdefault(row, peers) is peers:
                share *= 1.0 if peers.count > 1 else self._pair_weight(row, rows)
                if share >= threshold_share(self.earlier[row], "hot_peer"):
                    clear.add(row)
        return clear

    def _pair_weight(self, row: int, matched: list[int]) -> float:
        other = next(self.operating[each] for each in matched if each != row)
        draws_less = self.operating[row].power_w[-1] <= PAIR_POWER_SHARE * other.power_w[-1]
        return 1 / PAIR_FACTOR if draws_less else 0.0

    def _against_slots(self, rows: list[int]) -> dict[int, float]:
        """Each device's offset within its host, less what its slot has in the others."""
        peers, unusual_k = self.found.peers, {}
        in_hosts = (row for row in rows if peers[row].scope == "host")
        for slot in self._slots(in_hosts):
            if len(slot) >= MIN_GROUP:
                beyond = offsets(np.array([peers[row].offset_k for row in slot]), self.threshold_k)
                for row, (offset_k, _) in zip(slot, beyond, strict=True):
                    unusual_k[row] = offset_k
        return unusual_k

    def _across_hosts(self, group: list[int]) -> None:
        rows, power_w, die_c = self._matched(group)
        if len(rows) < 2:
            return
        offset_k = dict(zip(rows, (die_c - middle(die_c)).tolist(), strict=True))
        self.found.fleet_offset_k.update(offset_k)
        peers = self.found.peers
        hosts = groups_in("host", self.places, rows)
        if len(hosts) < 2:
            return
        for slot in self._slots(rows):
            beyond = (
                offsets(np.array([offset_k[row] for row in slot]), self.threshold_k)
                if slot[1:]
                else []
            )
            for row, (slot_k, _) in zip(slot, beyond, strict=False):
                peers[row].slot_offset_k = round(slot_k, 1)
        hosts_k = np.array([middle(np.array([offset_k[row] for row in host])) for host in hosts])
        for host, (host_k, excess) in zip(hosts, offsets(hosts_k, self.threshold_k), strict=True):
            for row in host:
                peers[row].position_offset_k = round(host_k, 1)
                share = threshold_share(self.earlier[row], "hot_peer", "host")
                if excess >= share and len(hosts) >= MIN_HOSTS:
                    finding = hot_host(host_k, power_w, len(hosts) - 1, self._confidence(row))
                    self.found.findings.setdefault(row, finding)

    def _hot_device(self, row: int, unusual_k: float | None) -> Finding:
        peers = self.found.peers[row]
        is_sure = unusual_k is not None or (peers.own_power_w or np.inf) < peers.power_w
        where = self.places[row].words_for(peers.scope)
        return hot_device(peers, where, unusual_k, self._confidence(row, is_sure))

    def _confidence(self, row: int, is_sure: bool = False) -> Confidence:
        if self.operating[row].seconds.sum() < 900:
            return "low"
        return "high" if is_sure else "medium"
