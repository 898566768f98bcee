"""An engine that is a systemd unit."""

import logging
import os
from dataclasses import dataclass

from thermoledger.actuators.engines.base import COMMAND_TIMEOUT_S, OBSERVE_TIMEOUT_S, UnusableEngine
from thermoledger.actuators.system.processes import require_program
from thermoledger.actuators.system.systemctl import systemctl
from thermoledger.control.guard.engines import EngineState, Observation
from thermoledger.model.errors import ThermoledgerError

_STATES = {
    "active": EngineState.RUNNING,
    "reloading": EngineState.RUNNING,
    "refreshing": EngineState.RUNNING,
    "activating": EngineState.STARTING,
    "deactivating": EngineState.STOPPING,
}

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Unit:
    name: str
    user: bool = False
    timeout_s: float = COMMAND_TIMEOUT_S

    @property
    def title(self) -> str:
        return f"the unit {self.name}"

    def check(self) -> None:
        self.check_loaded()
        if self._property("Transient") == "yes":
            raise UnusableEngine(f"{self.title} is transient, so stopping it would remove it")

    def check_loaded(self) -> None:
        try:
            require_program("systemctl")
        except ThermoledgerError:
            raise UnusableEngine("there is no `systemctl` on the PATH") from None
        if (state := self._property("LoadState")) != "loaded":
            raise UnusableEngine(f"systemd says that {self.name} is {state or 'unknown'}")
        if not self.user and os.geteuid():
            log.warning("Stopping %s will fail unless polkit lets this user do it", self.name)

    def observe(self) -> Observation:
        state = _STATES.get(self._property("ActiveState"), EngineState.STOPPED)
        if state is EngineState.STOPPED and self._property("LoadState") == "not-found":
            state = EngineState.MISSING
        return Observation(state)

    def stop(self) -> None:
        self._run("stop", timeout_s=self.timeout_s)

    def start(self) -> None:
        # An engine may take many minutes to load its model.
        self._run("start", "--no-block", timeout_s=self.timeout_s)

    def _property(self, name: str) -> str:
        timeout_s = min(self.timeout_s, OBSERVE_TIMEOUT_S)
        return self._run("show", "--value", f"--property={name}", timeout_s=timeout_s)

    def _run(self, *words: str, timeout_s: float) -> str:
        return systemctl(*words, "--", self.name, timeout_s=timeout_s, user=self.user)
