"""Joins the recordings of each device into its series.

Some files cannot be laid on one time line: undated files of the same device, and files that name no
host or UUID and disagree about the same minutes. `report` shows each as a machine named after its
file.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from thermoledger.logs.gathering.intervals import StatedIntervals
from thermoledger.logs.gathering.recording import CONFLICT, MAX_DEVICES, Recording
from thermoledger.logs.gathering.spool import Rows, Spool
from thermoledger.logs.options import LogNotes, LogOptions
from thermoledger.model import channels as ch
from thermoledger.model.devices import Device, host_device
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.series import Floats, Series, Track, gap_limit_s, usual_interval_s
from thermoledger.sources.power_spikes import IMPOSSIBLE_POWER, power_spikes

COMPARED_S = 600.0


def group_by_device(
    recordings: Sequence[Recording], spool: Spool, options: LogOptions, notes: LogNotes
) -> list[list[Recording]]:
    """Files that cannot be laid on one time line are kept apart, each as a machine of its own."""
    apart: set[str] = set()
    for group in _grouped(recordings):
        undated = [recording for recording in group if not recording.dated]
        if undated and len(group) > 1:
            if options.for_storage:
                raise ThermoledgerError(
                    f"{undated[0].file_name}: has no dates, and is one of {len(group)} files for "
                    f"{group[0].device.id}; import each by itself, with its own --start"
                )
            notes.warn("files without dates cannot be put in order, so each is shown by itself")
            apart.update(recording.file_name for recording in undated)
        elif pair := _disagreeing(group, spool):
            clash = f"{pair[0].file_name} and {pair[1].file_name} differ about the same minutes"
            if is_anonymous(group[0].device):
                notes.warn(f"{clash} and name no host, so each file is shown by itself")
                apart.update(r.file_name for r in recordings if is_anonymous(r.device))
                break
            notes.warn(f"{clash}; their readings are interleaved, which can add cycles")
    groups = _grouped([_set_apart(r) if r.file_name in apart else r for r in recordings])
    if len(groups) > MAX_DEVICES:
        raise ThermoledgerError(f"the files hold more than {MAX_DEVICES:,} devices")
    return groups


def is_anonymous(device: Device) -> bool:
    return device.identity == "position" and not device.host


def series_of(
    group: Sequence[Recording], spool: Spool, options: LogOptions, notes: LogNotes
) -> Iterator[Series]:
    device = max(group, key=lambda recording: recording.last_s).device
    measured_s = _intervals(group, options)
    changes = [change for recording in group for change in recording.interval_changes]
    stated = StatedIntervals([] if options.interval_s else changes, measured_s)
    names = {name: name for name in measured_s} if changes else _final_names(set(measured_s))
    families = [_Hottest(family, names) for family in _families_to_derive(names)]
    runs = [
        replace(run, channels=tuple(name if name in kept else "" for name in run.channels))
        for recording in group
        for kept in [recording.channels]
        for run in recording.runs
    ]
    for window in spool.windows(runs):
        if window.conflicting and len(group) == 1:
            notes.warn(f"{group[0].file_name}: {CONFLICT}")
        for rows, intervals_s in stated.split(window):
            tracks = {
                name: track
                for channel, name in names.items()
                if (track := _track(rows, channel, intervals_s[channel]))
            }
            if (power := tracks.get(ch.POWER_W)) and (
                spikes := power_spikes(power.values, device.limits.power_limit_w)
            ).any():
                notes.warn(f"{group[0].file_name}: {IMPOSSIBLE_POWER}")
                tracks[ch.POWER_W] = power.select(~spikes)
            for hottest in families:
                hottest.add_to(tracks)
            if tracks:
                yield Series(device, tracks)


def _grouped(recordings: Sequence[Recording]) -> list[list[Recording]]:
    by_id = defaultdict(list)
    for recording in recordings:
        by_id[recording.device.id].append(recording)
    return sorted(by_id.values(), key=lambda group: _place(group[0].device))


def _place(device: Device) -> tuple[str, str, int, str]:
    return device.host or "", device.kind, device.index or 0, device.id


def _set_apart(recording: Recording) -> Recording:
    device, name = recording.device, recording.file_name
    if device.kind == "host":
        return replace(recording, device=host_device(name))
    return replace(recording, device=replace(device, id=f"{name}/{device.id}", host=name))


def _disagreeing(group: list[Recording], spool: Spool) -> tuple[Recording, Recording] | None:
    """Two files that overlap in time without being copies of one log."""
    in_order = sorted(group, key=lambda recording: recording.first_s)
    earlier = in_order[0]
    for previous, later in pairwise(in_order):
        earlier = max(earlier, previous, key=lambda recording: recording.last_s)
        start_s = later.first_s
        end_s = min(earlier.last_s, later.last_s, start_s + COMPARED_S) + 1e-6
        one, other = (spool.between(r.runs, start_s, end_s) for r in (earlier, later))
        shared = [c for c in earlier.channels & later.channels if ch.kind(c) == "temperature"]
        if one and other and any(_differ(one, other, channel) for channel in shared):
            return earlier, later
    return None


def _differ(one: Rows, other: Rows, channel: str) -> bool:
    tracks = [_track(rows, channel, 0.0) for rows in (one, other)]
    if not tracks[0] or not tracks[1]:
        return False
    _, here, there = np.intersect1d(tracks[0].time_s, tracks[1].time_s, return_indices=True)
    agreeing = np.count_nonzero(tracks[0].values[here] == tracks[1].values[there])
    return bool(agreeing < 0.9 * min(len(tracks[0]), len(tracks[1])))


def _intervals(group: Sequence[Recording], options: LogOptions) -> dict[str, float]:
    heads_s = defaultdict(list)
    for recording in group:
        for channel in sorted(recording.channels):
            heads_s[channel].append(recording.heads_s[channel])
    return {
        channel: options.interval_s or round(usual_interval_s(_in_order(heads)), 6)
        for channel, heads in heads_s.items()
    }


def _in_order(times_s: list[Floats]) -> Floats:
    return times_s[0] if len(times_s) == 1 else np.unique(np.concatenate(times_s))


def _final_names(channels: set[str]) -> dict[str, str]:
    """A family's only part stands for the family, and a junction for a die with no edge sensor."""
    names = {channel: channel for channel in sorted(channels)}
    for family in ch.TEMPERATURES:
        members = [channel for channel in channels if ch.family(channel) == family]
        if len(members) == 1:
            names[members[0]] = family
    if ch.HOTSPOT in channels and ch.DIE not in names.values():
        names[ch.HOTSPOT] = ch.DIE
    return names


