"""Polling the sources into the recorder."""

import asyncio
import threading
from collections.abc import AsyncIterator, Sequence, Set
from contextlib import asynccontextmanager

from thermoledger.ledger.recording.recorder import Recorder
from thermoledger.model import channels
from thermoledger.model.readings import Reading
from thermoledger.model.workloads import RunLog
from thermoledger.server.collection.scraping import Scraper
from thermoledger.server.settings import ServeSettings
from thermoledger.sources.base import Source
from thermoledger.sources.exporters.source import ScrapeSource
from thermoledger.sources.polling.poller import Poller
from thermoledger.sources.polling.shared_board import SharedBoard
from thermoledger.sources.registry import is_shareable
from thermoledger.sources.status import SourceStatus


class Sampler:
    def __init__(
        self, sources: Sequence[Source], recorder: Recorder, settings: ServeSettings
    ) -> None:
        self._recorder = recorder
        self._interval_s = settings.interval_s
        self._local_interval_s = min(settings.local_interval_s, settings.interval_s)
        self._board = SharedBoard()
        self.runs, self.runs_lock = RunLog(), threading.Lock()
        self._targets = {"settings": [s for s in sources if isinstance(s, ScrapeSource)]}
        self._polled = [source for source in sources if not isinstance(source, ScrapeSource)]
        self._share: Set[str] | None = None
        self._pollers: dict[int, Poller] = {}
        self._scraper: Scraper | None = None
        self._loop: asyncio.AbstractEventLoop | None = None

    def set_targets(self, origin: str, targets: list[ScrapeSource]) -> None:
        """Replace the exporters that came from one origin, such as discovery. Any thread may."""
        self._targets = self._targets | {origin: targets}
        self._follow_soon()

    def shareable(self) -> set[str]:
        return {s.name for s in (*self._polled, *self._exporters()) if is_shareable(s)}

    def set_share(self, names: Set[str]) -> None:
        """Of the shareable sources, read only these. Any thread may."""
        self._share = names
        self._follow_soon()

    def statuses(self, *, failing_only: bool = False) -> list[SourceStatus]:
        """`failing_only` may leave out those that work, which in a large fleet are thousands."""
        polled = [status for poller in list(self._pollers.values()) for status in poller.statuses()]
        return polled + (self._scraper.statuses(failing_only=failing_only) if self._scraper else [])

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self._scraper = scraper = Scraper(self._interval_s, self._deliver)
        self._loop = asyncio.get_running_loop()
        self._follow()
        try:
            yield
        finally:
            self._loop = self._scraper = None
            await scraper.close()
            await asyncio.gather(*(asyncio.to_thread(p.stop) for p in self._pollers.values()))

    def _exporters(self) -> list[ScrapeSource]:
        return [target for found in self._targets.values() for target in found]

    def _is_ours(self, source: Source) -> bool:
        shared = self._share is not None and is_shareable(source)
        return not shared or source.name in (self._share or ())

    def _follow_soon(self) -> None:
        if loop := self._loop:
            loop.call_soon_threadsafe(self._follow)

    def _follow(self) -> None:
        if not self._scraper:
            return
        self._scraper.follow([target for target in self._exporters() if self._is_ours(target)])
        for place, source in enumerate(self._polled):
            if self._is_ours(source) and place not in self._pollers:
                self._pollers[place] = Poller(
                    [source],
                    self._deliver,
                    interval_s=self._interval_s,
                    local_interval_s=self._local_interval_s,
                )
                self._pollers[place].start()
            elif not self._is_ours(source) and place in self._pollers:
                threading.Thread(target=self._pollers.pop(place).stop, daemon=True).start()

    def _deliver(self, source: Source, readings: list[Reading]) -> None:
        self._board.apply(readings)
        interval_s = self._local_interval_s if source.local else self._interval_s
        self._recorder.record(source.name, readings, interval_s)
        with self.runs_lock:
            for reading in readings:
                if channels.DIE in reading.values:
                    self.runs.see(reading.device.id, reading.workloads, reading.time_s)
