"""Stops a systemd unit on a rung, and starts it again at recovery."""

import logging
import os
from typing import Annotated

import msgspec

from thermoledger.actuators.actions.base import Action, Attempt
from thermoledger.actuators.system.systemctl import systemctl
from thermoledger.control.guard.settings import Trouble
from thermoledger.model.errors import ThermoledgerError

RUNNING_STATES = ("active", "activating", "reloading", "refreshing")

log = logging.getLogger(__name__)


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
        if (state := self._systemctl("show", "--value", "--property=LoadState")) != "loaded":
            raise ThermoledgerError(f"systemd says that {self.unit} is {state or 'unknown'}")
        if not self.user and os.geteuid():
            log.warning("Stopping %s will fail unless polkit lets this user do it", self.unit)

    def observe(self) -> bool:
        return self._systemctl("show", "--value", "--property=ActiveState") not in RUNNING_STATES

    def apply(self, attempt: Attempt) -> None:
        self._systemctl("stop")

    def undo(self, attempt: Attempt) -> None:
        self._systemctl("start", "--no-block")  # An engine may take minutes to load its model.

    def _systemctl(self, *words: str) -> str:
        return systemctl(*words, "--", self.unit, timeout_s=self.timeout_s, user=self.user)
