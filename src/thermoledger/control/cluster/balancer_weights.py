"""Placement and cooldowns as weights for an outside load balancer."""

import statistics
from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from thermoledger.control.cluster.marks import cap
from thermoledger.control.placement.heat import DeviceHeat
from thermoledger.model.events import Event

FULL_PERCENT = 100
# Never 0: a balancer keeps the last weight that it heard, and must not be left with no backend.
LEAST_PERCENT = 1
# The space between the two keeps a backend from flickering.
LOWER_AT_PERCENT = 85
RESTORE_AT_PERCENT = 95


class Weight(NamedTuple):
    percent: int
    reason: str


def lowered_weights(
    backends: Mapping[str, Sequence[DeviceHeat]], lowered: Set[str], max_share: float
) -> dict[str, Weight]:
    """The backends that should get less than the median one. Each is as hot as its worst GPU."""
    fitness = {name: min(map(_fitness, own)) for name, own in backends.items() if own}
    usual = statistics.median_high(fitness.values()) if fitness else 1.0
    found = []
    for name, own_fitness in fitness.items():
        worst = min(backends[name], key=lambda heat: (heat.share, heat.weight))
        percent = round(FULL_PERCENT * worst.share * min(1.0, own_fitness / usual))
        if percent < (RESTORE_AT_PERCENT if name in lowered else LOWER_AT_PERCENT):
            # Under the cap, a cooldown goes before mere warmth, and an incumbent before its like.
            lead = RESTORE_AT_PERCENT - LOWER_AT_PERCENT if name in lowered else 0
            weight = Weight(max(LEAST_PERCENT, percent), f"{worst.id}: {worst.reason}")
            found.append((worst.share == 1, percent - lead, name, weight))
    return {name: weight for *_, name, weight in sorted(found)[: cap(max_share, len(backends))]}


def weight_event(
    backend: str, weight: Weight | None, own: Sequence[DeviceHeat], dry_run: bool, now_s: float
) -> Event:
    """The record of a weight that was lowered or, with None, restored."""
    what = f"lowered to {weight.percent}%. {weight.reason}." if weight else "restored."
    return Event(
        now_s,
        "traffic",
        f"{'dry_run_' if dry_run else ''}haproxy_weight_{'lowered' if weight else 'restored'}",
        f"{'Dry run: ' if dry_run else ''}HAProxy's weight for {backend} is {what}",
        device_ids=tuple(heat.id for heat in own),
        subject=backend,
        numbers={"percent": weight.percent if weight else FULL_PERCENT},
    )


def _fitness(heat: DeviceHeat) -> float:
    """Its weight, apart from any cooldown."""
    return heat.weight / heat.share if heat.share else 1.0
