"""Folding readings into a device's stored hours, days and months. Doing it twice changes nothing.

Each hour has a summary. A day or a month gets its own once the device has a later reading, so
live readings rewrite only their hour.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from thermoledger.history.stretches import (
    MOST_READINGS_IN_A_STRETCH,
    summarise_apart,
    summarise_each,
)
from thermoledger.history.summary import Summary, join, latest_parts, summarise
from thermoledger.history.tracks import (
    Tracks,
    earlier_than,
    found_in,
    later_than,
    overwritten,
    value_count,
    with_holes_filled,
)
from thermoledger.ledger.recording.slots import note_slot
from thermoledger.model import channels
from thermoledger.model.devices import described_anew
from thermoledger.model.series import Series, Track
from thermoledger.store import devices
from thermoledger.store.blocks import DAY_S, HOUR_S, Blocks, block_start_s
from thermoledger.store.codec import as_stored
from thermoledger.store.database import Connection
from thermoledger.store.devices import KnownDevice

_HOURS_WORTH_BATCHING = 3


@dataclass
class Folded:
    """Counts of values, where a reading has one for each channel."""

    offered: int = 0
    added: int = 0
    differing: int = 0  # left out, since other readings cover their time
    summarised: int = 0  # left out, since only a summary is kept of their time
    replaced: int = 0  # old values that gave way to new ones
    differing_readings: int = 0
    lost_peak_c: float | None = None  # the hottest of those left out that pass their hour's peak
    changed_days: set[tuple[str, int]] = field(default_factory=set)  # device id, day's start
    new_days: list[Series] = field(default_factory=list)  # of which the store held nothing before

    @property
    def known(self) -> int:
        return self.offered - self.added - self.differing - self.summarised


class _NewestHour(NamedTuple):
    """Nothing is joined from a device's newest hour, so its summary can wait for other devices'."""

    blocks: Blocks
    start_s: int
    tracks: Tracks
    before: Summary


def fold(
    connection: Connection,
    pieces: Iterable[Series],
    rearm_k: float,
    counts: Folded,
    *,
    replace: bool = False,
) -> set[str]:
    """Returns the devices that changed. Stored readings stand, unless they are to be replaced."""
    changed: set[str] = set()
    waiting: dict[str, _NewestHour] = {}
    for series in (each for each in pieces if each.tracks):
        device_id, changes = series.device.id, counts.added + counts.replaced
        if device_id in waiting:
            _summarise_hours([waiting.pop(device_id)], rearm_k)
        if hour := _fold_piece(connection, series, rearm_k, counts, replace):
            waiting[device_id] = hour
        if counts.added + counts.replaced > changes:
            changed.add(device_id)
    _summarise_hours(list(waiting.values()), rearm_k)
    return changed


def _summarise_hours(hours: list[_NewestHour], rearm_k: float) -> None:
    if len(hours) < _HOURS_WORTH_BATCHING:
        summaries = [summarise(hour.tracks, hour.before, rearm_k) for hour in hours]
    else:
        summaries = summarise_apart([(hour.tracks, hour.before) for hour in hours], rearm_k)
    for hour, summary in zip(hours, summaries, strict=True):
        hour.blocks.save_summaries(HOUR_S, {hour.start_s: summary})


def _fold_piece(
    connection: Connection, series: Series, rearm_k: float, counts: Folded, replace: bool
) -> _NewestHour | None:
    series = Series(series.device, as_stored(series.tracks))
    counts.offered += value_count(series.tracks)
    before = devices.load(connection, series.device.id)
    known = seen_again(before, series)
    blocks = Blocks(connection, series.device.id, rearm_k)
    folder = _Folder(blocks, rearm_k, counts, series, replace, known.last_s)
    for day_s, day in _by_block(series, DAY_S).items():
        if folder.fold_day(day_s, day):
            counts.new_days.append(Series(described_anew(known.device, series.device), day))
    # The day that held the previous last reading may have ended just now.
    previous_day_s = block_start_s((before or known).last_s, DAY_S)
    blocks.roll_up(folder.changed_days | {previous_day_s}, known.last_s)
    devices.save(connection, known)
    counts.changed_days.update((series.device.id, day_s) for day_s in folder.changed_days)
    if not before or series.first_s < before.last_s or before.device != known.device:
        note_slot(connection, series.device, series.first_s)
    return folder.newest_hour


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
    def __init__(
        self,
        blocks: Blocks,
        rearm_k: float,
        counts: Folded,
        series: Series,
        replace: bool,
        last_s: float,
    ) -> None:
        self._blocks = blocks
        self._rearm_k = rearm_k
        self._counts = counts
        self._series = series
        self._replace = replace
        self._newest_hour_s = block_start_s(last_s, HOUR_S)
        self.newest_hour: _NewestHour | None = None  # left for the caller to summarise
        self.changed_days: set[int] = set()

    def fold_day(self, day_s: int, tracks: Tracks) -> bool:
        """Returns whether the day is new."""
        day = Series(self._series.device, tracks)
        if self._blocks.has_hours(day_s):
            self._fold_hours(_by_block(day, HOUR_S))
            return False
        days = self._blocks.summaries(DAY_S, day_s - DAY_S, day_s)
        if days and days[-1].start_s == day_s:
            *earlier, summary = map(self._blocks.summary_of, days)
            if grown := self._around(summary, tracks, latest_parts(earlier)):
                self._blocks.save_summaries(DAY_S, {day_s: grown})
                self.changed_days.add(day_s)
            return False
        if not self._fold_new_hours(day):
            self._fold_hours(_by_block(day, HOUR_S))
        return True

    def _fold_new_hours(self, day: Series) -> bool:
        """All of a new day's hours at once. False if that does not suit them."""
        first_s, last_s = block_start_s(day.first_s, HOUR_S), block_start_s(day.last_s, HOUR_S)
        edges_s = range(first_s, last_s + HOUR_S + 1, HOUR_S)
        hours = len(edges_s) - 1
        longest = max(map(len, day.tracks.values()))
        if hours < _HOURS_WORTH_BATCHING or longest > MOST_READINGS_IN_A_STRETCH * hours:
            return False
        beside = self._blocks.summaries(HOUR_S, first_s - HOUR_S, edges_s[-1])
        before = latest_parts(self._blocks.summary_of(b) for b in beside if b.start_s < first_s)
        summaries = summarise_each(day.tracks, edges_s, before, self._rearm_k)
        self._blocks.save_hours(day.tracks, edges_s)
        self._blocks.save_summaries(HOUR_S, dict(zip(edges_s, summaries, strict=False)))
        self._counts.added += value_count(day.tracks)
        self.changed_days.add(block_start_s(first_s, DAY_S))
        # The package's temperature carries over into an hour that was there already.
        follows = beside and beside[-1].start_s == edges_s[-1]
        if follows and (summary := self._blocks.from_finer(HOUR_S, edges_s[-1])):
            self._blocks.save_summaries(HOUR_S, {edges_s[-1]: summary})
            self.changed_days.add(block_start_s(edges_s[-1], DAY_S))
        return True

    def _fold_hours(self, new: dict[int, Tracks]) -> None:
        first_s, next_s = min(new), max(new) + HOUR_S
        readings = self._blocks.readings(first_s, next_s)
        stored = self._blocks.summaries(HOUR_S, first_s - HOUR_S, next_s)
        hours = {block.start_s: self._blocks.summary_of(block) for block in stored}
        as_found = hours.copy()
        grown: dict[int, Tracks] = {}
        changed: dict[int, Summary] = {}
        for hour_s in range(first_s, next_s + 1, HOUR_S):
            before, offered = hours.get(hour_s - HOUR_S, {}), new.get(hour_s, {})
            if hour_s in hours and hour_s not in readings:
                if summary := self._around(hours[hour_s], offered, before):
                    changed[hour_s] = hours[hour_s] = summary
                continue
            tracks = readings.get(hour_s, {})
            beside = as_found.get(hour_s - HOUR_S, {}), as_found.get(hour_s + HOUR_S, {})
            if merged := self._merged(tracks, offered, *beside):
                tracks = grown[hour_s] = merged
            # The package's temperature carries over, so the hour after a change is redone too.
            if not tracks or not (hour_s in grown or hour_s - HOUR_S in grown):
                continue
            is_short = max(map(len, tracks.values())) <= MOST_READINGS_IN_A_STRETCH
            if hour_s == self._newest_hour_s:
                self.changed_days.add(block_start_s(hour_s, DAY_S))
                hour = _NewestHour(self._blocks, hour_s, tracks, before)
                self.newest_hour = hour if is_short else None
                if is_short:
                    continue
            changed[hour_s] = hours[hour_s] = summarise(tracks, before, self._rearm_k)
        self._blocks.save_readings(grown)
        self._blocks.save_summaries(HOUR_S, changed)
        self.changed_days.update(block_start_s(hour_s, DAY_S) for hour_s in changed)

    def _merged(self, known: Tracks, new: Tracks, before: Summary, after: Summary) -> Tracks | None:
        """An hour's readings with the new ones, or None if that changes nothing."""
        counts, tracks = self._counts, known | new
        added = replaced = most_differing = 0
        for channel, track in new.items():
            if (old := known.get(channel)) is None:
                added += len(track)
            elif self._replace:
                both = tracks[channel] = overwritten(old, track, self._series.tracks[channel])
                # Where the usual interval changes, even the same values give other figures.
                same = int(found_in(old, track).sum()) if both.interval_s == old.interval_s else 0
                added += len(track) - same
                replaced += len(old) + len(track) - same - len(both)
            else:
                before_s = before[channel].last_s if channel in before else -math.inf
                after_s = after[channel].first_s if channel in after else math.inf
                both = tracks[channel] = with_holes_filled(old, track, before_s, after_s)
                added += len(both) - len(old)
                if len(both) < len(old) + len(track):
                    differing = track.select(~found_in(both, track))
                    self._leave_out(channel, differing, both)
                    most_differing = max(most_differing, len(differing))
        counts.added += added
        counts.replaced += replaced
        counts.differing_readings += most_differing
        return tracks if added or replaced else None

    def _leave_out(self, channel: str, differing: Track, kept: Track) -> None:
        counts = self._counts
        counts.differing += len(differing)
        if len(differing) and channels.kind(channel) == "temperature":
            peak_c = float(differing.values.max())
            if peak_c > kept.values.max():
                counts.lost_peak_c = max(peak_c, counts.lost_peak_c or peak_c)

    def _around(self, summary: Summary, tracks: Tracks, before: Summary) -> Summary | None:
        """Without its readings, a summary can only grow at its ends. None if it does not."""
        if self._replace:
            summary = {
                channel: part
                for channel, part in summary.items()
                if not (channel in tracks and _spans(tracks[channel], part.first_s, part.last_s))
            }
        earlier, later = earlier_than(summary, tracks), later_than(summary, tracks)
        added = value_count(earlier) + value_count(later)
        self._counts.added += added
        self._counts.summarised += value_count(tracks) - added
        if not added:
            return None
        start = summarise(earlier, before, self._rearm_k)
        end = summarise(later, before | summary, self._rearm_k)
        return join([start, summary, end], self._rearm_k)


def _spans(track: Track, first_s: float, last_s: float) -> bool:
    """Whether it reaches from the one time to the other, give or take its interval."""
    slack_s = track.interval_s
    return bool(track.time_s[0] <= first_s + slack_s and track.time_s[-1] >= last_s - slack_s)
