"""Compares GPUs of one model at matched power, so that a busier one does not count as hot.

Healthy GPUs of one host differ by 12 K in a pattern that follows the slot. So a hot peer must
stand clear of the warm ones too, unless other hosts show what is usual for its slot.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np

from thermoledger.diagnosis.daily.observation import DAY_S, Observation
from thermoledger.diagnosis.findings import Confidence, Finding, evidence, threshold_share
from thermoledger.diagnosis.peers.places import SCOPES, Place, grouped, groups_in
from thermoledger.diagnosis.thermal.grid import middle
from thermoledger.model.series import Floats

RECENT_DAYS = 3
MIN_COVERED_S = 60.0
MIN_BAND_SHARE = 0.04
POWER_REACH = 0.25  # temperatures are carried at most this far, as a share of the power
COLDEST_INLET_C = 18.0
MIN_GROUP = 3
MIN_HOSTS = 4
CLEAR_OF_WARM_SHARE = 0.6  # of the threshold
KNOWN_SLOT_SHARE = 0.8
SIGMAS = 4.0
_SMALL_GROUP = 16


class Peers(msgspec.Struct):
    offset_k: float  # from the median of its peers
    power_w: float
    count: int
    scope: str
    slot_offset_k: float | None = None  # from the same slot of other hosts
    position_offset_k: float | None = None  # its host, from the other hosts


@dataclass(frozen=True, slots=True)
class Operating:
    """Where a device has lately run: temperature against steady power, sorted by power."""

    power_w: Floats
    die_c: Floats
    seconds: Floats
    resistance_k_per_w: float | None
    last_s: float

    def die_c_at(self, power_w: float) -> float:
        """NaN where it has not run near that power, or on both sides of it."""
        apart_w = power_w - self.power_w
        near = abs(apart_w) <= POWER_REACH * power_w
        if not near.any():
            return float(np.interp(power_w, self.power_w, self.die_c, np.nan, np.nan))
        # With no model, lean to the cool side: the steepest slope down, and half of it up.
        steepest = (self.die_c - COLDEST_INLET_C).clip(min=0) / self.power_w.clip(min=1)
        slope = self.resistance_k_per_w or np.where(apart_w < 0, steepest, steepest / 2)
        weights = self.seconds * near
        return float((self.die_c + slope * apart_w) @ weights / weights.sum())


@dataclass(frozen=True, slots=True)
class Comparison:
    peers: dict[int, Peers]
    findings: dict[int, Finding]
    fleet_offset_k: dict[int, float]  # from every GPU of its model


def operating_of(observations: Sequence[Observation]) -> Operating | None:
    loaded = [o for o in observations[-RECENT_DAYS:] if o.day > observations[-1].day - RECENT_DAYS]
    points = sorted(
        (power_w, die_c, share * o.covered_s)
        for o in loaded
        if o.load and o.covered_s >= MIN_COVERED_S
        for power_w, die_c, share in zip(
            o.load.steady.power_w, o.load.steady.die_c, o.load.steady.share, strict=True
        )
        if share >= MIN_BAND_SHARE
    )
    if not points:
        return None
    resistances = [o.model.resistance_k_per_w for o in loaded if o.model]
    power_w, die_c, seconds = np.array(points).T
    resistance = sum(resistances) / len(resistances) if resistances else None
    return Operating(power_w, die_c, seconds, resistance, loaded[-1].last_s)


def compare_peers(
    places: Sequence[Place],
    operating: dict[int, Operating],
    threshold_k: float,
    earlier: Sequence[Sequence[Finding]],
) -> Comparison:
    found = Comparison({}, {}, {})
    # By index, not by device, so that a swapped GPU counts once.
    slots = {(p.device.host, p.device.index) for p in places if p.device.kind == "gpu"}
    host_sizes = Counter(host for host, _ in slots)
    for rows in grouped(operating, lambda row: places[row].device.name or "").values():
        _ModelGroup(places, operating, host_sizes, threshold_k, earlier, found).compare(rows)
    return found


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
            least_k = max(least_k, SIGMAS * _spread(np.array(list(unusual_k.values()))))
        for row in compared:
            share = threshold_share(self.earlier[row], "hot_peer", "device")
            if unusual_k[row] >= share * least_k if row in unusual_k else row in clear:
                self.found.findings[row] = self._hot_device(row, unusual_k.get(row))
        self._across_hosts(rows)

    def _slots(self, rows: Iterable[int]) -> Iterable[list[int]]:
        """Hosts with different numbers of GPUs are different chassis, whose slots are unalike."""

        def slot_of(row: int) -> tuple[int, int] | None:
            device = self.places[row].device
            return None if device.index is None else (self.host_sizes[device.host], device.index)

        return grouped(rows, slot_of).values()

    def _matched(self, rows: list[int]) -> tuple[list[int], float, Floats]:
        """Picks the highest power that most GPUs share. Returns their rows, it, and their heat."""
        latest_s = middle(np.array([self.operating[row].last_s for row in rows]))
        rows = [r for r in rows if abs(self.operating[r].last_s - latest_s) <= RECENT_DAYS * DAY_S]
        if not rows:
            return [], 0.0, np.empty(0)
        lows_w, highs_w = np.array([self.operating[row].power_w[[0, -1]] for row in rows]).T
        ordered_w = np.sort(highs_w)
        choices_w = np.append(ordered_w[[0, len(rows) // 4, -1]], middle(highs_w))[:, None]
        low_enough = lows_w <= choices_w * (1 + POWER_REACH)
        reach = (low_enough & (highs_w >= choices_w * (1 - POWER_REACH))).sum(axis=1)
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
        rows, power_w, die_c = self._matched(group)
        if len(rows) < (2 if scope == "fleet" else MIN_GROUP):
            return set()
        clear = set()
        for row, (offset_k, excess) in zip(rows, _offsets(die_c, self.threshold_k), strict=True):
            if row not in self.found.peers:
                self.found.peers[row] = Peers(
                    round(offset_k, 1), round(power_w), len(rows) - 1, scope
                )
                if excess >= threshold_share(self.earlier[row], "hot_peer", "device"):
                    clear.add(row)
        return clear

    def _against_slots(self, rows: list[int]) -> dict[int, float]:
        """Each device's offset within its host, less what its slot has in the others."""
        peers, unusual_k = self.found.peers, {}
        in_hosts = (row for row in rows if peers[row].scope == "host")
        for slot in self._slots(in_hosts):
            if len(slot) >= MIN_GROUP:
                offsets = _offsets(
                    np.array([peers[row].offset_k for row in slot]), self.threshold_k
                )
                for row, (offset_k, _) in zip(slot, offsets, strict=True):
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
            offsets = (
                _offsets(np.array([offset_k[row] for row in slot]), self.threshold_k)
                if slot[1:]
                else []
            )
            for row, (slot_k, _) in zip(slot, offsets, strict=False):
                peers[row].slot_offset_k = round(slot_k, 1)
        hosts_k = np.array([middle(np.array([offset_k[row] for row in host])) for host in hosts])
        for host, (host_k, excess) in zip(hosts, _offsets(hosts_k, self.threshold_k), strict=True):
            for row in host:
                peers[row].position_offset_k = round(host_k, 1)
                share = threshold_share(self.earlier[row], "hot_peer", "host")
                if excess >= share and len(hosts) >= MIN_HOSTS:
                    finding = _hot_host(host_k, power_w, len(hosts) - 1, self._confidence(row))
                    self.found.findings.setdefault(row, finding)

    def _hot_device(self, row: int, unusual_k: float | None) -> Finding:
        peers = self.found.peers[row]
        where = self.places[row].words_for(peers.scope)
        reason = (
            f"At {peers.power_w:.0f} W it runs {peers.offset_k:.0f} K hotter than the median of "
            f"{peers.count} peers in {where}"
        )
        if unusual_k is not None:
            reason += f", {unusual_k:.0f} K more than is usual for its slot"
        return Finding(
            kind="hot_peer",
            cause="device",
            reason=f"{reason}.",
            confidence=self._confidence(row, by_slot=unusual_k is not None),
            next_step="Check its airflow or coolant flow, then its paste. "
            "Swap it with a peer to tell the slot from the card.",
            evidence=evidence(
                offset_k=peers.offset_k,
                power_w=peers.power_w,
                peers=peers.count,
                beyond_slot_k=unusual_k,
            ),
        )

    def _confidence(self, row: int, by_slot: bool = False) -> Confidence:
        if self.operating[row].seconds.sum() < 900:
            return "low"
        return "high" if by_slot else "medium"


