"""Devices grouped as they stand: hosts up a rack, or along a coolant loop."""

import re
from collections.abc import Iterable
from typing import Any, Literal

from thermoledger.control.figures import DeviceFigures

Along = Literal["rack", "loop"]
# Hosts with no position are drawn in groups of this many, as if they were racks.
UNPLACED_HOSTS_PER_GROUP = 8

Shelf = dict[str, Any]  # the devices of one host at one height or step
Group = dict[str, Any]


def groups(devices: Iterable[DeviceFigures], along: Along) -> list[Group]:
    """Racks run from the top down, and loops with the flow."""
    shelves: dict[str | None, dict[tuple[float | None, str], list[DeviceFigures]]] = {}
    for figures in devices:
        position = figures.position
        name, step = getattr(position, along), getattr(position, _STEP_KEYS[along])
        if name is not None or along == "rack":
            shelf = step if name else None, figures.device.host or ""
            shelves.setdefault(name, {}).setdefault(shelf, []).append(figures)
    unplaced = _ordered(shelves.pop(None, {}), along)
    size = UNPLACED_HOSTS_PER_GROUP
    return [
        *(
            {"name": name, "shelves": _ordered(shelves[name], along)}
            for name in sorted(shelves, key=_natural)
        ),
        *({"name": None, "shelves": unplaced[i : i + size]} for i in range(0, len(unplaced), size)),
    ]


_STEP_KEYS = {"rack": "height", "loop": "loop_order"}


def _ordered(
    shelves: dict[tuple[float | None, str], list[DeviceFigures]], along: Along
) -> list[Shelf]:
    sign = -1 if along == "rack" else 1
    order = sorted(shelves, key=lambda s: (s[0] is None, sign * (s[0] or 0), _natural(s[1])))
    return [
        {
            "step": step,
            "host": host or None,
            "devices": sorted(shelves[step, host], key=lambda figures: figures.device.index or 0),
        }
        for step, host in order
    ]


def _natural(name: str | None) -> list[str]:
    """So that r2 comes before r10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name or "")]
