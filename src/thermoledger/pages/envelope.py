"""Readings squeezed into a chart's columns. Each keeps its extremes, so no peak is lost."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from thermoledger.history.summary import Summary
from thermoledger.history.tracks import concatenated
from thermoledger.model import channels
from thermoledger.model.series import Floats, Track, gap_limit_s

THROTTLE_COUNTERS = {
    channels.THERMAL_THROTTLE_S: channels.THERMAL_THROTTLE,
    channels.POWER_THROTTLE_S: channels.POWER_THROTTLE,
}
CHARTED = (
    *channels.TEMPERATURES,
    channels.POWER_W,
    channels.SM_CLOCK_MHZ,
    *THROTTLE_COUNTERS.values(),
    *THROTTLE_COUNTERS,
)
LOW, HIGH, INTEGRAL, COVERED = range(4)
_ROUND_STEPS_S = (
    *(0.05, 0.1, 0.25, 0.5, 1, 2, 5, 10, 15, 30),
    *(60 * minutes for minutes in (1, 2, 5, 10, 15, 30, 60, 120, 180, 360, 720)),
)
_DAY_S = 86_400


class Spans(NamedTuple):
    """Stretches of one channel in time order, without overlap. One may be an instant."""

    start_s: Floats
    end_s: Floats
    low: Floats
    high: Floats
    integral: Floats
    covered_s: Floats


class Envelope:
    """Columns of equal width. History may be added in any order and at any coarseness."""

    def __init__(self, start_s: float, step_s: float, count: int) -> None:
        self.start_s, self.step_s, self.count = start_s, step_s, count
        self.columns: dict[str, Floats] = {}  # by channel: rows LOW, HIGH, INTEGRAL and COVERED

    @classmethod
    def over(cls, start_s: float, end_s: float, most_columns: int) -> "Envelope":
        """With a round step, and edges at its multiples, so that columns hold whole hours."""
        wanted_s = (end_s - start_s) / most_columns
        whole_days_s = math.ceil(wanted_s / _DAY_S) * _DAY_S
        step_s = next((s for s in _ROUND_STEPS_S if s >= wanted_s), whole_days_s)
        first = math.floor(start_s / step_s)
        return cls(first * step_s, step_s, math.floor(end_s / step_s) + 1 - first)

    @property
    def end_s(self) -> float:
        return self.start_s + self.count * self.step_s

    def add_tracks(self, tracks: Mapping[str, Track]) -> None:
        for channel, track in tracks.items():
            if channel in CHARTED:
                self.add_spans(channel, _track_spans(track, channel in THROTTLE_COUNTERS))

    def add_blocks(self, blocks: Mapping[int, Summary], span_s: int) -> None:
        """Summaries of hours or days, by their start."""
        for channel in CHARTED:
            if starts := sorted(start_s for start_s in blocks if channel in blocks[start_s]):
                self.add_spans(channel, _block_spans(channel, starts, blocks, span_s))

    def add_spans(self, channel: str, spans: Spans) -> None:
        edges_s = self.start_s + self.step_s * np.arange(self.count + 1)
        stop = spans.start_s.searchsorted(edges_s[1:])
        first = np.minimum(
            spans.start_s.searchsorted(edges_s[:-1]),
            spans.end_s.searchsorted(edges_s[:-1], "right"),
        )
        used = first < stop
        if not used.any():
            return
        columns = self.columns.setdefault(channel, _blank(self.count))
        bounds = np.column_stack([first[used], stop[used]]).ravel()
        for row, extreme, values in ((LOW, np.fmin, spans.low), (HIGH, np.fmax, spans.high)):
            found = extreme.reduceat(np.append(values, np.nan), bounds)[::2]
            columns[row, used] = extreme(columns[row, used], found)
        knots_s = np.column_stack([spans.start_s, spans.end_s]).ravel()
        for row, amounts in ((INTEGRAL, spans.integral), (COVERED, spans.covered_s)):
            totals = np.concatenate([[0.0], np.cumsum(amounts)]).repeat(2)[1:-1]
            columns[row] += np.diff(np.interp(edges_s, knots_s, totals))

    def spans(self, channel: str) -> Spans:
        columns = self.columns[channel]
        used = np.flatnonzero(np.isfinite(columns[HIGH]))
        edges_s = self.start_s + self.step_s * np.arange(self.count + 1)
        return Spans(edges_s[used], edges_s[used + 1], *columns[:, used])

    def regridded(self, onto: "Envelope") -> "Envelope":
        for channel in self.columns:
            onto.add_spans(channel, self.spans(channel))
        return onto

    def peaks(self, sensor: str | None) -> dict[str, Any]:
        columns = self.columns.get(sensor or "", _blank(self.count))
        return self._grid() | {"low": _listed(columns[LOW]), "high": _listed(columns[HIGH])}

    def as_json(self) -> dict[str, Any]:
        """None is a column with no reading. Throttling is the share of each column's time."""
        lines = {
            channel: {
                "low": _listed(columns[LOW]),
                "mean": _listed(_means(columns), 1),
                "high": _listed(columns[HIGH]),
            }
            for channel in CHARTED
            if (columns := self.columns.get(channel)) is not None and "throttle" not in channel
        }
        throttled = {
            gauge: _listed(np.fmax.reduce([_means(self.columns[name]) for name in names]), 4)
            for counter, gauge in THROTTLE_COUNTERS.items()
            if (names := [name for name in (counter, gauge) if name in self.columns])
        }
        covered_s = self.columns[next(iter(lines))][COVERED] if lines else np.zeros(self.count)
        covered = _listed(covered_s / self.step_s)
        return self._grid() | {"lines": lines, "throttled": throttled, "covered": covered}

    def _grid(self) -> dict[str, Any]:
        return {"start_s": self.start_s, "step_s": self.step_s, "count": self.count}