def _hot_host(offset_k: float, power_w: float, others: int, confidence: Confidence) -> Finding:
    return Finding(
        kind="hot_peer",
        cause="host",
        reason=f"At {power_w:.0f} W the GPUs of its host run {offset_k:.0f} K hotter than those "
        f"of {others} other hosts.",
        confidence=confidence,
        next_step="Check the host's fans or coolant flow, and its place in the rack.",
        evidence=evidence(offset_k=offset_k, power_w=power_w, peers=others),
    )


def _offsets(values: Floats, threshold_k: float) -> list[tuple[float, float]]:
    """Each value less the median of the others, and what share of the threshold that reaches.

    The share is lower for a value that does not also stand clear of the warm ones.
    """
    count = len(values)
    order = values.argsort()
    ordered, rank = values[order], order.argsort()

    def of_others(place: int) -> Floats:
        return np.asarray(ordered[place + (rank <= place)])

    offsets = values - (of_others((count - 1) // 2) + of_others((count - 2) // 2)) / 2
    above_warm = values - of_others(3 * (count - 2) // 4 if count > 4 else count - 2)
    if count > _SMALL_GROUP:
        threshold_k = max(threshold_k, SIGMAS * _spread(values))
    excess = np.minimum(offsets, above_warm / CLEAR_OF_WARM_SHARE) / threshold_k
    return list(zip(offsets.tolist(), (excess * (count >= MIN_GROUP)).tolist(), strict=True))


def _spread(values: Floats) -> float:
    """A standard deviation that outliers do not move."""
    return 1.4826 * middle(abs(values - middle(values)))
