"""Readings in columns. This module needs numpy, so the guard's loop does not import it."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from thermoledger.model.devices import Device

Floats = NDArray[np.float64]

MIN_GAP_S = 60.0
GAP_INTERVALS = 3
INTERVALS_FOR_MEDIAN = 100
# A reading dated further ahead than this comes from a wrong clock or time zone.
CLOCK_SKEW_S = 60.0


def gap_limit_s(interval_s: float) -> float:
    """The longest time for which a reading holds. A longer interval is a gap."""
    return max(MIN_GAP_S, GAP_INTERVALS * interval_s)


def usual_interval_s(time_s: Floats) -> float:
    """The median of the first intervals, or 0 for a lone reading."""
    # Plain Python: on so few, numpy's median costs several times as much.
    head_s = time_s[: INTERVALS_FOR_MEDIAN + 1]
    intervals_s: list[float] = (head_s[1:] - head_s[:-1]).tolist()
    return statistics.median(intervals_s) if intervals_s else 0.0


@dataclass(frozen=True, slots=True)
class Track:
    """One channel's readings: at least one, all valid, at strictly rising times."""

    time_s: Floats
    values: Floats
    interval_s: float  # the usual one, the same for each piece of an input; 0 if unknown

    def __len__(self) -> int:
        return len(self.time_s)

    def select(self, rows: slice | NDArray[np.bool_]) -> "Track":
        return Track(self.time_s[rows], self.values[rows], self.interval_s)


@dataclass(frozen=True, slots=True)
class Cuts:
    """The rows of a track between each pair of edges, for the pairs that have any."""

    places: list[int]  # which pairs those are
    starts: NDArray[np.intp]
    stops: NDArray[np.intp]

    @classmethod
    def of(cls, time_s: Floats, edges_s: Sequence[float]) -> "Cuts":
        rows = time_s.searchsorted(edges_s)
        (places,) = (rows[1:] > rows[:-1]).nonzero()
        return cls(places.tolist(), rows[places], rows[places + 1])

    def owners(self) -> NDArray[np.intp]:
        """For each row, the number of its stretch among these."""
        return np.arange(len(self.starts)).repeat(self.stops - self.starts)


@dataclass(frozen=True, slots=True)
class Series:
    """A piece of one device's history, by channel."""

    device: Device
    tracks: dict[str, Track]

    @property
    def first_s(self) -> float:
        return min(float(track.time_s[0]) for track in self.tracks.values())

    @property
    def last_s(self) -> float:
        return max(float(track.time_s[-1]) for track in self.tracks.values())

    def between(self, start_s: float, end_s: float) -> "Series":
        """The readings from `start_s` up to, but not at, `end_s`. It may have no tracks."""
        tracks = {}
        # Channels that share their times go on sharing them, which saves work downstream.
        cuts: dict[int, tuple[slice, Floats]] = {}
        for channel, track in self.tracks.items():
            if id(track.time_s) not in cuts:
                rows = slice(*track.time_s.searchsorted((start_s, end_s)).tolist())
                cuts[id(track.time_s)] = rows, track.time_s[rows]
            rows, time_s = cuts[id(track.time_s)]
            if len(time_s):
                tracks[channel] = Track(time_s, track.values[rows], track.interval_s)
        return Series(self.device, tracks)
