"""What is remembered of a stretch of readings.

Summaries of consecutive stretches join into exactly the summary of the whole, because each keeps
its first and last reading and its rainflow residue. The store encodes these classes field by
field: changing one changes the stored format.
"""

import math
import operator
from collections.abc import Iterable, Mapping, Sequence
from itertools import pairwise

import msgspec
import numpy as np
from msgspec.structs import replace

from thermoledger.history.ageing import wear_rate
from thermoledger.history.cycles import Cycles, cycles_of, joined_residues
from thermoledger.history.levels import Levels, levels_of
from thermoledger.history.lowpass import lowpass
from thermoledger.history.rainflow import count_cycles
from thermoledger.model import channels
from thermoledger.model.series import MIN_GAP_S, Floats, Track, gap_limit_s

PACKAGE_TAU_S = 30.0
REARM_K = 3.0
# Dates are floats, so an interval of exactly the gap limit can come out a hair longer.
ROUNDING_S = 1e-5
_NOTHING = np.zeros(0)


class Heat(msgspec.Struct, frozen=True, array_like=True, gc=False):
    levels: Levels
    wear_s: float
    cycles: Cycles
    package_cycles: Cycles  # on the low-passed temperature, whose latest value ends its residue


class Count(msgspec.Struct, frozen=True, array_like=True, gc=False):
    increase: float
    increase_in_gaps: float


class ChannelSummary(msgspec.Struct, frozen=True, array_like=True, gc=False):
    first_s: float
    first_value: float
    last_s: float
    last_value: float
    last_interval_s: float
    resolution_s: float  # the coarsest usual interval
    covered_s: float
    integral: float
    low: float
    high: float
    heat: Heat | None = None  # temperatures only
    count: Count | None = None  # counters only

    @property
    def mean(self) -> float:
        return self.integral / self.covered_s if self.covered_s else (self.low + self.high) / 2

    def holds_until(self, time_s: float) -> bool:
        """Whether its last reading holds until a next one at this time."""
        held_s = time_s - self.last_s - ROUNDING_S
        return held_s <= MIN_GAP_S or held_s <= gap_limit_s(self.last_interval_s)


Summary = dict[str, ChannelSummary]


def summarise(
    tracks: Mapping[str, Track], before: Summary | None = None, rearm_k: float = REARM_K
) -> Summary:
    """These readings alone. `before` only tells how warm the package already was."""
    summary = {}
    held_by_times: dict[tuple[int, float], Floats] = {}
    for channel, track in tracks.items():
        shared = id(track.time_s), track.interval_s
        if shared not in held_by_times:
            held_by_times[shared] = held_seconds(track.time_s, gap_limit_s(track.interval_s))
        previous = before.get(channel) if before else None
        summary[channel] = _summarise(channel, track, held_by_times[shared], previous, rearm_k)
    return summary


def join(summaries: Iterable[Summary], rearm_k: float = REARM_K) -> Summary:
    """The summary of stretches that follow one another, channel by channel, without overlap."""
    parts: dict[str, list[ChannelSummary]] = {}
    for summary in summaries:
        for channel, part in summary.items():
            parts.setdefault(channel, []).append(part)
    return {channel: _join(found, rearm_k) for channel, found in parts.items()}


def extend(summary: Summary, tracks: Mapping[str, Track], rearm_k: float = REARM_K) -> Summary:
    """The summary with later readings added."""
    return join([summary, summarise(tracks, summary, rearm_k)], rearm_k)


def lone_reading(channel: str, time_s: float, value: float, interval_s: float) -> ChannelSummary:
    """What `summarise` gives for one reading with nothing before it, at a fraction of the cost."""
    kind, heat = channels.kind(channel), None
    if kind == "temperature":
        cycles = Cycles(_NOTHING, 0.0, np.array([value]))
        heat = Heat(Levels(_NOTHING, _NOTHING, _NOTHING, _NOTHING), 0.0, cycles, cycles)
    count = Count(0.0, 0.0) if kind == "counter" else None
    return ChannelSummary(
        time_s, value, time_s, value, interval_s, interval_s, 0.0, 0.0, value, value, heat, count
    )


def held_until(channel: str, summary: ChannelSummary, time_s: float) -> ChannelSummary:
    """The summary's last reading again at a later time, with the package as warm as by then."""
    held = lone_reading(channel, time_s, summary.last_value, summary.last_interval_s)
    if held.heat is None:
        return held
    package_c = initial_package_c(summary, time_s, summary.last_value)
    heat = replace(held.heat, package_cycles=Cycles(_NOTHING, 0.0, np.array([package_c])))
    return replace(held, heat=heat)


def latest_parts(summaries: Iterable[Summary]) -> Summary:
    """Each channel's last part. As the `before` of later readings, it is as good as the join."""
    latest: Summary = {}
    for summary in summaries:
        latest |= summary
    return latest


def held_seconds(time_s: Floats, limit_s: float | Floats) -> Floats:
    """How long each reading but the last holds: 0 before a gap."""
    held_s = time_s[1:] - time_s[:-1]
    held_s[held_s > limit_s + ROUNDING_S] = 0.0
    return held_s


