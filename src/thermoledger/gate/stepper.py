"""One step of a wait: read, exchange, decide, log. It never sleeps, so all three forms share it."""

import contextlib
import threading
import weakref
from collections.abc import Callable

from thermoledger.gate import rule
from thermoledger.gate.errors import HeatCancelled, HeatTimeout
from thermoledger.gate.ranks import Gather, Observation
from thermoledger.gate.sensors import Sensors
from thermoledger.gate.settings import Settings
from thermoledger.gate.wait_log import WaitLog

SAME_READING_K = 0.001
ROUNDING_S = 1e-9


class LocalWait(rule.Wait):
    """A wait, with what only this rank knows about it."""

    began_s: float | None = None
    waited_s = 0.0
    next_reading_s = 0.0  # on the scale of waited_s
    unslept_s = 0.0
    hottest_here = False

    def left_s(self) -> float:
        """The rest of the pause. Sleeps count too, since an injected one may not move the clock."""
        return min(self.next_reading_s - self.waited_s, self.unslept_s)


class Stepper:
    def __init__(
        self,
        settings: Settings,
        read: Callable[[], float] | str | None,
        gather: Gather | None,
        clock: Callable[[], float],
    ) -> None:
        self.heat_wait_s = 0.0
        self.waits = self.open_waits = 0
        self.hottest_c: float | None = None
        self._settings = settings
        self._gather = gather
        self._clock = clock
        self._rule = rule.Rule(settings)
        self._sensors = Sensors(read)
        self._log = WaitLog(settings)
        self._sensors.report(clock())
        weakref.finalize(self, self._log.summarise)
        self._released_s: float | None = None
        self._lock = threading.RLock()

    @property
    def failed_sensors(self) -> int:
        return self._sensors.failed

    def begin(self) -> LocalWait:
        return LocalWait()

    def step(self, wait: LocalWait, cancelled: bool) -> float:
        """Returns the seconds to the next reading. With `wait.outcome` set, the chunk may run."""
        with self._lock:
            if wait.outcome:
                return 0.0
            before_s = wait.waited_s
            own = self._observe(wait, cancelled)
            seen = own.shared(self._gather) if self._gather else own
            if seen.cancelled:
                self._rule.end(wait, rule.CANCELLED)
            elif not seen.early:
                self._decide(wait, own, seen)
            if wait.outcome:
                self._finish(wait)
                self._raise_if_refused(wait, cancelled)
                return 0.0
            self._log.remind(wait, before_s, wait.waited_s)
            return max(wait.left_s(), 0.0)

    def cancel(self, wait: LocalWait) -> None:
        """End a wait on every rank."""
        with contextlib.suppress(HeatCancelled):
            self.step(wait, True)

    def abandon(self, wait: LocalWait) -> None:
        """Counts and logs a wait that an exception ended."""
        with self._lock:
            if not wait.outcome:
                self._count(wait, self._clock())
                self._rule.end(wait, rule.CANCELLED)
                self._finish(wait)

    def summarise(self) -> None:
        with self._lock:
            self._log.summarise()

    def _observe(self, wait: LocalWait, cancelled: bool) -> Observation:
        now_s = self._clock()
        self._count(wait, now_s)
        early = wait.pauses > 0 and wait.left_s() > ROUNDING_S
        hottest_c = None if early or cancelled else self._sensors.read_c(now_s)
        chunk_s = 0.0 if self._released_s is None else now_s - self._released_s
        return Observation(hottest_c, early, cancelled, wait.waited_s, chunk_s)

    def _count(self, wait: LocalWait, now_s: float) -> None:
        if wait.began_s is not None:
            waited_s = now_s - wait.began_s
            self.heat_wait_s += waited_s - wait.waited_s
            wait.waited_s = waited_s

    def _decide(self, wait: LocalWait, own: Observation, seen: Observation) -> None:
        self.hottest_c = seen.hottest_c
        wait.unslept_s = self._rule.pause_s(wait, seen)
        if wait.outcome == rule.COOL:
            return
        wait.next_reading_s = wait.waited_s + wait.unslept_s
        if seen.hottest_c is not None and seen.hottest_c == wait.peak_c:
            least_c = seen.hottest_c - SAME_READING_K
            wait.hottest_here = own.hottest_c is not None and own.hottest_c > least_c
        if wait.began_s is None and not wait.outcome:
            # Timed from after the exchange: waiting for a slower rank is not waiting for heat.
            wait.began_s = self._clock()
            self.waits += 1
            self.open_waits += 1

    def _finish(self, wait: LocalWait) -> None:
        self.open_waits -= wait.began_s is not None
        self._released_s = self._clock()
        self._log.record(wait, wait.waited_s, self._released_s, wait.hottest_here)

    def _raise_if_refused(self, wait: LocalWait, cancelled_here: bool) -> None:
        if wait.outcome == rule.CANCELLED:
            place = "" if cancelled_here else " on another rank"
            raise HeatCancelled(f"cancelled{place} after waiting {wait.waited_s:.1f} s for heat")
        if wait.outcome == rule.TIMED_OUT and self._settings.on_timeout == "raise":
            raise HeatTimeout(
                f"still {wait.last_c:.1f} °C after {wait.waited_s:.1f} s; "
                f"work goes on at {self._settings.low_c:g} °C"
            )
