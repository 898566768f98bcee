"""Weeks of stored samples, read a day at a time in pages of a few GPUs.

Cutting by GPU keeps each piece long, however large the fleet; cutting only by time would leave a
handful of samples under each series' labels.
"""

import json
import math
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from thermoledger.model import channels
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.series import INTERVALS_FOR_MEDIAN, Series, Track, usual_interval_s
from thermoledger.model.settings import SettingsFile
from thermoledger.model.workloads import RunLog
from thermoledger.sources.base import SourceError
from thermoledger.sources.exporters.identity import Identifier
from thermoledger.sources.exporters.metrics import has_die_temperature
from thermoledger.sources.prometheus.assemble import Column, Gpus, assemble, runs_in
from thermoledger.sources.prometheus.client import AnswerTooLarge, Client
from thermoledger.sources.settings import SourcesSettings

DAY_S = 86_400
PAGE_SAMPLES = 1_000_000
PAGE_GPUS = 200
SHORTEST_PAGE_S = 60
LOOK_AHEAD_S = 7200
MIN_RENEWALS = 10
LONGEST_RENEWAL_S = 65.0
MIN_TIMEOUT_S = 120.0
RETRY_WAITS_S = (1.0, 4.0)
IDENTITY_LABELS = ("UUID", "uuid", "serial_number")

Progress = Callable[[float, float], None]  # seconds of history done, and in all
T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class _Page:
    matchers: str
    start_s: float
    end_s: float


def read_history(
    url: str,
    start_s: float,
    end_s: float,
    settings: SettingsFile,
    progress: Progress | None = None,
    runs: RunLog | None = None,
) -> Iterator[Series]:
    """No piece spans two UTC days, and a day's pieces all come before the next day's."""
    section = settings.section("sources", SourcesSettings)
    client = Client(url, section, max(MIN_TIMEOUT_S, section.timeout_s))
    metrics = client.gpu_metrics(start_s, end_s)
    if not any(map(has_die_temperature, metrics)):
        raise ThermoledgerError(
            f"{client.remote.shown_url} holds no GPU temperature, such as DCGM_FI_DEV_GPU_TEMP, "
            "for that time; check --since and --until"
        )
    reader = _Reader(client, metrics, Identifier(section.labels), end_s, runs or RunLog())
    for day in range(math.floor(start_s / DAY_S), math.ceil(end_s / DAY_S)):
        first_s, last_s = max(start_s, day * DAY_S), min(end_s, (day + 1) * DAY_S)
        pages = reader.pages(first_s, last_s)
        for number, page in enumerate(pages):
            if progress:
                progress(
                    first_s - start_s + (last_s - first_s) * number / len(pages), end_s - start_s
                )
            yield from reader.read(page)
        if progress:
            progress(last_s - start_s, end_s - start_s)


