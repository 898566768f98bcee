"""Folding readings into a device's stored hours, days and months. Doing it twice changes nothing.

Each hour has a summary. A day or a month gets its own once the device has a later reading, so
live readings rewrite only their hour.
"""

from dataclasses import dataclass, field

import numpy as np

from thermoledger.history.summary import Summary, extend, join, summarise
from thermoledger.history.tracks import Tracks, earlier_than, filled_in, later_than, value_count
from thermoledger.ledger.recording.slots import note_slot
from thermoledger.model.devices import Device, described_anew
from thermoledger.model.series import Series
from thermoledger.store import devices
from thermoledger.store.blocks import DAY_S, HOUR_S, MONTH_S, Blocks, block_start_s
from thermoledger.store.codec import as_stored
from thermoledger.store.database import Connection
from thermoledger.store.devices import KnownDevice


@dataclass
class Folded:
    """Counts of values, where a reading has one for each channel."""

    offered: int = 0
    added: int = 0
    # In a gap inside an hour or day of which only the summary is left.
    too_late: int = 0
    changed_days: set[tuple[str, int]] = field(default_factory=set)  # device id, day's start


def fold(connection: Connection, series: Series, rearm_k: float, counts: Folded) -> None:
    series = Series(series.device, as_stored(series.tracks))
    counts.offered += value_count(series.tracks)
    before = devices.load(connection, series.device.id)
    known = seen_again(before, series)
    folder = _Folder(Blocks(connection, series.device.id), rearm_k, counts, series.device)
    for day_s, day in _by_block(series, DAY_S).items():
        folder.fold_day(day_s, day)
    folder.roll_up(before.last_s if before else known.last_s, known.last_s)
    devices.save(connection, known)
    counts.changed_days.update((series.device.id, day_s) for day_s in folder.changed_days)
    if not before or series.first_s < before.last_s or before.device != known.device:
        note_slot(connection, series.device, series.first_s)


def seen_again(known: KnownDevice | None, series: Series | KnownDevice) -> KnownDevice:
    """What is known of a device after these readings. The newer description wins."""
    first_s, last_s = series.first_s, series.last_s
    if known is None:
        return KnownDevice(series.device, first_s, last_s)
    if known.device == series.device:
        return KnownDevice(series.device, min(known.first_s, first_s), max(known.last_s, last_s))
    older, newer = known.device, series.device
    if last_s < known.last_s:
        older, newer = newer, older
    device = described_anew(older, newer)
    return KnownDevice(device, min(known.first_s, first_s), max(known.last_s, last_s))


def _by_block(series: Series, span_s: int) -> dict[int, Tracks]:
    first_s = block_start_s(series.first_s, span_s)
    if first_s == block_start_s(series.last_s, span_s):
        return {first_s: series.tracks}
    blocks = np.unique(np.concatenate([t.time_s // span_s for t in series.tracks.values()]))
    starts_s = [int(block) * span_s for block in blocks]
    return {start_s: series.between(start_s, start_s + span_s).tracks for start_s in starts_s}


class _Folder:
    def __init__(self, blocks: Blocks, rearm_k: float, counts: Folded, device: Device) -> None:
        self._blocks = blocks
        self._rearm_k = rearm_k
        self._counts = counts
        self._device = device
        self.changed_days: set[int] = set()

    def fold_day(self, day_s: int, tracks: Tracks) -> None:
        days = self._blocks.summaries(DAY_S, day_s, day_s)
        if days and not self._blocks.summaries(HOUR_S, day_s, day_s + DAY_S - 1):
            self._blocks.save_summaries(DAY_S, {day_s: self._around(days[0].summary(), tracks)})
            self.changed_days.add(day_s)
        else:
            self._fold_hours(_by_block(Series(self._device, tracks), HOUR_S))

    def roll_up(self, previous_last_s: float, last_s: float) -> None:
        # The day that held the previous last reading may have ended just now.
        changed = self.changed_days | {block_start_s(previous_last_s, DAY_S)}
        for span_s, part_s in ((DAY_S, HOUR_S), (MONTH_S, DAY_S)):
            starts_s = {block_start_s(day_s, span_s) for day_s in changed}
            ended = [start_s for start_s in starts_s if start_s + span_s <= last_s]
            joined = {start_s: self._joined(part_s, start_s, span_s) for start_s in ended}
            self._blocks.save_summaries(span_s, joined)

    def _joined(self, part_s: int, start_s: int, span_s: int) -> Summary:
        parts = self._blocks.summaries(part_s, start_s, start_s + span_s - 1)
        return join((part.summary() for part in parts), self._rearm_k)

    def _fold_hours(self, new: dict[int, Tracks]) -> None:
        first_s, next_s = min(new), max(new) + HOUR_S
        readings = self._blocks.readings(first_s, next_s)
        stored = self._blocks.summaries(HOUR_S, first_s - HOUR_S, next_s)
        hours = {block.start_s: block.summary() for block in stored}
        grown: dict[int, Tracks] = {}
        changed: dict[int, Summary] = {}
        for hour_s in range(first_s, next_s + 1, HOUR_S):
            if hour_s in hours and hour_s not in readings:
                if hour_s in new:
                    changed[hour_s] = hours[hour_s] = self._around(hours[hour_s], new[hour_s])
                continue
            known = readings.get(hour_s, {})
            tracks = filled_in(known, new.get(hour_s, {}))
            if added := value_count(tracks) - value_count(known):
                self._counts.added += added
                grown[hour_s] = tracks
            # The package's temperature carries over, so the hour after a change is redone too.
            if tracks and (added or hour_s - HOUR_S in grown):
                summary = summarise(tracks, hours.get(hour_s - HOUR_S), self._rearm_k)
                changed[hour_s] = hours[hour_s] = summary
        self._blocks.save_readings(grown)
        self._blocks.save_summaries(HOUR_S, changed)
        self.changed_days.update(block_start_s(hour_s, DAY_S) for hour_s in changed)

    def _around(self, summary: Summary, tracks: Tracks) -> Summary:
        """Without its readings, a summary can only grow at its ends."""
        earlier, later = earlier_than(summary, tracks), later_than(summary, tracks)
        self._counts.added += value_count(earlier) + value_count(later)
        for channel in summary.keys() & tracks.keys():
            part = summary[channel]
            if part.last_s - part.first_s - part.covered_s > 1:
                first, stop = tracks[channel].time_s.searchsorted((part.first_s, part.last_s))
                self._counts.too_late += int(stop - first)
        whole = join([summarise(earlier, None, self._rearm_k), summary], self._rearm_k)
        return extend(whole, later, self._rearm_k)
