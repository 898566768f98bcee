"""What a GPU's reading costs on its way from an exporter to the store, stage by stage.

Times are CPU time. `benchmarks/fleet.py` measures the whole server beside Prometheus.
"""

import argparse
import asyncio
import random
import resource
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import uvloop
from fleet_exporters import GPUS_PER_NODE, gpu_uuid, template

from thermoledger.ledger.ledger import open_ledger
from thermoledger.ledger.recording.recorder import Recorder
from thermoledger.model.batches import Batch
from thermoledger.model.devices import gpu_device
from thermoledger.model.readings import Reading
from thermoledger.server.collection.scraping import Scraper
from thermoledger.sources.exporters.source import ScrapeSource
from thermoledger.sources.settings import SourcesSettings
from thermoledger.store import journal

INTERVAL_S = 5
FOLD_EVERY_S = 600
START_S = 1_767_225_600.0
spent_s: Counter[str] = Counter()


@contextmanager
def timed(stage: str) -> Iterator[None]:
    started_s = time.process_time()
    yield
    spent_s[stage] += time.process_time() - started_s


def page(layout: bytes, now_s: float) -> bytes:
    powers_w = [random.uniform(350, 700) for _ in range(GPUS_PER_NODE)]
    return layout % (
        *(34 + 0.065 * power_w for power_w in powers_w),
        *(40 + 0.05 * power_w for power_w in powers_w),
        *powers_w,
        *[525_000 * (now_s - 1.7e9)] * GPUS_PER_NODE,
        *(power_w / 7 for power_w in powers_w),
        *[1980] * GPUS_PER_NODE,
    )


def an_hour(nodes: int, state_dir: Path) -> None:
    """Everything but the network, on a simulated clock. A fold costs more as its hour fills."""
    layouts = [template(node) for node in range(nodes)]
    targets = [ScrapeSource(f"http://127.0.0.1:1/{n}", SourcesSettings()) for n in range(nodes)]
    with open_ledger(state_dir) as ledger:
        recorder = Recorder(ledger)
        recorder.replay()
        for second in range(INTERVAL_S, 3601, INTERVAL_S):
            now_s = START_S + second + random.random() / 50
            pages = [page(layout, now_s) for layout in layouts]
            with timed("parse"):
                found = [
                    t.accept(text.decode(), now_s) for t, text in zip(targets, pages, strict=True)
                ]
            with timed("record"):
                for target, readings in zip(targets, found, strict=True):
                    recorder.record(target.name, readings, INTERVAL_S)
                recorder.seal()
            with timed("journal"):
                recorder.flush()
            if second % FOLD_EVERY_S == 0:
                with timed("fold"):
                    recorder.fold()
    for stage, seconds in spent_s.items():
        print(f"{stage:16} {seconds / (nodes * GPUS_PER_NODE * 3600 / INTERVAL_S) * 1e6:6.1f} µs")


async def scrape(nodes: int, port: int, seconds: float) -> None:
    count = 0

    def deliver(_: object, readings: list[Reading]) -> None:
        nonlocal count
        count += len(readings)

    scraper = Scraper(INTERVAL_S, deliver)
    urls = (f"http://127.0.0.1:{port}/{node}" for node in range(nodes))
    scraper.follow([ScrapeSource(url, SourcesSettings()) for url in urls])
    await asyncio.sleep(2 * INTERVAL_S)
    count, started_s = 0, time.process_time()
    await asyncio.sleep(seconds)
    print(f"{'fetch and parse':16} {(time.process_time() - started_s) / count * 1e6:6.1f} µs")
    await scraper.close()


def over_http(nodes: int) -> None:
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    script = Path(__file__).with_name("fleet_exporters.py")
    with subprocess.Popen([sys.executable, script, str(port), str(nodes)]) as exporters:
        try:
            time.sleep(3)
            uvloop.run(scrape(nodes, port, 3 * INTERVAL_S))
        finally:
            exporters.terminate()


def replay(gpus: int, state_dir: Path) -> None:
    """Ten minutes of 15 channels, journalled and then read back as after a crash."""
    name, rng = "NVIDIA H100 80GB HBM3", np.random.default_rng(0)
    devices = [
        gpu_device(uuid=gpu_uuid(n // 8, n % 8), host=f"node-{n // 8}", index=n % 8, name=name)
        for n in range(gpus)
    ]
    channels = ("energy_j", "die", "memory", "power_w", *(f"nvlink_crc/{n}" for n in range(11)))
    with open_ledger(state_dir) as ledger:
        for second in range(FOLD_EVERY_S):
            due = devices[second % INTERVAL_S :: INTERVAL_S]
            values = np.zeros((len(due), len(channels)))
            values[:, :4] = rng.integers(30, 90, (len(due), 4))
            values[:, 0] += 1e10 + 500 * second
            times_s = np.full(len(due), START_S + second)
            batch = Batch(channels, due, times_s, np.full(len(due), INTERVAL_S), values)
            with ledger.database.writing() as connection:
                journal.append(connection, "local", [batch])
        before_mb, started_s = resident_mb(), time.process_time()
        Recorder(ledger).replay()
        replay_s, grown_mb = time.process_time() - started_s, resident_mb() - before_mb
        started_s = time.process_time()
        for device in devices:
            ledger.pending.series(device.id)
        series_us = (time.process_time() - started_s) / gpus * 1e6
    print(f"replay, {gpus} GPUs: {replay_s:.1f} s, {grown_mb:.0f} MB; a series {series_us:.0f} µs")


def resident_mb() -> float:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["replay", "http", "hour"])
    parser.add_argument("--gpus", type=int, default=10_000)
    parser.add_argument("--hour-gpus", type=int, default=400)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        if "replay" in given.parts:
            replay(given.gpus, Path(scratch, "replay"))
        if "http" in given.parts:
            over_http(given.gpus // GPUS_PER_NODE)
        if "hour" in given.parts:
            an_hour(given.hour_gpus // GPUS_PER_NODE, Path(scratch, "hour"))


if __name__ == "__main__":
    main()
