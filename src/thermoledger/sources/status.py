"""How a source is doing, what is logged about it, and when to ask a failing one again.

Times here are on a monotonic clock, which the caller reads.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from thermoledger.sources.base import Fault, SourceError

State = Literal["starting", "ok"] | Fault

MAX_RETRY_INTERVALS = 8
MAX_RETRY_S = 60.0

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class SourceStatus:
    name: str
    state: State
    reason: str | None = None
    fix: str | None = None
    age_s: float | None = None  # since the last good read
    problems: tuple[SourceError, ...] = ()

    def as_json(self) -> dict[str, object]:
        return {
            "name": self.name,
            "state": self.state,
            "reason": self.reason,
            "fix": self.fix,
            "age_s": self.age_s,
            "problems": [
                {"state": problem.fault, "reason": problem.reason, "fix": problem.fix}
                for problem in self.problems
            ],
        }


class StatusTracker:
    """Logs each change of state once. Any thread may ask for the status."""

    def __init__(self, name: str, *, quiet: bool = False) -> None:
        self._name = name
        self._quiet = quiet
        self._failures = 0
        self._logged: tuple[str, ...] = ("ok",)
        # Replaced whole, so that a reader never sees half an update.
        self._latest: tuple[float | None, SourceError | None, tuple[SourceError, ...]]
        self._latest = (None, None, ())

    def succeeded(self, monotonic_s: float, problems: Sequence[SourceError] = ()) -> None:
        self._latest = (monotonic_s, None, tuple(problems))
        self._failures = 0
        if problems:
            faults = ("ok", *(problem.fault for problem in problems))
            self._log_change(
                faults, logging.WARNING, "partly read: " + "; ".join(map(str, problems))
            )
        else:
            self._log_change(("ok",), logging.INFO, "ok")

    def failed(self, error: SourceError) -> None:
        self._latest = (self._latest[0], error, ())
        self._failures += 1
        state = self.status(0.0).state
        self._log_change((state,), logging.WARNING, f"{state}: {error}")

    def retry_s(self, interval_s: float) -> float:
        """How long to wait after a failure: one interval, doubled with each further failure."""
        intervals = min(1 << min(max(self._failures - 1, 0), 16), MAX_RETRY_INTERVALS)
        return max(interval_s, min(intervals * interval_s, MAX_RETRY_S))

    def _log_change(self, faults: tuple[str, ...], level: int, words: str) -> None:
        # Compared by fault, since a message that holds an age would differ at every poll.
        if faults != self._logged and not self._quiet:
            log.log(level, "source %s is %s", self._name, words)
        self._logged = faults

    @property
    def is_working(self) -> bool:
        return self._latest[0] is not None and not self._failures

    def status(self, monotonic_s: float) -> SourceStatus:
        succeeded_s, error, problems = self._latest
        age_s = None if succeeded_s is None else max(0.0, monotonic_s - succeeded_s)
        if error is None:
            state: State = "starting" if age_s is None else "ok"
            return SourceStatus(self._name, state, age_s=age_s, problems=problems)
        # What answered before and is now gone was lost, which is worse than never being there.
        state = "lost" if error.fault == "absent" and age_s is not None else error.fault
        return SourceStatus(self._name, state, error.reason, error.fix, age_s)
