"""What one GPU's latest day shows of a fault, beside what was usual for it before."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import msgspec

from thermoledger.diagnosis.daily.observation import (
    DAY_S,
    Braked,
    FanResponse,
    Gap,
    Observation,
    Peak,
    Throttled,
)
from thermoledger.diagnosis.daily.signs import GAP_SENSORS
from thermoledger.diagnosis.drift.change import MIN_BASELINE_DAYS
from thermoledger.diagnosis.drift.trend import BASELINE_DAYS

# An episode counts for this long, so that a fault which shows only under load does not come and go.
RECENT_S = DAY_S
_GAP_DAYS = 3
_LIKE_POWER = 0.15
_FAN_DAYS = 30

Episode = TypeVar("Episode", Throttled, Braked)


@dataclass(frozen=True, slots=True)
class GapTrend:
    latest: Gap  # at the highest load of the last three days
    usual_k: float | None  # in its first days, at a like power
    widened_k: float | None  # the least by which its last two such days exceed that


@dataclass(frozen=True, slots=True)
class FanTrend:
    latest: FanResponse
    usual: float | None  # its speed on earlier days, when the die was no hotter


@dataclass(frozen=True, slots=True)
class Symptoms:
    peaks: dict[str, Peak]
    gaps: dict[str, GapTrend]
    fans: dict[str, FanTrend]
    throttled: Throttled | None
    braked: Braked | None


def symptoms_of(observations: Sequence[Observation], since_s: float) -> Symptoms:
    """Only what came after `since_s`, the latest job or move, counts."""
    after_s = max(since_s, observations[-1].last_s - RECENT_S)
    recent = observations[-2:]
    current = [o for o in observations if o.first_s >= since_s]
    peaks = [
        (name, peak) for o in recent for name, peak in o.peaks.items() if peak.last_s > after_s
    ]
    fans = [(name, fan) for o in recent for name, fan in o.fans.items() if fan.last_s > after_s]
    # Of each sensor's two days the hotter comes last, and so is the one that is kept.
    peaks.sort(key=lambda pair: pair[1].value_c)
    fans.sort(key=lambda pair: pair[1].hot_c)
    return Symptoms(
        peaks=dict(peaks),
        gaps={name: trend for name in GAP_SENSORS if (trend := _gap_trend(current, name))},
        fans={
            name: FanTrend(fan, _usual_fan(observations, name, fan))
            for name, fan in dict(fans).items()
        },
        throttled=_joined((o.throttled for o in recent), after_s),
        braked=_joined((o.braked for o in recent), after_s),
    )


def _joined(days: Iterable[Episode | None], after_s: float) -> Episode | None:
    """The longest of the recent episodes, with the duration and the span of them all."""
    found = [day for day in days if day and day.seconds and day.last_s > after_s]
    if not found:
        return None
    return msgspec.structs.replace(
        max(found, key=lambda day: day.seconds),
        seconds=sum(day.seconds for day in found),
        first_s=found[0].first_s,
        last_s=found[-1].last_s,
    )


def _gap_trend(observations: Sequence[Observation], name: str) -> GapTrend | None:
    lately = [o.gaps[name] for o in observations[-_GAP_DAYS:] if name in o.gaps]
    if not lately:
        return None
    highest_w = max(gap.power_w or 0 for gap in lately)

    def is_alike(gap: Gap) -> bool:
        return abs((gap.power_w or 0) - highest_w) <= _LIKE_POWER * highest_w

    latest = [gap for gap in lately if is_alike(gap)][-1]
    if not latest.power_w:
        return GapTrend(latest, None, None)
    # The gap is a resistance times the power, so small differences of power are scaled out.
    gaps_k = [
        gap.gap_k * latest.power_w / gap.power_w
        for o in observations
        if (gap := o.gaps.get(name)) and gap.power_w and is_alike(gap)
    ]
    baseline_k = sorted(gaps_k[:-2][:BASELINE_DAYS])
    if len(baseline_k) < MIN_BASELINE_DAYS:
        return GapTrend(latest, None, None)
    usual_k = baseline_k[len(baseline_k) // 2]
    return GapTrend(latest, usual_k, min(gaps_k[-2:]) - usual_k)


def _usual_fan(observations: Sequence[Observation], name: str, latest: FanResponse) -> float | None:
    """From its first days and its latest, so that a lasting fault does not become the usual."""
    days = (*observations[:BASELINE_DAYS], *observations[-_FAN_DAYS:])
    earlier = (fan for o in days if (fan := o.fans.get(name)) and fan.last_s < latest.last_s)
    speeds = [fan.hot for fan in earlier if fan.hot_c <= latest.hot_c]
    return max(filter(None, (*speeds, latest.fastest_cool)), default=None)
