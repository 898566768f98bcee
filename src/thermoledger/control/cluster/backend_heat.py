"""From the ranking of GPUs to the heat of a backend that runs on some of them."""

from collections.abc import Sequence, Set

import numpy as np

from thermoledger.control.placement.heat import filled
from thermoledger.control.placement.ranking import CAREFREE_C, Assessment
from thermoledger.model.backend_heat import BackendHeat
from thermoledger.model.words import slot_name

# A gateway's weights do not fade as its pool fills, so they spare a GPU that is merely warmer
# than its peers: heat counts from CAREFREE_C, and in full this much above it.
FADE_K = 5.0


class BackendHeats:
    """Of one assessment. `critical` are the ids of the GPUs whose guard is critical."""

    def __init__(self, assessment: Assessment, critical: Set[str]) -> None:
        self.assessment = assessment
        self._critical = critical
        heat, forecast = assessment.heat, assessment.forecast
        counted = filled(np.clip((forecast.sustained_c - CAREFREE_C) / FADE_K, 0, 1), 1.0)
        weights = 1 - np.maximum(counted, assessment.is_near_limit) * (1 - assessment.usual_weight)
        # A gauge has no way to say "unknown", so a GPU with no reading adds nothing to the cost.
        known_weights = np.where(np.isnan(forecast.sustained_c) & ~heat.stuck_slow, 1.0, weights)
        shares = heat.share.copy()
        shares[[heat.names.rows[each] for each in critical if each in heat.names.rows]] = 0.0
        # A row for each GPU, which sorts lowest for the worst.
        self._table = np.column_stack([shares, ~(forecast.headroom_k <= 0), known_weights, weights])

    def of(self, ids: Sequence[str]) -> BackendHeat:
        """`ids` are ranked GPUs, at least one."""
        rows = [self.assessment.heat.names.rows[each] for each in ids]
        table = self._table[rows].tolist()
        share, has_headroom, known_weight, weight = map(min, zip(*table, strict=True))
        (worst,) = self.assessment.entries(np.array([rows[table.index(min(table))]]))
        label = slot_name(worst.host, worst.index) if worst.host and worst.index is not None else ""
        guard = "its guard is critical; " if worst.id in self._critical else ""
        return BackendHeat(
            cost=round(1 - share * has_headroom * known_weight, 2),
            reason=f"{label or worst.id}: {guard}{worst.reason}",
            weight=weight,
            share=share,
            at_limit=not has_headroom,
            device_ids=tuple(ids),
        )
