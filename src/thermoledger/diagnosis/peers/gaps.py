"""Compares how far each GPU's hotspot or memory runs above its own die with its peers' gaps."""

from collections.abc import Mapping, Sequence

import numpy as np

from thermoledger.diagnosis.daily.observation import Gap
from thermoledger.diagnosis.peers.offsets import offsets
from thermoledger.diagnosis.peers.places import Place, grouped
from thermoledger.diagnosis.thermal.grid import middle

_LIKE_POWER = 0.7  # peers at less than this share of a GPU's power say nothing about it
_PAIR_FACTOR = 1.3  # one peer is weaker evidence than several


def excess_gaps(
    places: Sequence[Place], gaps: Mapping[int, Gap], threshold_k: float
) -> dict[int, tuple[float, float]]:
    """By row: kelvins beyond the peers' median gap, and what share of the threshold that is.

    A gap grows with power, so that of a GPU at more than the usual power is scaled down to it.
    """
    found: dict[int, tuple[float, float]] = {}
    powered = (row for row, gap in gaps.items() if gap.power_w)
    for group in grouped(powered, lambda row: places[row].device.name or "").values():
        power_w, gap_k = np.array([(gaps[row].power_w, gaps[row].gap_k) for row in group]).T
        if len(group) < 2:
            continue
        # Measured from the busier ones, so that idle GPUs are no reference for a loaded one.
        busy_w = np.sort(power_w)[min(len(group) - 2, 3 * len(group) // 4)]
        loaded = power_w >= _LIKE_POWER * busy_w
        usual_w = middle(power_w[loaded])
        scaled_k = (gap_k * np.minimum(1, usual_w / power_w))[loaded]
        rows = np.array(group)[loaded].tolist()
        least_k = threshold_k * (_PAIR_FACTOR if len(rows) == 2 else 1)
        found |= dict(zip(rows, offsets(scaled_k, least_k), strict=True))
    return found
