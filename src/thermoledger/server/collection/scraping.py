"""Scraping any number of exporters on one event loop, each on its own schedule."""

import asyncio
import time
import zlib
from collections.abc import Callable

from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.readings import Reading
from thermoledger.net.fetch import Fetcher
from thermoledger.sources.base import Source, SourceError
from thermoledger.sources.exporters.source import ScrapeSource
from thermoledger.sources.status import SourceStatus, StatusTracker

# Targets start this far apart at most, so a few start at once and many fill the whole interval.
_STAGGER_S = 0.005
# Those that are due within one tick go together, which saves wake-ups and keeps the caches warm.
_TICK_S = 0.05
_FAULTS_TO_BACK_OFF_FROM = ("hung", "forbidden")


class Scraper:
    def __init__(self, interval_s: float, deliver: Callable[[Source, list[Reading]], None]) -> None:
        self._interval_s = interval_s
        self._deliver = deliver
        self._tasks: dict[str, asyncio.Task[None]] = {}
        self._trackers: dict[str, StatusTracker] = {}
        self._fetcher = Fetcher(idle_s=max(15.0, 3 * interval_s))

    def follow(self, targets: list[ScrapeSource]) -> None:
        """Scrape these from now on, and no others. Call it on the event loop."""
        wanted = {target.name: target for target in targets}
        for name in self._tasks.keys() - wanted.keys():
            self._tasks.pop(name).cancel()
            del self._trackers[name]
        spread_s = min(self._interval_s, _STAGGER_S * len(wanted))
        for name in wanted.keys() - self._tasks.keys():
            self._trackers[name] = StatusTracker(name)
            delay_s = spread_s * zlib.crc32(name.encode()) / 2**32
            self._tasks[name] = asyncio.create_task(self._repeat(wanted[name], delay_s))

    def statuses(self, *, failing_only: bool = False) -> list[SourceStatus]:
        now_s, trackers = time.monotonic(), list(self._trackers.values())
        return [each.status(now_s) for each in trackers if not (failing_only and each.is_working)]

    async def close(self) -> None:
        tasks = list(self._tasks.values())
        self.follow([])
        await asyncio.gather(*tasks, return_exceptions=True)
        self._fetcher.close()

    async def _repeat(self, target: ScrapeSource, delay_s: float) -> None:
        tracker = self._trackers[target.name]
        due_s = (time.monotonic() + delay_s) // _TICK_S * _TICK_S
        while True:
            await asyncio.sleep(due_s - time.monotonic())
            error = await self._scrape(target)
            now_s, pause_s = time.monotonic(), 0.0
            if error:
                tracker.failed(error)
                # A refused connection costs nothing, so an exporter that restarts is read at once.
                if error.fault in _FAULTS_TO_BACK_OFF_FROM:
                    pause_s = tracker.retry_s(self._interval_s) - self._interval_s
            else:
                tracker.succeeded(now_s, target.problems)
            # Each target keeps its place in the interval, so that the load stays even.
            missed = max(0.0, now_s + pause_s - due_s) // self._interval_s
            due_s += self._interval_s * (1 + missed)

    async def _scrape(self, target: ScrapeSource) -> SourceError | None:
        try:
            content = await target.remote.fetch(self._fetcher)
            text = content.decode("utf-8-sig", errors="replace")
            self._deliver(target, target.accept(text, time.time()))
        except SourceError as error:
            return error
        except ThermoledgerError as error:  # such as a token file that has gone
            return SourceError("failed", str(error))
        except Exception as error:  # one target's surprise must not end its scraping
            return SourceError("failed", f"{target.name}: {type(error).__name__}")
        return None
