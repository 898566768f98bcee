"""Whether a backend should get new requests. It is judged by its progress, not by its speed.

No verdict here interrupts a request that is running.
"""

from dataclasses import dataclass, field
from typing import Literal

from thermoledger.control.placement.ejection import Record

Probe = Literal["ok", "refused", "error", "timeout"]

TIMEOUTS_WHILE_IDLE = 2


@dataclass(slots=True)
class Health:
    record: Record = field(default_factory=Record)
    progressed: bool = False  # It has sent part of a reply since the last `watch`.
    silent_s: float = 0.0  # How long it has had work and sent nothing.
    _stalled: bool = False
    _failure: str | None = None
    _timeouts: int = 0

    @property
    def problem(self) -> str | None:
        if self.record.ejected:
            return "its requests fail, and its peers' do not"
        return self._failure or ("it has work but sends nothing" if self._stalled else None)

    def probed(self, result: Probe, *, busy: bool) -> None:
        # A long prefill or a heat wait can hold up the health route too.
        self._timeouts = self._timeouts + 1 if result == "timeout" and not busy else 0
        if result == "ok":
            self._failure = None
        elif result == "refused":
            self.unreachable()
        elif result == "error":
            self._failure = "its health check fails"
        elif self._timeouts >= TIMEOUTS_WHILE_IDLE:
            self._failure = "it is idle but does not answer"

    def unreachable(self) -> None:
        self._failure = "it cannot be reached"

    def watch(self, elapsed_s: float, stall_s: float, *, busy: bool) -> None:
        """A deadlocked engine passes its health check. Once idle, it gets a request as a trial."""
        if self.progressed:
            self.progressed, self.silent_s = False, 0.0
        elif busy:
            self.silent_s += elapsed_s
        self._stalled = busy and self.silent_s > stall_s
