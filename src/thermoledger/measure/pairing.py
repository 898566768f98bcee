"""Which GPU before is which GPU after, and what changed for each."""

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from thermoledger.diagnosis.thermal.comparison import Cooling, CoolingChange, compare_cooling
from thermoledger.model.devices import Device
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.words import cut_short, device_label

_NAMES_IN_MESSAGE = 4


@dataclass(frozen=True, slots=True)
class Side:
    """One GPU at one of the two times."""

    device: Device
    coolings: Sequence[Cooling]


@dataclass(frozen=True, slots=True)
class Pair:
    before: Side
    after: Side
    change: CoolingChange

    @property
    def is_swapped(self) -> bool:
        """Whether another GPU has taken the slot."""
        old, new = self.before.device, self.after.device
        return old.identity == new.identity == "hardware" and old.id != new.id


def compare_sides(before: Sequence[Side], after: Sequence[Side]) -> tuple[list[Pair], list[Device]]:
    """The pairs, and the GPUs that are on one side only."""
    keys: list[Callable[[Device], Hashable]] = [lambda d: d.id, lambda d: (d.host, d.index)]
    # Two logs of one machine each may name it differently, or not at all.
    if all(len({side.device.host for side in sides}) == 1 for sides in (before, after)):
        keys.append(lambda d: d.index)
    if len(before) == len(after) == 1:
        keys.append(lambda _: None)
    old, new, partners = list(before), list(after), {}
    for key in keys:
        counts = Counter(key(side.device) for side in old)
        candidates = {key(side.device): side for side in old if counts[key(side.device)] == 1}
        for side in new:
            if partner := candidates.pop(key(side.device), None):
                partners[side.device.id] = partner
        taken = {side.device.id for side in partners.values()}
        old = [side for side in old if side.device.id not in taken]
        new = [side for side in new if side.device.id not in partners]
    if not partners:
        raise ThermoledgerError(
            f"no GPU is on both sides: before has {_names(before)}, and after has {_names(after)}"
        )
    pairs = [
        Pair(earlier, side, compare_cooling(earlier.coolings, side.coolings))
        for side in after
        if (earlier := partners.get(side.device.id))
    ]
    return pairs, [side.device for side in (*old, *new)]


def _names(sides: Sequence[Side]) -> str:
    return cut_short([device_label(side.device) for side in sides], _NAMES_IN_MESSAGE) or "none"
