"""The interface of an engine that the guard keeps stopped while its box is hot."""

from typing import Protocol

from thermoledger.control.guard.engines import Observation
from thermoledger.model.errors import ThermoledgerError

OBSERVE_TIMEOUT_S = 20.0
COMMAND_TIMEOUT_S = 60.0


class UnusableEngine(ThermoledgerError):
    """A mistake in the set-up, as opposed to a fault that may pass."""


class Engine(Protocol):
    """Every call may block, and raises ThermoledgerError."""

    @property
    def title(self) -> str:
        """Such as "the container vllm"."""

    def check(self) -> None:
        """Raises UnusableEngine unless it could be stopped and started again."""

    def observe(self) -> Observation: ...

    def stop(self) -> None: ...

    def start(self) -> None: ...
