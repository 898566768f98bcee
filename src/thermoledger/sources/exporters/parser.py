"""The Prometheus text format, read for the few series that matter.

prometheus-client's parser builds every series' labels on every scrape. One `serve` takes hundreds
of scrapes a second, so this one looks at a line's name first and parses a set of labels once.
"""

import functools
import math
from collections import defaultdict

from thermoledger.model.channels import MAX_RAW_VALUE
from thermoledger.model.devices import Device
from thermoledger.model.readings import Reading
from thermoledger.sources.exporters import node
from thermoledger.sources.exporters.identity import Identifier, parse_labels
from thermoledger.sources.exporters.metrics import GPU_INFO, Rule, rules_for
from thermoledger.sources.validation import (
    SENTINELS,
    die_from_hotspot,
    has_temperature,
)

MAX_LINE_LENGTH = 16 << 10
MAX_CACHED_SERIES = 512
# The text format counts milliseconds and OpenMetrics seconds; no date fits both.
LARGEST_TIMESTAMP_IN_SECONDS = 1e11

_DESCRIBING_METRICS = node.METRICS | {GPU_INFO}


def parse_scrape(text: str, now_s: float, host: str | None) -> list[Reading]:
    """The devices that have a temperature, at `now_s` unless their samples carry a time.

    `host` stands in where the labels name none.
    """
    return _parser_for(host).parse(text, now_s)


@functools.lru_cache(maxsize=64)
def _parser_for(host: str | None) -> "ScrapeParser":
    return ScrapeParser(host)


class ScrapeParser:
    def __init__(self, host: str | None = None, identifier: Identifier | None = None) -> None:
        self.skipped_lines: list[int] = []  # torn lines of the last scrape, counted from 1
        self._identifier = identifier or Identifier(fallback_host=host)
        self._devices: dict[str, Device | None] = {}  # by the text of their labels

    def parse(self, text: str, now_s: float, *, keep_all: bool = False) -> list[Reading]:
        """`keep_all` keeps devices with no temperature, for a text that is part of a dump."""
        scrape = _Scrape()
        skipped = []
        for number, line in enumerate(text.split("\n"), start=1):
            metric, brace, rest = line.partition("{")
            if not brace:
                if not line or line[0] == "#":
                    continue
                metric, _, rest = line.strip().partition(" ")
            metric = metric.strip()
            rules = rules_for(metric) if len(metric) < 128 else ()
            if rules or metric in _DESCRIBING_METRICS:
                try:
                    self._take(scrape, metric, rules, rest, now_s)
                except ValueError:
                    skipped.append(number)
        self.skipped_lines = skipped
        readings = scrape.finish(self._identifier)
        if keep_all:
            return readings
        # A device's samples may carry different times, so not each reading holds a temperature.
        measured = {reading.device.id for reading in readings if has_temperature(reading.values)}
        return [reading for reading in readings if reading.device.id in measured]

    def _take(
        self, scrape: "_Scrape", metric: str, rules: tuple[Rule, ...], rest: str, now_s: float
    ) -> None:
        label_text, _, sample = rest.rpartition("}")
        if len(rest) > MAX_LINE_LENGTH:
            raise ValueError("line too long")
        try:
            raw, time_s = float(sample), now_s
        except ValueError:
            raw, time_s = _value_and_time(sample)
        if rules:
            device = self._devices.get(label_text) or self._device(label_text)
            if device and abs(raw) < MAX_RAW_VALUE and raw not in SENTINELS:
                scrape.add(device, time_s, rules, raw)
        elif metric != GPU_INFO:
            labels = parse_labels(label_text)
            scrape.nodes[time_s, labels.get("instance")].samples[metric].append((labels, raw))
        elif device := self._device(label_text):
            scrape.described[device.id] = device

    def _device(self, label_text: str) -> Device | None:
        try:
            return self._devices[label_text]
        except KeyError:
            # Pod labels come and go, so old entries must not pile up.
            if len(self._devices) >= MAX_CACHED_SERIES:
                self._devices = {}
            device = self._devices[label_text] = self._identifier.gpu(parse_labels(label_text))
            return device


class _Scrape:
    def __init__(self) -> None:
        self.readings: dict[tuple[str, float], Reading] = {}
        self.described: dict[str, Device] = {}
        self.nodes: dict[tuple[float, str | None], node.NodeScrape] = defaultdict(node.NodeScrape)

    def add(self, device: Device, time_s: float, rules: tuple[Rule, ...], raw: float) -> None:
        reading = self.readings.get((device.id, time_s))
        if reading is None:
            reading = self.readings[device.id, time_s] = Reading(device, time_s, {})
        values = reading.values
        for channel, scale, bits, lowest, highest, zero_counts in rules:
            value = float(int(raw) & bits != 0) if bits and raw >= 0 else raw * scale
            is_valid = lowest <= value <= highest and (value or zero_counts)
            if is_valid and (channel not in values or value > values[channel]):
                values[channel] = value

    def finish(self, identifier: Identifier) -> list[Reading]:
        readings = list(self.readings.values())
        for (time_s, _), machine in self.nodes.items():
            readings += machine.readings(time_s, identifier)
        readings = [reading for reading in readings if reading.values]
        for reading in readings:
            reading.device = self.described.get(reading.device.id, reading.device)
            die_from_hotspot(reading.values)
        readings.sort(key=lambda reading: reading.time_s)
        return readings


def _value_and_time(sample: str) -> tuple[float, float]:
    value, stamp = map(float, sample.split())
    if not 0 < stamp < math.inf:
        raise ValueError("not a timestamp")
    return value, stamp / 1000 if stamp > LARGEST_TIMESTAMP_IN_SECONDS else stamp
