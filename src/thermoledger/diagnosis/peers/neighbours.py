"""Whether a GPU's temperature follows the load of another in its host, as in a stack of cards.

This takes loads that differ over time. The result is shown as `heated_by`, and is no finding where
other hosts show the same heat in that slot.
"""

from collections.abc import Mapping, Sequence

import msgspec
import numpy as np

from thermoledger.diagnosis.peers.operating import Operating
from thermoledger.diagnosis.peers.places import Place
from thermoledger.model.series import Floats
from thermoledger.model.words import device_label

MAX_HOST_GPUS = 16
MIN_HEAT_K = 3.0
_MIN_BLOCKS = 8
_MIN_SWING_W = 15.0  # of the neighbour's power, once what goes with the GPU's own is taken out
_MIN_EXPLAINED = 0.6  # of the variance that its own power leaves
# An idle card beside a loaded one, with no change of load to prove the link.
_IDLE_SHARE, _MOST_HEAT_K = 0.4, 20.0


class Neighbour(msgspec.Struct, frozen=True):
    id: str
    label: str
    heats_k: float  # at the neighbour's high load
    measured: bool  # else inferred from their slots and loads alone


def heating_neighbour(
    row: int,
    host_rows: Sequence[int],
    places: Sequence[Place],
    operating: Mapping[int, Operating],
    offset_k: float | None,
) -> Neighbour | None:
    own, others = operating[row], [other for other in host_rows if other != row]
    fits = [(*fit, other) for other in others if (fit := _fit(own, operating[other]))]
    if fits:
        _, heats_k, other = max(fits)
        device = places[other].device
        return Neighbour(device.id, device_label(device), round(heats_k, 1), measured=True)
    index = places[row].device.index
    if index is None or offset_k is None or offset_k > _MOST_HEAT_K:
        return None
    for other in others:
        device, beside = places[other].device, operating[other]
        is_busier = own.power_w[-1] <= _IDLE_SHARE * beside.power_w[0]
        is_adjacent = device.index in (index - 1, index + 1)
        if is_adjacent and is_busier and own.die_c.max() < beside.die_c.min():
            return Neighbour(device.id, device_label(device), offset_k, measured=False)
    return None


def _fit(own: Operating, other: Operating) -> tuple[float, float] | None:
    """The share of its unexplained variance that the other's power explains, and the heat."""
    block_minutes = max(own.block_s, other.block_s) // 60
    (own_blocks, own_w, own_c), (other_blocks, other_w, _) = (
        _reblocked(each.blocks, block_minutes) for each in (own, other)
    )
    _, here, there = np.intersect1d(own_blocks, other_blocks, True, return_indices=True)
    if len(here) < _MIN_BLOCKS:
        return None
    own_w, own_c, other_w = own_w[here], own_c[here], other_w[there]
    # An idle GPU's power only follows its temperature, so it explains nothing.
    loads = [own_w] if np.ptp(own_w) >= 2 * _MIN_SWING_W else []
    basis = np.column_stack((np.ones(len(here)), *loads))
    both = np.column_stack((own_c, other_w))
    left_k, left_w = (both - basis @ np.linalg.lstsq(basis, both)[0]).T
    if left_w.std() < _MIN_SWING_W or not left_k.any():
        return None
    k_per_w = float(left_w @ left_k / (left_w @ left_w))
    explained = k_per_w * float(left_w @ left_k / (left_k @ left_k))
    heats_k = k_per_w * float(np.ptp(other_w))
    return (explained, heats_k) if explained >= _MIN_EXPLAINED and heats_k >= MIN_HEAT_K else None


def _reblocked(blocks: Floats, block_minutes: int) -> tuple[Floats, Floats, Floats]:
    numbers, which, counts = np.unique(
        blocks[0] // block_minutes, return_inverse=True, return_counts=True
    )
    return numbers, np.bincount(which, blocks[1]) / counts, np.bincount(which, blocks[2]) / counts