def _summarise(
    channel: str, track: Track, held_s: Floats, before: ChannelSummary | None, rearm_k: float
) -> ChannelSummary:
    values, kind = track.values, channels.kind(channel)
    low, high = float(values.min()), float(values.max())
    count = None
    if kind == "counter":
        count = _count(values[:-1], values[1:], held_s) if low < high else Count(0.0, 0.0)
    return ChannelSummary(
        first_s=float(track.time_s[0]),
        first_value=float(values[0]),
        last_s=float(track.time_s[-1]),
        last_value=float(values[-1]),
        last_interval_s=float(track.interval_s),
        resolution_s=float(track.interval_s),
        covered_s=float(held_s.sum()),
        integral=_dot(values[:-1], held_s),
        low=low,
        high=high,
        heat=_heat(track, held_s, before, rearm_k) if kind == "temperature" else None,
        count=count,
    )


def _heat(track: Track, held_s: Floats, before: ChannelSummary | None, rearm_k: float) -> Heat:
    held_c = track.values[:-1]
    counted = count_cycles(track.values)
    initial_c = initial_package_c(before, float(track.time_s[0]), float(track.values[0]))
    return Heat(
        levels_of(held_c, held_s, counted.ends, rearm_k),
        _dot(wear_rate(held_c), held_s),
        cycles_of(counted),
        cycles_of(
            count_cycles(package_temperature_c(track.values, held_s, initial_c, track.values))
        ),
    )


def initial_package_c(before: ChannelSummary | None, time_s: float, value_c: float) -> float:
    if not (before and before.heat and before.holds_until(time_s)):
        return value_c
    lag_k = float(before.heat.package_cycles.residue_c[-1]) - before.last_value
    return before.last_value + lag_k * math.exp((before.last_s - time_s) / PACKAGE_TAU_S)


def package_temperature_c(
    values_c: Floats, held_s: Floats, initial_c: float, afresh_c: Floats
) -> Floats:
    """After a gap the filter starts afresh, as if that row of `afresh_c` had held for ever."""
    gaps = held_s == 0
    if not gaps.any():
        return lowpass(held_s, values_c[:-1], PACKAGE_TAU_S, initial_c)
    held_c = np.where(gaps, afresh_c[1:], values_c[:-1])
    return lowpass(np.where(gaps, np.inf, held_s), held_c, PACKAGE_TAU_S, initial_c)


def increases(earlier: Floats, later: Floats) -> Floats:
    """A counter that fell was reset, and has counted up from zero since."""
    return np.where(later < earlier, later, later - earlier)


def _count(earlier: Floats, later: Floats, held_s: Floats) -> Count:
    steps = increases(earlier, later)
    return Count(float(steps.sum()), float(steps[held_s == 0].sum()))


def _join(parts: Sequence[ChannelSummary], rearm_k: float) -> ChannelSummary:
    if len(parts) == 1:
        return parts[0]
    held_s = [
        apart_s if (apart_s := b.first_s - a.last_s) <= MIN_GAP_S or a.holds_until(b.first_s) else 0
        for a, b in pairwise(parts)
    ]
    held = [part.last_value for part in parts[:-1]]
    heats = [part.heat for part in parts if part.heat]
    low, high = min([part.low for part in parts]), max([part.high for part in parts])
    count = None
    if parts[0].count:
        count = _join_counts(parts, held_s) if low < high else Count(0.0, 0.0)
    return ChannelSummary(
        first_s=parts[0].first_s,
        first_value=parts[0].first_value,
        last_s=parts[-1].last_s,
        last_value=parts[-1].last_value,
        last_interval_s=parts[-1].last_interval_s,
        resolution_s=max([part.resolution_s for part in parts]),
        covered_s=sum([part.covered_s for part in parts]) + sum(held_s),
        integral=sum([part.integral for part in parts]) + sum(map(operator.mul, held, held_s)),
        low=low,
        high=high,
        heat=_join_heat(heats, np.array(held), np.array(held_s, float), rearm_k) if heats else None,
        count=count,
    )


def _join_heat(parts: list[Heat], held_c: Floats, held_s: Floats, rearm_k: float) -> Heat:
    die = [part.cycles for part in parts]
    package = [part.package_cycles for part in parts]
    counted = count_cycles(joined_residues(die))
    return Heat(
        levels_of(held_c, held_s, counted.ends, rearm_k, [part.levels for part in parts]),
        sum(part.wear_s for part in parts) + _dot(wear_rate(held_c), held_s),
        cycles_of(counted, die),
        cycles_of(count_cycles(joined_residues(package)), package),
    )


def _join_counts(parts: Sequence[ChannelSummary], held_s: list[float]) -> Count:
    counts = [part.count for part in parts if part.count]
    ends = np.array([(part.first_value, part.last_value) for part in parts])
    between = _count(ends[:-1, 1], ends[1:, 0], np.array(held_s))
    return Count(
        sum([count.increase for count in counts]) + between.increase,
        sum([count.increase_in_gaps for count in counts]) + between.increase_in_gaps,
    )


def _dot(values: Floats, weights: Floats) -> float:
    # Not `@`: waking BLAS's threads costs more than the sum.
    return float(np.einsum("i,i", values, weights))
