"""The gate as a scheduler uses it: asked at each step, never blocking and never raising."""

import logging

from thermoledger.gate.errors import HeatCancelled
from thermoledger.gate.heat_gate import HeatGate

NEAR_HIGH_K = 4.0

log = logging.getLogger("thermoledger.gate")


class Polling:
    def __init__(self, gate: HeatGate) -> None:
        self.holding = False
        self._gate = gate
        self._failed = False

    def ask(self, *, wanted: bool) -> bool:
        """Whether to hold. `wanted` says that there is a prompt; without one, a wait ends."""
        try:
            self.holding = self._gate.should_hold(cancelled=lambda: not wanted)
        except HeatCancelled:
            self.holding = False
        except Exception:
            if not self._failed:
                log.exception("heat gate failed: prefill goes on without it")
            self.holding, self._failed = False, True
        return self.holding

    @property
    def is_near_high(self) -> bool:
        return self._gate._is_near_high(NEAR_HIGH_K)
