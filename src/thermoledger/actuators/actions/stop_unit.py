"""Stops a systemd unit on a rung, and starts it again at recovery."""

from typing import Annotated

import msgspec

from thermoledger.actuators.actions.base import Action, Attempt
from thermoledger.actuators.engines.unit import Unit
from thermoledger.control.guard.engines import EngineState
from thermoledger.control.guard.settings import Trouble


class StopUnit(Action, frozen=True, kw_only=True, tag="stop_unit"):
    unit: Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9:_.@\\-]+\Z")]
    on: Trouble = "critical"
    user: bool = False

    @property
    def has_undo(self) -> bool:
        return True

    def describe(self, *, undo: bool = False) -> str:
        return f"{'start' if undo else 'stop'} {self.unit}"

    def check(self) -> None:
        self._unit().check_loaded()

    def observe(self) -> bool:
        return self._unit().observe().state not in (EngineState.RUNNING, EngineState.STARTING)

    def apply(self, attempt: Attempt) -> None:
        self._unit().stop()

    def undo(self, attempt: Attempt) -> None:
        self._unit().start()

    def _unit(self) -> Unit:
        return Unit(self.unit, self.user, self.timeout_s)
