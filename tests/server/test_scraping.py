import asyncio
import time
from itertools import pairwise

from thermoledger.server.collection.scraping import Scraper
from thermoledger.sources.base import SourceError
from thermoledger.sources.exporters.source import ScrapeSource
from thermoledger.sources.settings import SourcesSettings

INTERVAL_S = 0.05


def test_a_hung_exporter_is_asked_less_and_less_often_until_it_answers():
    asked_s = []
    target = ScrapeSource("http://127.0.0.1:1/metrics", SourcesSettings())

    async def fetch(_):
        asked_s.append(time.monotonic())
        if len(asked_s) <= 4:
            raise SourceError("hung", "no answer")
        return b'DCGM_FI_DEV_GPU_TEMP{gpu="0"} 60'

    async def scrape_until_read():
        read = asyncio.Event()
        scraper = Scraper(INTERVAL_S, lambda *_: read.set())
        scraper.follow([target])
        await asyncio.wait_for(read.wait(), 30)
        states = [status.state for status in scraper.statuses()]
        await scraper.close()
        return states

    target.remote.fetch = fetch
    assert asyncio.run(scrape_until_read()) == ["ok"]
    waits = [(later - earlier) / INTERVAL_S for earlier, later in pairwise(asked_s)]
    assert all(wait > least for wait, least in zip(waits[1:4], (0.9, 2.9, 6.9), strict=True))
