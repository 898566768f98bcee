"""The Prometheus text format, read for the few series that matter.

prometheus-client's parser builds every series' labels on every scrape. One `serve` takes hundreds
of scrapes a second, so this one works out what each line means once, and while a page keeps its
layout reads only the values.
"""

import contextlib
import functools
import math
from collections import defaultdict
from dataclasses import dataclass, field
from operator import itemgetter

from thermoledger.model.channels import LOST, MAX_RAW_VALUE
from thermoledger.model.devices import Device
from thermoledger.model.readings import Reading
from thermoledger.model.workloads import Workload
from thermoledger.sources.exporters import node
from thermoledger.sources.exporters.identity import (
    Identifier,
    numbered_job,
    parse_labels,
    workload_of,
)
from thermoledger.sources.exporters.metrics import (
    ADDEND,
    ADDENDS,
    GPU_INFO,
    JOB_ID,
    Rule,
    has_die_temperature,
    rules_for,
)
from thermoledger.sources.validation import (
    SENTINELS,
    die_from_hotspot,
    has_temperature,
)

MAX_LINE_LENGTH = 16 << 10
MAX_CACHED_SERIES = 512
# The text format counts milliseconds and OpenMetrics seconds; no date fits both.
LARGEST_TIMESTAMP_IN_SECONDS = 1e11

_MAX_NAME_LENGTH = 128
_DESCRIBING_METRICS = node.METRICS | {GPU_INFO}


def parse_scrape(text: str, now_s: float, host: str | None) -> list[Reading]:
    """The devices that have a temperature or are lost, at `now_s` unless samples carry a time.

    `host` stands in where the labels name none.
    """
    return _parser_for(host).parse(text, now_s)


@functools.lru_cache(maxsize=64)
def _parser_for(host: str | None) -> "ScrapeParser":
    return ScrapeParser(host)


@dataclass(slots=True)
class _Layout:
    """The lines of a page that matter, by their place in it."""

    key: int  # a hash of every line's name and labels
    gpu_lines: list[tuple[int, Device, tuple[Rule, ...]]] = field(default_factory=list)
    # A line with no workload in its labels has a job's id as its value.
    workload_lines: list[tuple[int, Device, Workload | None]] = field(default_factory=list)
    describing_lines: list[int] = field(default_factory=list)
    torn_lines: list[int] = field(default_factory=list)


