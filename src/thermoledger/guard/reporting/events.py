"""Sends each of the guard's events to its log, its counters and a ledger."""

import logging
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from thermoledger.control.guard.ladder import STILL_CRITICAL, Step
from thermoledger.model.events import Event
from thermoledger.model.text import printable
from thermoledger.net.reporter import Reporter

TROUBLES = (
    "warning",
    "critical",
    STILL_CRITICAL,
    "blind",
    "sensor_lost",
    "action_failed",
    "unclean_shutdown",
    "unguarded",
    "wrong_lever",
    "control_shared",
)

log = logging.getLogger(__name__)


class EventLog:
    def __init__(self, host: str, ledger_url: str | None = None) -> None:
        self.host = host
        self.device_ids: tuple[str, ...] = ()  # for events that concern the whole node
        self._reporter = Reporter(ledger_url) if ledger_url else None
        self.listeners: list[Callable[[Step], None]] = []  # None of them may wait.
        self._counts: Counter[str] = Counter()
        self._lock = threading.Lock()

    def emit(self, step: Step) -> None:
        with self._lock:
            self._counts[step.code] += 1
        level = logging.WARNING if step.code in TROUBLES else logging.INFO
        log.log(level, "[%s] %s", step.code, printable(step.reason))
        for listener in self.listeners:
            listener(step)
        if self._reporter:
            device_ids = step.device_ids or self.device_ids
            event = Event(time.time(), "guard", step.code, step.reason, self.host, device_ids)
            self._reporter.send(replace(event, subject=step.subject, numbers=step.numbers))

    def emit_for(self, cause: Step, code: str, reason: str) -> None:
        """Emits a consequence of a step, with that step's devices and numbers."""
        self.emit(replace(cause, code=code, reason=reason))

    def counts(self) -> dict[str, int]:
        with self._lock:
            return dict(self._counts)

    def close(self) -> None:
        if self._reporter:
            self._reporter.close()


def owed_words(what: str, cause: object) -> str:
    return f"Cannot {what}: {cause}. It stays owed, and is tried again."
