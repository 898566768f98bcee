"""When each GPU was slowed for heat, and how much work that cost."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from thermoledger.diagnosis.daily.observation import Observation
from thermoledger.diagnosis.daily.signs import slowed_intervals
from thermoledger.diagnosis.thermal.throttling import ASSUMED_SPEED, throttle_cost
from thermoledger.model import channels
from thermoledger.model.devices import Device
from thermoledger.model.series import Floats, Series, Track

_CHANNELS = (channels.THERMAL_THROTTLE, channels.THERMAL_THROTTLE_S)
_FINEST_S = 60.0


@dataclass(frozen=True, slots=True)
class Slowdown:
    """One GPU's running totals, which rise evenly between these times."""

    time_s: Floats
    slowed_s: Floats
    lost_s: Floats
    assumed_s: Floats  # the part of `lost_s` for which no clock was read

    def between(self, totals: Floats, start_s: float, end_s: float) -> float:
        first, last = np.interp((start_s, end_s), self.time_s, totals)
        return float(last - first)


class SlowdownLog:
    """Keeps only the spans in which a GPU was slowed, by the minute at the finest."""

    def __init__(self) -> None:
        self._spans: dict[str, list[Floats]] = {}  # rows of start, end and seconds slowed
        self._last: dict[tuple[str, str], tuple[float, float]] = {}

    def add(self, series: Series) -> None:
        """Each device's pieces must come in the order of time."""
        key = series.device.id
        tracks = {
            n: self._continued(key, n, series.tracks[n]) for n in _CHANNELS if n in series.tracks
        }
        if found := slowed_intervals(tracks):
            track, slowed_s, _ = found
            if len(rows := np.flatnonzero(slowed_s > 0)):
                start_s, end_s = track.time_s[rows], track.time_s[rows + 1]
                firsts = np.flatnonzero(np.diff(start_s // _FINEST_S, prepend=-np.inf))
                ends_s = np.maximum.reduceat(end_s, firsts)
                spans = start_s[firsts], ends_s, np.add.reduceat(slowed_s[rows], firsts)
                self._spans.setdefault(key, []).append(np.column_stack(spans))

    def add_span(self, device_id: str, start_s: float, end_s: float, slowed_s: float) -> None:
        """For a time of which only a summary is left."""
        self._spans.setdefault(device_id, []).append(np.array([[start_s, end_s, slowed_s]]))

    def device_ids(self) -> list[str]:
        return list(self._spans)

    def priced(
        self, devices: Iterable[Device], observations: Mapping[str, Sequence[Observation]]
    ) -> dict[str, Slowdown]:
        """By id, for the GPUs that were slowed. Each day's clocks say what its slowdown cost."""
        by_id = {device.id: device for device in devices}
        own_mhz = {key: _free_clock_mhz(days) for key, days in observations.items()}
        models_mhz: dict[str | None, list[float]] = {}
        for key, clock_mhz in own_mhz.items():
            if clock_mhz and key in by_id:
                models_mhz.setdefault(by_id[key].name, []).append(clock_mhz)
        found = {}
        for key in self._spans.keys() & by_id.keys():
            peers_mhz = models_mhz.get(by_id[key].name)
            usual_mhz = own_mhz.get(key) or (peers_mhz and statistics.median(peers_mhz))
            usual_mhz = usual_mhz or by_id[key].limits.max_clock_mhz
            found[key] = _slowdown(self._spans[key], observations.get(key, ()), usual_mhz)
        return found

    def _continued(self, device_id: str, channel: str, track: Track) -> Track:
        """With the last reading of the piece before, which holds into this one."""
        before = self._last.get((device_id, channel))
        self._last[device_id, channel] = float(track.time_s[-1]), float(track.values[-1])
        if before is None or before[0] >= track.time_s[0]:
            return track
        time_s, values = np.append(before[0], track.time_s), np.append(before[1], track.values)
        return Track(time_s, values, track.interval_s)


def _free_clock_mhz(days: Sequence[Observation]) -> float | None:
    clocks = (day.throttled.free_clock_mhz for day in reversed(days) if day.throttled)
    return next(filter(None, clocks), None)


def _slowdown(
    parts: list[Floats], days: Sequence[Observation], usual_mhz: float | None
) -> Slowdown:
    spans = np.concatenate(parts)
    start_s, end_s, slowed_s = spans[spans[:, 0].argsort(kind="stable")].T
    first_s, shares, assumed = [-np.inf], [1 - ASSUMED_SPEED], [True]
    for day in days:
        if day.throttled and day.throttled.seconds:
            cost = throttle_cost([day.throttled], usual_mhz, None, 0.0)
            first_s.append(day.first_s if first_s[1:] else -np.inf)
            shares.append(cost.lost_s / (cost.throttled_s or 1.0))
            assumed.append(cost.basis == "assumed")
    rows = np.searchsorted(first_s, start_s, side="right") - 1
    lost_s = slowed_s * np.array(shares)[rows]
    time_s = np.maximum.accumulate(np.column_stack((start_s, end_s)).ravel())
    totals = (slowed_s, lost_s, lost_s * np.array(assumed)[rows])
    return Slowdown(time_s, *(np.append(0.0, each.cumsum().repeat(2)[:-1]) for each in totals))