def _families_to_derive(names: dict[str, str]) -> list[str]:
    present = {ch.family(name) for name in names.values()}
    return [f for f in ch.TEMPERATURES if f in present and f not in names.values()]


def _track(rows: Rows, channel: str, interval_s: float) -> Track | None:
    values = rows.values.get(channel)
    if values is None:
        return None
    track = Track(rows.time_s, values, interval_s)
    missing = np.isnan(values)
    return (track.select(~missing) if missing.any() else track) or None


class _Hottest:
    """A family's track as the hottest of its parts, each holding until its next reading."""

    def __init__(self, family: str, names: dict[str, str]) -> None:
        self._family = family
        self._parts = [name for name in names.values() if ch.family(name) == family]
        self._latest: dict[str, Track] = {}
        self._interval_s: float | None = None

    def add_to(self, tracks: dict[str, Track]) -> None:
        present = [tracks[part] for part in self._parts if part in tracks]
        if not present:
            return
        if self._interval_s is None:
            self._interval_s = present[0].interval_s
        time_s = np.unique(np.concatenate([track.time_s for track in present]))
        hottest_c = np.full(len(time_s), np.nan)
        for part in self._parts:
            for track in filter(None, (self._held(part, tracks.get(part)),)):
                hottest_c = np.fmax(hottest_c, _values_at(track, time_s))
        tracks[self._family] = Track(time_s, hottest_c, self._interval_s)

    def _held(self, part: str, track: Track | None) -> Track | None:
        """The part's readings, beginning with its last one from the piece before."""
        before = self._latest.get(part)
        if track is None:
            return before
        self._latest[part] = track.select(slice(-1, None))
        if before is None:
            return track
        time_s = np.append(before.time_s, track.time_s)
        return Track(time_s, np.append(before.values, track.values), track.interval_s)


def _values_at(track: Track, time_s: Floats) -> Floats:
    latest = track.time_s.searchsorted(time_s, side="right") - 1
    holds = (latest >= 0) & (time_s - track.time_s[latest] <= gap_limit_s(track.interval_s))
    return np.where(holds, track.values[latest], np.nan)
