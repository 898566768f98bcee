"""What the gate raises."""

from thermoledger.model.errors import ThermoledgerError


class HeatConfigError(ThermoledgerError, ValueError):
    """The gate refuses to start. Every rank raises it."""


class HeatCancelled(ThermoledgerError):
    """The request was cancelled on some rank. Every rank raises it at the same chunk."""


class HeatTimeout(ThermoledgerError, TimeoutError):
    """It was still hot after `max_wait_s`. Every rank raises it at the same chunk."""


class PartlyRead(Exception):
    """A reader lost some of its sensors. `known_c` is the hottest of the rest."""

    def __init__(self, message: str, known_c: float | None) -> None:
        super().__init__(message)
        self.known_c = known_c