class Seams:
    """Carries each channel's last reading into the next piece, where it still holds."""

    def __init__(self) -> None:
        self._last: dict[str, Track] = {}

    def bridged(self, tracks: Mapping[str, Track]) -> dict[str, Track]:
        charted = {channel: track for channel, track in tracks.items() if channel in CHARTED}
        earlier = {channel: self._last[channel] for channel in charted if channel in self._last}
        for channel, track in charted.items():
            # Copies, so that the piece itself can be freed.
            last_s, last = track.time_s[-1:].copy(), track.values[-1:].copy()
            self._last[channel] = Track(last_s, last, track.interval_s)
        return concatenated([earlier, charted])


def _blank(count: int) -> Floats:
    return np.array([[np.nan], [np.nan], [0.0], [0.0]]).repeat(count, axis=1)


def _means(columns: Floats) -> Floats:
    means = (columns[LOW] + columns[HIGH]) / 2
    np.divide(columns[INTEGRAL], columns[COVERED], out=means, where=columns[COVERED] > 1e-4)
    return np.asarray(means.clip(columns[LOW], columns[HIGH]))


def _listed(values: Floats, decimals: int = 2) -> list[float | None]:
    return [
        None if math.isnan(value) else int(value) if value.is_integer() else value
        for value in values.round(decimals).tolist()
    ]


def _track_spans(track: Track, is_counter: bool) -> Spans:
    time_s, values = track.time_s, track.values
    next_s = np.append(time_s[1:], time_s[-1])
    end_s = np.where(next_s - time_s > gap_limit_s(track.interval_s) + 1e-5, time_s, next_s)
    held_s = end_s - time_s
    if is_counter:
        rises = np.diff(values, append=values[-1])
        values = np.divide(rises, held_s, out=np.zeros(len(values)), where=held_s > 0).clip(0, 1)
    return Spans(time_s, end_s, values, values, values * held_s, held_s)


def _block_spans(
    channel: str, starts: list[int], blocks: Mapping[int, Summary], span_s: int
) -> Spans:
    parts = [blocks[start_s][channel] for start_s in starts]
    rows = []
    for place, (block_s, part) in enumerate(zip(starts, parts, strict=True)):
        # The time between two blocks' readings is no gap, and each block takes its own side.
        follows = place > 0 and parts[place - 1].holds_until(part.first_s)
        goes_on = place + 1 < len(parts) and part.holds_until(parts[place + 1].first_s)
        start_s = block_s if follows else part.first_s
        end_s = block_s + span_s if goes_on else part.last_s
        covered_s = part.covered_s + (part.first_s - start_s) + (end_s - part.last_s)
        low, high, mean = part.low, part.high, part.mean
        if part.count:
            throttled_s = part.count.increase - part.count.increase_in_gaps
            low = high = mean = min(1.0, throttled_s / covered_s) if covered_s else 0.0
        rows.append((start_s, end_s, low, high, mean * covered_s, covered_s))
    return Spans(*np.array(rows, dtype=np.float64).T)
