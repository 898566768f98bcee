"""Decides when to wait. It is pure and sees only exchanged values, so all ranks agree."""

from __future__ import annotations

from thermoledger.gate.pacer import Pacer
from thermoledger.gate.ranks import Observation
from thermoledger.gate.settings import Settings

# While pacing, a reading this little above HIGH may be noise, or from a sensor that is slow to
# update. It is taken again after short pauses, and starts a band wait once it has lasted a poll.
RECHECK_K = 1.0
RECHECKS_PER_POLL = 16
TIME_TOLERANCE = 1 - 1e-6  # A gather may round to single precision.

# How a wait ends. These are also the codes of its log line and event.
COOL = "cool"
PACED = "paced"
COOLED = "cooled"
BLIND = "blind"
TIMED_OUT = "timed_out"
CANCELLED = "cancelled"


class Wait:
    """One chunk boundary, from the first reading until the chunk may run."""

    outcome: str | None = None
    pauses = 0
    banded = False
    peak_c: float | None = None
    last_c: float | None = None


class Rule:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pacer = Pacer(settings.high_c) if settings.mode == "pace" else None
        # While any request waits for LOW, new requests wait for it too.
        self._banded_waits = 0

    def pause_s(self, wait: Wait, seen: Observation) -> float:
        """The time until the next reading, or 0 with `wait.outcome` set."""
        wait.last_c = seen.hottest_c
        if seen.hottest_c is not None and (wait.peak_c is None or seen.hottest_c > wait.peak_c):
            wait.peak_c = seen.hottest_c
        left_s = self._settings.max_wait_s - seen.waited_s
        pause_s = min(self._pace_s(wait, seen), left_s)
        if pause_s <= 0 or self._is_past_pacing(seen):
            if not self._is_hot(seen):
                return self.end(wait, _outcome_when_cool(wait))
            self._banded_waits += not wait.banded
            wait.banded = True
            if seen.waited_s >= self._settings.max_wait_s * TIME_TOLERANCE:
                return self.end(wait, TIMED_OUT)
            pause_s = min(max(pause_s, self._settings.poll_s), left_s)
        wait.pauses += 1
        return pause_s

    def end(self, wait: Wait, outcome: str) -> float:
        self._banded_waits -= wait.banded
        wait.outcome = outcome
        return 0.0

    def _pace_s(self, wait: Wait, seen: Observation) -> float:
        if self._pacer is None or wait.banded:
            return 0.0
        pause_s = 0.0 if wait.pauses else self._pacer.pause_s(seen.hottest_c, seen.chunk_s)
        if self._is_hot(seen) and wait.pauses < RECHECKS_PER_POLL:
            return max(pause_s, self._settings.poll_s / RECHECKS_PER_POLL)
        return pause_s

    def _is_hot(self, seen: Observation) -> bool:
        limit_c = self._settings.low_c if self._banded_waits else self._settings.high_c
        return seen.hottest_c is not None and seen.hottest_c > limit_c

    def _is_past_pacing(self, seen: Observation) -> bool:
        if self._banded_waits:
            return self._is_hot(seen)
        return seen.hottest_c is not None and seen.hottest_c > self._settings.high_c + RECHECK_K


def _outcome_when_cool(wait: Wait) -> str:
    if wait.banded:
        return BLIND if wait.last_c is None else COOLED
    return PACED if wait.pauses else COOL
