"""What the gate did: a line for each band wait, a summary for pacing, and events for a ledger."""

import functools
import logging
import os
import time
import weakref
from typing import TYPE_CHECKING

from thermoledger.gate import rule
from thermoledger.gate.settings import Settings, ledger_url

if TYPE_CHECKING:
    from thermoledger.net.reporter import Reporter

SUMMARY_EVERY_S = 300.0
PACING_OVER_AFTER_S = 60.0
REMINDER_EVERY_S = 600.0
ENDINGS = {
    rule.COOLED: "went on at {last_c:.1f} °C",
    rule.BLIND: "went on because no sensor answers",
    rule.TIMED_OUT: "reached max_wait_s at {last_c:.1f} °C",
    rule.CANCELLED: "was cancelled",
}

log = logging.getLogger("thermoledger.gate")


class Pacing:
    """The short waits since the last summary."""

    def __init__(self, now_s: float) -> None:
        self.began_s = self.latest_s = now_s
        self.count = 0
        self.waited_s = self.longest_s = 0.0
        self.peak_c: float | None = None
        self.hottest_here = False


class WaitLog:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._pacing: Pacing | None = None
        self._reporter = _reporter(url) if (url := ledger_url()) else None

    def record(self, wait: rule.Wait, waited_s: float, now_s: float, hottest_here: bool) -> None:
        if wait.banded:
            self._record_band_wait(wait, waited_s, hottest_here)
        elif wait.pauses:
            self._record_short_wait(wait, waited_s, now_s, hottest_here)
        elif self._pacing and now_s - self._pacing.latest_s >= PACING_OVER_AFTER_S:
            self.summarise()
            self._pacing = None

    def remind(self, wait: rule.Wait, before_s: float, waited_s: float) -> None:
        """Logs a long wait while it lasts, since one whose LOW is out of reach never ends."""
        if waited_s // REMINDER_EVERY_S > before_s // REMINDER_EVERY_S and wait.last_c is not None:
            log.warning(
                "heat gate still_waiting: %.1f °C after %.0f s; can this machine cool to %g °C?",
                wait.last_c,
                waited_s,
                self._settings.low_c,
            )

    def summarise(self) -> None:
        pacing = self._pacing
        if not (pacing and pacing.count):
            return
        self._pacing = Pacing(pacing.latest_s)
        span_s = pacing.latest_s - pacing.began_s
        numbers = self._numbers(pacing.waited_s, pacing.peak_c)
        numbers.update(waits=pacing.count, longest_s=pacing.longest_s, span_s=span_s)
        reason = (
            f"{pacing.count} short waits in {span_s:.1f} s, "
            f"the longest {pacing.longest_s:.2f} s, {self._peak(pacing.peak_c)}"
        )
        self._write(rule.PACED, reason, numbers, span_s, pacing.hottest_here)

    def _record_band_wait(self, wait: rule.Wait, waited_s: float, hottest_here: bool) -> None:
        code = wait.outcome or rule.CANCELLED
        ending = ENDINGS[code].format(last_c=wait.last_c)
        place = "" if hottest_here else " on another rank"
        reason = f"work waited, {self._peak(wait.peak_c)}{place}, and {ending}"
        self._write(code, reason, self._numbers(waited_s, wait.peak_c), waited_s, hottest_here)

    def _record_short_wait(
        self, wait: rule.Wait, waited_s: float, now_s: float, hottest_here: bool
    ) -> None:
        if self._pacing is None:
            high_c = self._settings.high_c
            log.warning("heat gate pacing: short waits now hold it under %g °C", high_c)
        if self._pacing is None or not self._pacing.count:
            self._pacing = Pacing(now_s - waited_s)
        pacing = self._pacing
        pacing.latest_s = now_s
        pacing.count += 1
        pacing.waited_s += waited_s
        pacing.longest_s = max(pacing.longest_s, waited_s)
        if wait.peak_c is not None and (pacing.peak_c is None or wait.peak_c > pacing.peak_c):
            pacing.peak_c, pacing.hottest_here = wait.peak_c, hottest_here
        if now_s - pacing.began_s >= SUMMARY_EVERY_S:
            self.summarise()

    def _peak(self, peak_c: float | None) -> str:
        peak = "no reading" if peak_c is None else f"peak {peak_c:.1f} °C"
        return f"{peak} (bands {self._settings.high_c:g}/{self._settings.low_c:g} °C)"

    def _numbers(self, waited_s: float, peak_c: float | None) -> dict[str, float]:
        bands = {"high_c": self._settings.high_c, "low_c": self._settings.low_c}
        return {"heat_wait_s": waited_s, **bands, **({} if peak_c is None else {"peak_c": peak_c})}

    def _write(
        self, code: str, reason: str, numbers: dict[str, float], span_s: float, hottest_here: bool
    ) -> None:
        waited_s = numbers["heat_wait_s"]
        log.warning("heat gate %s: %s; heat_wait_s=%.2f", code, reason, waited_s)
        # Every rank waited, but the ledger should count it once, against the host that was hot.
        if self._reporter and hottest_here:
            from thermoledger.model.events import Event

            began_s, host = time.time() - span_s, os.uname().nodename
            self._reporter.send(
                Event(
                    began_s, "heat_wait", code, reason, host, duration_s=waited_s, numbers=numbers
                )
            )


@functools.cache
def _reporter(url: str) -> "Reporter":
    """Returns the process's one reporter, so that dropping a gate never waits for the ledger."""
    from thermoledger.net.reporter import Reporter

    reporter = Reporter(url)
    # Runs at exit, after the finalizers of later objects: the gates' last summaries.
    weakref.finalize(reporter, reporter.close)
    return reporter
