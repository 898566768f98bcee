"""Which devices share a host, a rack, a coolant loop or a cooling zone."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from thermoledger.model.devices import Device
from thermoledger.model.topology import Position

SCOPES = ("host", "rack", "loop", "zone", "fleet")  # narrowest first

Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True, slots=True)
class Place:
    device: Device
    position: Position

    def name_in(self, scope: str) -> str | None:
        """None where unknown. GPUs in logs that name no host count as sharing one."""
        if scope == "fleet":
            return ""
        return (self.device.host or "") if scope == "host" else getattr(self.position, scope)

    def words_for(self, scope: str) -> str:
        name = self.name_in(scope)
        return f"{scope} {name}" if name else f"the {scope}"


def grouped(rows: Iterable[int], key: Callable[[int], Key | None]) -> dict[Key, list[int]]:
    groups: dict[Key, list[int]] = {}
    for row in rows:
        if (name := key(row)) is not None:
            groups.setdefault(name, []).append(row)
    return groups


def groups_in(scope: str, places: Sequence[Place], rows: Iterable[int]) -> list[list[int]]:
    return list(grouped(rows, lambda row: places[row].name_in(scope)).values())