class _Reader:
    def __init__(
        self, client: Client, metrics: list[str], identifier: Identifier, end_s: float, runs: RunLog
    ) -> None:
        self._client = client
        self._metrics = metrics
        self._identifier = identifier
        self._end_s = end_s
        self._runs = runs
        self._intervals_s: dict[tuple[str, str], float] = {}  # by device and channel

    def pages(self, start_s: float, end_s: float) -> list[_Page]:
        """Sized from the count of each GPU's temperatures, which the server works out."""
        counts: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
        for metric in filter(has_die_temperature, self._metrics):
            for labels, count in self._counts(metric, start_s, end_s):
                label = next((name for name in IDENTITY_LABELS if labels.get(name)), "")
                counts[label][labels.get(label, "")] += count * len(self._metrics)
        pages: list[_Page] = []
        for label, by_gpu in counts.items():
            for gpus in _batches(by_gpu):
                parts = math.ceil(sum(by_gpu[gpu] for gpu in gpus) / PAGE_SAMPLES)
                edges_s = np.linspace(start_s, end_s, max(1, parts) + 1).tolist()
                pages += map(_Page, [_matchers(label, gpus)] * parts, edges_s, edges_s[1:])
        return pages

    def read(self, page: _Page) -> Iterator[Series]:
        for part, gpus in self._fetch(page):
            self._learn_intervals(part, gpus)
            for device, columns in gpus:
                tracks = {
                    channel: Track(time_s, values, self._intervals_s[device.id, channel])
                    for channel, (time_s, values) in columns.items()
                }
                yield Series(device, tracks)

    def _counts(
        self, metric: str, start_s: float, end_s: float
    ) -> list[tuple[dict[str, str], float]]:
        try:
            return _retried(
                lambda: self._client.sample_counts(metric, IDENTITY_LABELS, start_s, end_s)
            )
        except AnswerTooLarge:
            if end_s - start_s <= SHORTEST_PAGE_S:
                raise
        middle_s = (start_s + end_s) / 2
        return self._counts(metric, start_s, middle_s) + self._counts(metric, middle_s, end_s)

    def _fetch(self, page: _Page) -> Iterator[tuple[_Page, Gpus]]:
        """Halves a page for as long as the server finds it too large."""
        try:
            found = _retried(
                lambda: self._client.samples(self._metrics, page.start_s, page.end_s, page.matchers)
            )
        except AnswerTooLarge:
            if page.end_s - page.start_s <= SHORTEST_PAGE_S:
                raise
            middle_s = (page.start_s + page.end_s) / 2
            yield from self._fetch(_Page(page.matchers, page.start_s, middle_s))
            yield from self._fetch(_Page(page.matchers, middle_s, page.end_s))
        else:
            for device_id, run in runs_in(found, self._identifier):
                self._runs.add(device_id, run)
            yield page, assemble(found, self._identifier)

    def _learn_intervals(self, page: _Page, gpus: Gpus) -> None:
        """The usual interval is that of a channel's first readings, which may pass the page."""
        new = {
            (device.id, channel): time_s
            for device, columns in gpus
            for channel, (time_s, _) in columns.items()
            if (device.id, channel) not in self._intervals_s
        }
        ahead = _Page(page.matchers, page.end_s, min(self._end_s, page.end_s + LOOK_AHEAD_S))
        later = self._fetch(ahead) if ahead.start_s < ahead.end_s else iter(())
        while any(len(time_s) <= INTERVALS_FOR_MEDIAN for time_s in new.values()):
            if (part := next(later, None)) is None:
                break
            for device, columns in part[1]:
                for channel in columns:
                    if (key := (device.id, channel)) in new:
                        new[key] = np.append(new[key], columns[channel][0])
        powers = {device.id: columns.get(channels.POWER_W) for device, columns in gpus}
        for (device_id, channel), time_s in new.items():
            interval_s = max(usual_interval_s(time_s), _renewal_s(powers[device_id]))
            # Servers keep milliseconds; what is finer is the rounding of large floats.
            self._intervals_s[device_id, channel] = round(interval_s, 4)


def _renewal_s(power: Column | None) -> float:
    """How often the exporter read the GPU, if it was scraped more often than that; else 0."""
    if power is None:
        return 0.0
    time_s, power_w = power
    changes = np.flatnonzero(np.diff(power_w))[:INTERVALS_FOR_MEDIAN]
    if len(changes) < MIN_RENEWALS or np.diff(changes).min() < 2:
        return 0.0
    period_s = usual_interval_s(time_s[changes + 1])
    # A longer period is more likely a steady load, and must not stretch readings over gaps.
    return period_s if period_s <= LONGEST_RENEWAL_S else 0.0


def _batches(samples_by_gpu: dict[str, float]) -> Iterator[list[str]]:
    batch: list[str] = []
    samples = 0.0
    for gpu, count in sorted(samples_by_gpu.items()):
        if batch and (samples + count > PAGE_SAMPLES or len(batch) == PAGE_GPUS):
            yield batch
            batch, samples = [], 0.0
        batch.append(gpu)
        samples += count
    yield batch


def _matchers(label: str, gpus: list[str]) -> str:
    """Selects the series whose first identity label is `label`, so that none is in two pages."""
    earlier = IDENTITY_LABELS[: IDENTITY_LABELS.index(label)] if label else IDENTITY_LABELS
    matchers = [f'{name}=""' for name in earlier]
    if label:
        pattern = "|".join(re.sub(r"([\\.+*?()|\[\]{}^$])", r"\\\1", gpu) for gpu in gpus)
        matchers.append(f"{label}=~{json.dumps(pattern, ensure_ascii=False)}")
    return ",".join(matchers)


def _retried(call: Callable[[], T]) -> T:
    for wait_s in RETRY_WAITS_S:
        try:
            return call()
        except SourceError as error:
            if isinstance(error, AnswerTooLarge) or error.fault == "forbidden":
                raise
        time.sleep(wait_s)
    return call()
