"""From the ranking of GPUs to the heat of a backend that runs on some of them."""

from collections.abc import Sequence, Set

import numpy as np

from thermoledger.control.cluster.balancer_weights import BackendHeat
from thermoledger.control.placement.heat import filled
from thermoledger.control.placement.ranking import CAREFREE_C, Assessment
from thermoledger.model.words import slot_name

# A gateway's weights do not fade as its pool fills, so they spare a GPU that is merely warmer
# than its peers: heat counts from CAREFREE_C, and in full this much above it.
FADE_K = 5.0
_UNREAD = ("unknown", "stale")


def backend_heat(assessment: Assessment, ids: Sequence[str], critical: Set[str]) -> BackendHeat:
    """`ids` are ranked GPUs, at least one. `critical` are those whose guard is critical."""
    rows = np.array([assessment.heat.names.rows[each] for each in ids], np.intp)
    gpus, forecast = assessment.entries(rows), assessment.forecast
    counted = filled(np.clip((forecast.sustained_c[rows] - CAREFREE_C) / FADE_K, 0, 1), 1.0)
    counted[assessment.is_near_limit[rows]] = 1.0
    weights = 1 - counted * (1 - assessment.usual_weight[rows])
    shares = np.where([each in critical for each in ids], 0.0, assessment.heat.share[rows])
    at_limit = forecast.headroom_k[rows] <= 0
    # A gauge has no way to say "unknown", so a GPU with no reading adds nothing to the cost.
    known_weights = np.where([gpu.code in _UNREAD for gpu in gpus], 1.0, weights)
    cost = 1.0 if at_limit.any() else 1 - shares.min() * known_weights.min()
    worst = gpus[np.lexsort((weights, known_weights, ~at_limit, shares))[0]]
    label = slot_name(worst.host, worst.index) if worst.host and worst.index is not None else ""
    guard = "its guard is critical; " if worst.id in critical else ""
    return BackendHeat(
        cost=round(float(cost), 2),
        reason=f"{label or worst.id}: {guard}{worst.reason}",
        weight=float(weights.min()),
        share=float(shares.min()),
        at_limit=bool(at_limit.any()),
        device_ids=tuple(ids),
    )