class ScrapeParser:
    def __init__(self, host: str | None = None, identifier: Identifier | None = None) -> None:
        self.skipped_lines: list[int] = []  # torn lines of the last scrape, counted from 1
        self._identifier = identifier or Identifier(fallback_host=host)
        self._devices: dict[str, Device | None] = {}  # by the text of their labels
        self._layout: _Layout | None = None

    def parse(self, text: str, now_s: float, *, keep_all: bool = False) -> list[Reading]:
        """`keep_all` keeps devices with no temperature, for a text that is part of a dump."""
        lines = text.split("\n")
        parts = [line.rpartition("}") for line in lines]
        key, layout = hash(tuple(map(itemgetter(0), parts))), self._layout
        if layout is None or layout.key != key or layout.torn_lines:
            layout = self._layout = self._lay_out(key, lines)
        scrape, skipped = _Scrape(), list(layout.torn_lines)
        for place, device, rules in layout.gpu_lines:
            try:
                scrape.add(device, rules, parts[place][2], now_s)
            except ValueError:
                skipped.append(place)
        for place, device, workload in layout.workload_lines:
            with contextlib.suppress(ValueError):
                scrape.add_workload(device, workload, parts[place][2], now_s)
        for place in layout.describing_lines:
            try:
                self._describe(scrape, lines[place], now_s)
            except ValueError:
                skipped.append(place)
        self.skipped_lines = [place + 1 for place in sorted(skipped)]
        readings = scrape.finish(self._identifier)
        if keep_all:
            return readings
        # A device's samples may carry different times, so not each reading holds a temperature.
        measured = {
            reading.device.id
            for reading in readings
            if has_temperature(reading.values) or LOST in reading.values
        }
        return [reading for reading in readings if reading.device.id in measured]

    def _lay_out(self, key: int, lines: list[str]) -> _Layout:
        layout = _Layout(key)
        for place, line in enumerate(lines):
            metric, rest = _name_and_rest(line)
            if metric in _DESCRIBING_METRICS:
                layout.describing_lines.append(place)
            elif metric == JOB_ID:
                with contextlib.suppress(ValueError):
                    if device := self._device(_labels_and_sample(rest)[0]):
                        layout.workload_lines.append((place, device, None))
            elif len(metric) < _MAX_NAME_LENGTH and (rules := rules_for(metric)):
                try:
                    label_text, sample = _labels_and_sample(rest)
                    if device := self._device(label_text):
                        layout.gpu_lines.append((place, device, rules))
                        if has_die_temperature(metric) and (workload := _workload(label_text)):
                            layout.workload_lines.append((place, device, workload))
                    elif not label_text:  # it has no labels, or was cut off among them
                        _value_and_time(sample, 0.0)
                except ValueError:
                    layout.torn_lines.append(place)
        return layout

    def _describe(self, scrape: "_Scrape", line: str, now_s: float) -> None:
        metric, rest = _name_and_rest(line)
        label_text, sample = _labels_and_sample(rest)
        raw, time_s = _value_and_time(sample, now_s)
        if metric in node.METRICS:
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

    def add(self, device: Device, rules: tuple[Rule, ...], sample: str, now_s: float) -> None:
        raw, time_s = _value_and_time(sample, now_s)
        if not abs(raw) < MAX_RAW_VALUE or raw in SENTINELS:
            return
        reading = self.readings.get((device.id, time_s))
        if reading is None:
            reading = self.readings[device.id, time_s] = Reading(device, time_s, {})
        values = reading.values
        for channel, scale, bits, lowest, highest, zero_counts, code in rules:
            value = float(int(raw) & bits != 0) if bits and raw >= 0 else raw * scale
            if code:
                value = float(raw == code)
            is_valid = lowest <= value <= highest and (value or zero_counts)
            if is_valid and (channel not in values or value > values[channel]):
                values[channel] = value

    def add_workload(
        self, device: Device, workload: Workload | None, sample: str, now_s: float
    ) -> None:
        raw, time_s = _value_and_time(sample, now_s)
        reading, workload = self.readings.get((device.id, time_s)), workload or numbered_job(raw)
        if reading and workload and workload not in reading.workloads:
            reading.workloads += (workload,)

    def finish(self, identifier: Identifier) -> list[Reading]:
        readings = list(self.readings.values())
        for (time_s, _), machine in self.nodes.items():
            readings += machine.readings(time_s, identifier)
        readings = [reading for reading in readings if reading.values]
        for reading in readings:
            reading.device = self.described.get(reading.device.id, reading.device)
            die_from_hotspot(reading.values)
            if not ADDENDS.isdisjoint(reading.values):
                _add_addends(reading.values)
        readings.sort(key=lambda reading: reading.time_s)
        return readings


@functools.lru_cache(maxsize=MAX_CACHED_SERIES)
def _workload(label_text: str) -> Workload | None:
    return workload_of(parse_labels(label_text))


def _add_addends(values: dict[str, float]) -> None:
    for name in ADDENDS.intersection(values):
        channel = name.removeprefix(ADDEND)
        values[channel] = values.get(channel, 0.0) + values.pop(name)


def _name_and_rest(line: str) -> tuple[str, str]:
    if line.startswith("#"):
        return "", ""
    metric, brace, rest = line.partition("{")
    if not brace:
        metric, _, rest = line.strip().partition(" ")
    return metric.strip(), rest


def _labels_and_sample(rest: str) -> tuple[str, str]:
    if len(rest) > MAX_LINE_LENGTH:
        raise ValueError("line too long")
    label_text, _, sample = rest.rpartition("}")
    return label_text, sample


def _value_and_time(sample: str, now_s: float) -> tuple[float, float]:
    try:
        return float(sample), now_s
    except ValueError:
        value, stamp = map(float, sample.split())
    if not 0 < stamp < math.inf:
        raise ValueError("not a timestamp")
    return value, stamp / 1000 if stamp > LARGEST_TIMESTAMP_IN_SECONDS else stamp
