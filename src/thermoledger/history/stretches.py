"""The summaries of many short stretches of readings, worked out together.

An hour of readings 30 s apart is so short that `summarise` spends its time calling numpy. These
functions make each call once for all the stretches, and give what it would give one by one.
"""

from collections import defaultdict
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
    initial_package_c,
    package_temperature_c,
)
from thermoledger.model import channels
from thermoledger.model.series import Cuts, Floats, Track, gap_limit_s

# Past this, `summarise` is as quick, and has no slow case.
MOST_READINGS_IN_A_STRETCH = 1000


def summarise_each(
    tracks: Mapping[str, Track], edges_s: Sequence[float], before: Summary, rearm_k: float
) -> list[Summary]:
    """Of one device, between each pair of neighbouring edges. The edges take in every reading."""
    summaries: list[Summary] = [{} for _ in edges_s[1:]]
    shared: dict[tuple[int, float], _Times] = {}
    for channel, track in tracks.items():
        if (times := shared.get(key := (id(track.time_s), track.interval_s))) is None:
            cuts = Cuts.of(track.time_s, edges_s)
            intervals_s = [float(track.interval_s)] * len(cuts.places)
            times = shared[key] = _Times(track.time_s, cuts, intervals_s, follow_on=True)
        parts = _summaries(channel, track.values, times, [before.get(channel)], rearm_k)
        for place, part in zip(times.cuts.places, parts, strict=True):
            summaries[place][channel] = part
    return summaries


def summarise_apart(
    stretches: Sequence[tuple[Mapping[str, Track], Summary]], rearm_k: float
) -> list[Summary]:
    """Of unrelated stretches, each with the summary of what came before it."""
    places: dict[str, list[int]] = defaultdict(list)
    for place, (tracks, _) in enumerate(stretches):
        for channel in tracks:
            places[channel].append(place)
    parts = {}
    for channel, having in places.items():
        own = [stretches[place][0][channel] for place in having]
        bounds = np.cumsum([0, *map(len, own)])
        time_s = np.concatenate([track.time_s for track in own])
        values = np.concatenate([track.values for track in own])
        intervals_s = [float(track.interval_s) for track in own]
        times = _Times(time_s, Cuts(having, bounds[:-1], bounds[1:]), intervals_s, follow_on=False)
        befores = [stretches[place][1].get(channel) for place in having]
        parts[channel] = iter(_summaries(channel, values, times, befores, rearm_k))
    return [{channel: next(parts[channel]) for channel in tracks} for tracks, _ in stretches]


class _Times:
    """What the channels that were read together have in common."""

    def __init__(
        self, time_s: Floats, cuts: Cuts, intervals_s: list[float], *, follow_on: bool
    ) -> None:
        self.cuts, self.intervals_s, self.lasts = cuts, intervals_s, cuts.stops - 1
        limits_s = np.repeat(list(map(gap_limit_s, intervals_s)), cuts.stops - cuts.starts)
        held_s = held_seconds(time_s, limits_s[:-1])
        # The time from one stretch to the next belongs to neither, until they are joined.
        self.held_s = np.append(held_s, 0.0)
        self.held_s[self.lasts] = 0.0
        self.package_held_s = held_s if follow_on else self.held_s[:-1]
        self.first_s: list[float] = time_s[cuts.starts].tolist()
        self.last_s: list[float] = time_s[self.lasts].tolist()
        self.covered_s = self.totals(self.held_s)

    def totals(self, values: Floats) -> list[float]:
        totals: list[float] = np.add.reduceat(values, self.cuts.starts).tolist()
        return totals


_Befores = Sequence[ChannelSummary | None]  # of the first stretches; the others follow on


def _summaries(
    channel: str, values: Floats, times: _Times, befores: _Befores, rearm_k: float
) -> list[ChannelSummary]:
    starts, kind = times.cuts.starts, channels.kind(channel)
    return list(
        map(
            ChannelSummary,
            times.first_s,
            values[starts].tolist(),
            times.last_s,
            values[times.lasts].tolist(),
            times.intervals_s,
            times.intervals_s,
            times.covered_s,
            times.totals(values * times.held_s),
            np.minimum.reduceat(values, starts).tolist(),
            np.maximum.reduceat(values, starts).tolist(),
            _heats(values, times, befores, rearm_k) if kind == "temperature" else repeat(None),
            _counts(values, times) if kind == "counter" else repeat(None),
        )
    )


def _heats(values_c: Floats, times: _Times, befores: _Befores, rearm_k: float) -> list[Heat]:
    cuts, afresh_c = times.cuts, values_c.copy()
    for before, row, first_s in zip(befores, cuts.starts.tolist(), times.first_s, strict=False):
        afresh_c[row] = initial_package_c(before, first_s, float(values_c[row]))
    package_c = package_temperature_c(values_c, times.package_held_s, afresh_c[0], afresh_c)
    counted = count_each(values_c, cuts)
    return list(
        map(
            Heat,
            levels_of_each(values_c, times.held_s, cuts, counted, rearm_k),
            times.totals(wear_rate(values_c) * times.held_s),
            cycles_of_each(counted),
            cycles_of_each(count_each(package_c, cuts)),
        )
    )


def _counts(values: Floats, times: _Times) -> list[Count]:
    steps = np.append(increases(values[:-1], values[1:]), 0.0)
    steps[times.lasts] = 0.0
    return list(map(Count, times.totals(steps), times.totals(steps * (times.held_s == 0))))
