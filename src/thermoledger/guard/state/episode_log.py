"""Keeps the episode's summary in the journal, writing only when something in it has changed."""

import time

from thermoledger.control.guard.episode import EpisodeRules
from thermoledger.control.guard.ladder import Rung, Sensor, Step
from thermoledger.control.guard.sensors import SensorWatch
from thermoledger.control.guard.summary import Summary, last_seen
from thermoledger.guard.state.journal import Journal


class EpisodeLog:
    def __init__(self, journal: Journal, sensors: SensorWatch, sources: tuple[str, ...]) -> None:
        self._journal = journal
        self._sensors = sensors
        self._sources = sources
        self._warm: dict[Sensor, bool] = {}

    def resume(self, rules: EpisodeRules, now_s: float) -> None:
        """Takes up the episode that the journal holds. An owed start alone makes it critical."""
        record = self._journal.record
        rungs: set[Rung] = set(record.episode.rungs if record.episode else ())
        if record.engines and not rungs:
            rungs = {"warning", "critical"}
        if not rungs:
            self.end()
            return
        rules.resume(rungs)
        if record.summary and record.summary.sources == self._sources:
            self._sensors.observe(
                now_s, [seen.as_sample(now_s) for seen in record.summary.last_seen]
            )

    def update(self) -> None:
        """Called at each poll of an episode. The first call begins the summary."""
        summary, ladder = self._journal.record.summary, self._sensors.ladder
        warm = {sensor: ladder.is_warm(watch) for sensor, watch in ladder.watches.items()}
        peaks_c = [*ladder.confirmed().values()]
        if summary and summary.peak_c is not None:
            peaks_c.append(summary.peak_c)
        peak_c = max(peaks_c, default=None)
        if summary and (warm, peak_c) == (self._warm, summary.peak_c):
            return
        self._warm = warm
        with self._journal.edit() as record:
            summary = record.summary = record.summary or Summary(time.time())
            summary.peak_c, summary.sources = peak_c, self._sources
            summary.last_seen = last_seen(self._sensors)

    def summed_up(self, step: Step) -> Step:
        with self._journal.edit() as record:
            return record.summary.added_to(step, time.time()) if record.summary else step

    def end(self) -> None:
        with self._journal.edit() as record:
            record.summary = None
