"""Finds the impossible values in a run of power readings."""

import numpy as np
from numpy.typing import NDArray

from thermoledger.model.series import Floats

IMPOSSIBLE_POWER = "impossible power values, far above what the GPU can draw, are left out"
_KILOWATT = 1000.0
_LOWEST_POWER_LIMIT_W = 10.0


def power_spikes(power_w: Floats, limit_w: float | None) -> NDArray[np.bool_]:
    """Readings that this GPU cannot have drawn, though some other GPU might."""
    highest_w = 2 * limit_w if limit_w and limit_w >= _LOWEST_POWER_LIMIT_W else _KILOWATT
    spikes = power_w > highest_w
    if spikes.any():
        # A GPU that can draw a kilowatt idles above a hundred watts.
        spikes &= power_w > (2 if limit_w else 12) * float(np.median(power_w))
    return spikes
