"""The summaries of many short, consecutive stretches of readings, worked out together.

An hour of readings 30 s apart is so short that `summarise` spends its time calling numpy. This
makes each call once for a whole day, and gives what `summarise` would give hour by hour.
"""

from collections.abc import Mapping, Sequence
from itertools import repeat

import numpy as np

from thermoledger.history.ageing import wear_rate
from thermoledger.history.cycles import cycles_of_each
from thermoledger.history.levels import levels_of_each
from thermoledger.history.rainflow import count_each
from thermoledger.history.summary import (
    ChannelSummary,
    Count,
    Heat,
    Summary,
    held_seconds,
    increases,
    package_temperature_c,
)
from thermoledger.model import channels
from thermoledger.model.series import Cuts, Floats, Track


def summarise_each(
    tracks: Mapping[str, Track], edges_s: Sequence[float], before: Summary, rearm_k: float
) -> list[Summary]:
    """One for each pair of neighbouring edges, which between them take in every reading."""
    summaries: list[Summary] = [{} for _ in edges_s[1:]]
    shared: dict[tuple[int, float], _Times] = {}
    for channel, track in tracks.items():
        key = id(track.time_s), track.interval_s
        times = shared.get(key) or shared.setdefault(key, _Times(track, edges_s))
        parts = _summaries(channel, track, times, before.get(channel), rearm_k)
        for place, part in zip(times.cuts.places, parts, strict=True):
            summaries[place][channel] = part
    return summaries


class _Times:
    """What the channels that were read together have in common."""

    def __init__(self, track: Track, edges_s: Sequence[float]) -> None:
        self.cuts = cuts = Cuts.of(track.time_s, edges_s)
        self.lasts = cuts.stops - 1
        self.held_s = held_seconds(track)
        # The time from one stretch to the next belongs to neither, until they are joined.
        self.held_within_s = np.append(self.held_s, 0.0)
        self.held_within_s[self.lasts] = 0.0
        self.first_s, self.last_s = track.time_s[cuts.starts], track.time_s[self.lasts]
        self.covered_s = self.totals(self.held_within_s)

    def totals(self, values: Floats) -> list[float]:
        totals: list[float] = np.add.reduceat(values, self.cuts.starts).tolist()
        return totals


def _summaries(
    channel: str, track: Track, times: _Times, before: ChannelSummary | None, rearm_k: float
) -> list[ChannelSummary]:
    values, starts, kind = track.values, times.cuts.starts, channels.kind(channel)
    return list(
        map(
            ChannelSummary,
            times.first_s.tolist(),
            values[starts].tolist(),
            times.last_s.tolist(),
            values[times.lasts].tolist(),
            repeat(float(track.interval_s)),
            repeat(float(track.interval_s)),
            times.covered_s,
            times.totals(values * times.held_within_s),
            np.minimum.reduceat(values, starts).tolist(),
            np.maximum.reduceat(values, starts).tolist(),
            _heats(track, times, before, rearm_k) if kind == "temperature" else repeat(None),
            _counts(values, times) if kind == "counter" else repeat(None),
        )
    )


def _heats(
    track: Track, times: _Times, before: ChannelSummary | None, rearm_k: float
) -> list[Heat]:
    cuts, held_s = times.cuts, times.held_within_s
    counted = count_each(track.values, cuts)
    package = count_each(package_temperature_c(track, times.held_s, before), cuts)
    return list(
        map(
            Heat,
            levels_of_each(track.values, held_s, cuts, counted, rearm_k),
            times.totals(wear_rate(track.values) * held_s),
            cycles_of_each(counted),
            cycles_of_each(package),
        )
    )


def _counts(values: Floats, times: _Times) -> list[Count]:
    steps = np.append(increases(values[:-1], values[1:]), 0.0)
    steps[times.lasts] = 0.0
    return list(map(Count, times.totals(steps), times.totals(steps * (times.held_within_s == 0))))
