"""Scraping any number of exporters on one event loop, each on its own schedule."""

import asyncio
import logging
import time
import zlib
from collections.abc import Callable

from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.readings import Reading
from thermoledger.net.fetch import Fetcher
from thermoledger.sources.base import Source, SourceError
from thermoledger.sources.exporters.source import ScrapeSource
from thermoledger.sources.status import SourceStatus, StatusTracker

log = logging.getLogger(__name__)

# Targets start this far apart at most, so a few start at once and many fill the whole interval.
_STAGGER_S = 0.005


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

    def statuses(self) -> list[SourceStatus]:
        now_s = time.monotonic()
        return [tracker.status(now_s) for tracker in list(self._trackers.values())]

    async def close(self) -> None:
        tasks = list(self._tasks.values())
        self.follow([])
        await asyncio.gather(*tasks, return_exceptions=True)
        self._fetcher.close()

    async def _repeat(self, target: ScrapeSource, delay_s: float) -> None:
        tracker = self._trackers[target.name]
        due_s = time.monotonic() + delay_s
        fault = None
        while True:
            await asyncio.sleep(due_s - time.monotonic())
            error = await self._scrape(target)
            if error:
                tracker.failed(error)
                if error.fault != fault:
                    log.warning("source %s is %s: %s", target.name, error.fault, error)
            else:
                tracker.succeeded(time.monotonic(), target.problems)
                if fault:
                    log.info("source %s is ok", target.name)
            fault = error.fault if error else None
            due_s += self._interval_s * (1 + max(0.0, time.monotonic() - due_s) // self._interval_s)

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
