"""How far each of a group's values stands from the others."""

import numpy as np

from thermoledger.diagnosis.thermal.grid import middle
from thermoledger.model.series import Floats

CLEAR_OF_WARM_SHARE = 0.6  # of the threshold
SIGMAS = 4.0
_SMALL_GROUP = 16


def offsets(values: Floats, threshold_k: float) -> list[tuple[float, float]]:
    """Each of two or more values less the others' median, and what share of the threshold that is.

    The share is lower for a value that does not also stand clear of the warm ones.
    """
    count = len(values)
    order = values.argsort()
    ordered, rank = values[order], order.argsort()

    def of_others(place: int) -> Floats:
        return np.asarray(ordered[place + (rank <= place)])

    offsets_k = values - (of_others((count - 1) // 2) + of_others((count - 2) // 2)) / 2
    above_warm_k = values - of_others(3 * (count - 2) // 4 if count > 4 else count - 2)
    if count > _SMALL_GROUP:
        threshold_k = max(threshold_k, SIGMAS * spread(values))
    shares = np.minimum(offsets_k, above_warm_k / CLEAR_OF_WARM_SHARE) / threshold_k
    return list(zip(offsets_k.tolist(), shares.tolist(), strict=True))


def spread(values: Floats) -> float:
    """A standard deviation that outliers do not move."""
    return 1.4826 * middle(abs(values - middle(values)))
