"""When each device was heard from, and which GPUs have left service.

A card retires when a new one takes its slot, when its swap is recorded, or when its host has gone
on without it for `retired_after_days`. A GPU with no UUID cannot be told from its successor, so the
two share a history.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from thermoledger.diagnosis.peers.places import Place, grouped, groups_in


@dataclass(frozen=True, slots=True)
class Seen:
    first_s: float
    last_s: float
    interval_s: float = 0.0
    listened_until_s: float | None = None  # by a server that has sampled it


def departed(places: Sequence[Place], seen: Sequence[Seen], retired_after_s: float) -> set[int]:
    """GPUs whose slot a newcomer has taken, or whose host has long gone on without them."""
    gone = set()
    for rows in groups_in("host", places, range(len(places))):
        host_last_s = max(seen[row].last_s for row in rows)
        gone |= {row for row in rows if host_last_s - seen[row].last_s >= retired_after_s}
        gpus = (row for row in rows if places[row].device.kind == "gpu")
        for slot in grouped(gpus, lambda row: places[row].device.index).values():
            newest = max(slot, key=lambda row: seen[row].first_s)
            # A lone reading's stored time is rounded, and may seem to follow itself.
            gone |= {row for row in slot if seen[row].last_s < seen[newest].first_s} - {newest}
    return gone
