"""The gate as a scheduler uses it: asked at each step, never blocking and never raising."""

import logging
import time

from thermoledger.gate.errors import HeatCancelled, HeatConfigError
from thermoledger.gate.heat_gate import HeatGate

NEAR_HIGH_K = 4.0
# An engine takes in aborts between steps, so this is also how long one may wait.
LONGEST_SLEEP_S = 0.05
GATE_OFF = "heat gate off: THERMOLEDGER_HEAT_HIGH and _LOW are not set"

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

    def sleep(self) -> None:
        """In a held step that runs nothing: until the answer can change, but never for long."""
        time.sleep(min(self._gate._pause_left_s(), LONGEST_SLEEP_S))

    @property
    def is_near_high(self) -> bool:
        return self._gate._is_near_high(NEAR_HIGH_K)


def interface_refusal(engine: str, difference: str, remedy: str) -> HeatConfigError:
    return HeatConfigError(
        f"the heat gate cannot hold prefill in {engine}, whose private scheduler interface "
        f"differs: {difference}. {remedy}"
    )


def warn_untested(engine: str, tested: str) -> None:
    log.warning(
        "heat gate untested: %s has the interface of %s, but check that it holds", engine, tested
    )
