"""Devices grouped as they stand: hosts up a rack, or along a coolant loop."""

from functools import lru_cache
from typing import Literal, NamedTuple

from thermoledger.control.fleet_triage import Described
from thermoledger.model.topology import Position
from thermoledger.model.words import natural

Along = Literal["rack", "loop"]
# Hosts with no position are drawn in groups of this many, as if they were racks.
UNPLACED_HOSTS_PER_GROUP = 8
_STEP_KEYS = {"rack": "height", "loop": "loop_order"}


class Shelf(NamedTuple):
    """The GPUs of one host at one height or step."""

    step: float | None
    host: str | None
    rows: list[int]


class Group(NamedTuple):
    name: str | None
    shelves: list[Shelf]


@lru_cache(maxsize=2)
def groups(described: Described, along: Along) -> list[Group]:
    """Racks run from the top down, and loops with the flow."""
    shelves: dict[str | None, dict[tuple[float | None, str], list[int]]] = {}
    for row in described.name_ranks.argsort().tolist():
        device, diagnosis = described.devices[row], described.diagnoses[row]
        position = diagnosis.position if diagnosis else Position()
        name, step = getattr(position, along), getattr(position, _STEP_KEYS[along])
        if device.kind == "gpu" and (name is not None or along == "rack"):
            shelf = step if name else None, device.host or ""
            shelves.setdefault(name, {}).setdefault(shelf, []).append(row)
    unplaced = _ordered(shelves.pop(None, {}), along)
    size = UNPLACED_HOSTS_PER_GROUP
    return [
        *(Group(name, _ordered(shelves[name], along)) for name in sorted(shelves, key=natural)),
        *(Group(None, unplaced[i : i + size]) for i in range(0, len(unplaced), size)),
    ]


def _ordered(shelves: dict[tuple[float | None, str], list[int]], along: Along) -> list[Shelf]:
    """Shelves at the same step stay in the order of their names."""
    sign = -1 if along == "rack" else 1
    order = sorted(shelves, key=lambda shelf: (shelf[0] is None, sign * (shelf[0] or 0)))
    return [Shelf(step, host or None, shelves[step, host]) for step, host in order]
