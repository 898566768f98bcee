"""The interface of a live source, and the error that says why a read failed."""

from typing import Literal, Protocol

from thermoledger.model.devices import Device
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.readings import Reading

Fault = Literal["absent", "forbidden", "lost", "hung", "failed"]

RESET_ADVICE = "Look for Xid errors in the kernel log, then reset the GPU or reboot"


class SourceError(ThermoledgerError):
    def __init__(self, fault: Fault, reason: str, fix: str | None = None) -> None:
        super().__init__(f"{reason}. {fix}" if fix else reason)
        self.fault: Fault = fault
        self.reason = reason
        self.fix = fix
        self.fallen_off_bus: Device | None = None  # the GPU, where its driver says so


class Source(Protocol):
    name: str  # its spec, without credentials
    local: bool  # cheap enough to poll at 10 Hz
    # What the latest read could not get although the rest worked, such as one lost GPU.
    problems: list[SourceError]

    def read(self, now_s: float) -> list[Reading]:
        """Raises SourceError if nothing can be read. May block, so callers isolate it."""

    def close(self) -> None: ...
