"""Follows a server's newest samples, each passed on once with its own time."""

from collections import defaultdict, deque
from statistics import median_low

from thermoledger.model import channels
from thermoledger.model.devices import Device
from thermoledger.model.readings import Reading
from thermoledger.model.workloads import Run
from thermoledger.net.urls import redact
from thermoledger.sources.base import SourceError
from thermoledger.sources.exporters.identity import Identifier
from thermoledger.sources.exporters.metrics import has_die_temperature
from thermoledger.sources.exporters.renewal import RenewalWatch
from thermoledger.sources.polling.roster import Roster
from thermoledger.sources.prometheus.assemble import Column, assemble, runs_in
from thermoledger.sources.prometheus.client import AnswerTooLarge, Client
from thermoledger.sources.settings import SourcesSettings

FIRST_LOOK_BACK_S = 120.0
# A sample is dated when its scrape begins, and can be queried only some time later.
LATE_SAMPLES_S = 45.0
MAX_CATCH_UP_S = 3600.0
LONGEST_STEP_S = 300.0
SHORTEST_STEP_S = 10.0
SILENT_AFTER_S = 300.0
RELIST_S = 600.0
MIN_TIMEOUT_S = 20.0


class PrometheusSource:
    local = False

    def __init__(self, url: str, settings: SourcesSettings) -> None:
        self.name = f"prometheus:{redact(url)}"
        self.problems: list[SourceError] = []
        self._client = Client(url, settings, max(MIN_TIMEOUT_S, settings.timeout_s))
        self._identifier = Identifier(settings.labels)
        self._metrics: list[str] = []
        self._listed_s = 0.0
        self._read_until_s: float | None = None
        self._step_s = LONGEST_STEP_S
        self._gpus: dict[str, _FollowedGpu] = defaultdict(_FollowedGpu)
        self._roster = Roster()

    def read(self, now_s: float) -> list[Reading]:
        """After an outage, each read makes up a few minutes of what was missed."""
        if self._read_until_s is None:
            self._read_until_s = now_s - FIRST_LOOK_BACK_S + LATE_SAMPLES_S
        since_s = min(now_s, max(self._read_until_s, now_s - MAX_CATCH_UP_S))
        end_s = min(now_s, since_s + self._step_s)
        try:
            found = self._client.samples(self._list_metrics(now_s), since_s - LATE_SAMPLES_S, end_s)
        except AnswerTooLarge:
            self._step_s = max(SHORTEST_STEP_S, self._step_s / 2)
            raise
        self._read_until_s = end_s
        readings = [
            reading
            for device, columns in assemble(found, self._identifier)
            for reading in self._gpus[device.id].new_readings(device, columns)
        ]
        runs: dict[str, list[Run]] = defaultdict(list)
        for device_id, run in runs_in(found, self._identifier):
            runs[device_id].append(run)
        for reading in readings:
            own, time_s = runs.get(reading.device.id, ()), reading.time_s
            reading.workloads = tuple(r.workload for r in own if r.first_s <= time_s < r.last_s)
        self._check_silence(end_s)
        return sorted(readings, key=lambda reading: reading.time_s)

    def close(self) -> None:
        """Nothing is held open."""

    def _list_metrics(self, now_s: float) -> list[str]:
        if not self._metrics or abs(now_s - self._listed_s) > RELIST_S:
            metrics = self._client.gpu_metrics(now_s - MAX_CATCH_UP_S, now_s)
            if not any(map(has_die_temperature, metrics)):
                raise self._no_samples_error()
            self._metrics, self._listed_s = metrics, now_s
        return self._metrics

    def _check_silence(self, now_s: float) -> None:
        latest = [gpu.last_temperature for gpu in self._gpus.values() if gpu.last_temperature]
        present = [reading for reading in latest if now_s - reading.time_s < SILENT_AFTER_S]
        self.problems = self._roster.missing(present, now_s)
        if not present:
            raise self._no_samples_error()

    def _no_samples_error(self) -> SourceError:
        return SourceError(
            "absent",
            f"{self._client.remote.shown_url} has no recent GPU temperature",
            "Check that it scrapes dcgm-exporter, and [sources] prometheus_selector",
        )


class _FollowedGpu:
    def __init__(self) -> None:
        self.last_temperature: Reading | None = None
        self._passed_on_s: dict[str, float] = {}
        self._renewal = RenewalWatch()
        self._intervals_s: deque[float] = deque(maxlen=5)

    def new_readings(self, device: Device, columns: dict[str, Column]) -> list[Reading]:
        by_time: dict[float, dict[str, float]] = defaultdict(dict)
        for channel, (time_s, values) in columns.items():
            first = time_s.searchsorted(self._passed_on_s.get(channel, 0.0), side="right")
            for at_s, value in zip(time_s[first:].tolist(), values[first:].tolist(), strict=True):
                by_time[at_s][channel] = value
                self._passed_on_s[channel] = at_s
        readings = [Reading(device, at_s, by_time[at_s]) for at_s in sorted(by_time)]
        for reading in readings:
            if channels.DIE in reading.values:
                self._note_resolution(reading)
        return readings

    def _note_resolution(self, reading: Reading) -> None:
        """The scrape interval, or the exporter's own where that is longer."""
        self._renewal.see([reading], reading.time_s)
        if last := self.last_temperature:
            interval_s = round(reading.time_s - last.time_s, 1)
            self._intervals_s.append(interval_s)
            reading.resolution_s = self._renewal.resolution_s or median_low(self._intervals_s)
        self.last_temperature = reading


def open_spec(url: str, settings: SourcesSettings) -> list[PrometheusSource]:
    return [PrometheusSource(url, settings)]
