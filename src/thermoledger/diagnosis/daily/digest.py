"""All that diagnosis needs from one device's own past, small enough to keep for a whole fleet.

Past 1,000 devices, a digest keeps every day of the last six weeks and ever fewer older ones. A
baseline that old is coarser, so a fault that began in its first month and was ignored for months
can fade into it.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from thermoledger.diagnosis.daily.observation import Clocks, Ending, Observation, Throttled
from thermoledger.diagnosis.daily.symptoms import Symptoms, symptoms_of
from thermoledger.diagnosis.drift.trend import Trend, trend_of
from thermoledger.diagnosis.links.fabric import LinkTrend, errors_per_hour, link_trends
from thermoledger.diagnosis.peers.operating import Operating, operating_of
from thermoledger.diagnosis.peers.positions import Stay, stays_of
from thermoledger.diagnosis.thermal.grid import middle
from thermoledger.diagnosis.thermal.model import ThermalModel
from thermoledger.diagnosis.upkeep.maintenance import Job
from thermoledger.diagnosis.upkeep.repairs import Repair, repairs_of

MODEL_KEPT_DAYS = 30
_MODELS_COMPARED = 3
WHOLE_DAYS = 42
# Less than this share of a usual day is too few loads, and too much of one hour's weather.
_ENOUGH_OF_A_DAY = 0.5


@dataclass(frozen=True, slots=True)
class Digest:
    last_s: float
    model: ThermalModel | None
    no_model_reason: str | None
    ending: Ending | None
    peak_w: float | None  # on days whose load varied, so that idling is not taken for full load
    trend: Trend | None
    operating: Operating | None
    clocks: Clocks | None
    fastest: Clocks | None
    throttled_days: list[Throttled] | None  # None where it never said whether it was throttled
    free_clock_mhz: float | None  # lately, while busy and not slowed for heat
    threshold_c: float
    symptoms: Symptoms
    lost_s: float | None
    last_c: dict[str, float]
    link_trends: list[LinkTrend]
    link_errors_per_hour: float | None
    stays: list[Stay]
    inlet_c: dict[int, float]  # measured, by day
    fan: dict[int, float]
    repairs: Sequence[Repair] = ()


def digest(
    device_id: str,
    observations: Sequence[Observation],
    jobs: Sequence[Job],
    threshold_c: float,
    *,
    with_trend: bool = True,
) -> Digest:
    """`observations` is not empty, and in the order of time. `jobs` are those on this device."""
    latest = observations[-1]
    stays = stays_of(device_id, observations)
    # A proven repair or a move to another host makes a new device of it, thermally. A new index
    # need not: GPUs are renumbered when one of them is lost.
    moved_s = max((o.last_s for o in observations if o.host != latest.host), default=-float("inf"))
    repairs = repairs_of(observations, jobs, moved_s)
    since_s = max([moved_s, *(each.time_s for each in repairs if each.starts_baseline)])
    here = [o for o in observations if o.first_s >= moved_s]
    current = [o for o in observations if o.first_s >= since_s]
    chosen = _typical_fit(current) or _typical_fit(observations)
    model = chosen.model if chosen else None
    told = [o.throttled for o in observations if o.throttled]
    clocks = [o.clocks for o in observations if o.clocks]
    lately = [o.clocks for o in observations[-2:] if o.clocks]
    return Digest(
        last_s=latest.last_s,
        model=model,
        no_model_reason=None if model else f"not identifiable: {latest.no_model_reason}",
        ending=latest.ending if chosen is latest else None,
        peak_w=max((o.load.peak_w for o in observations if o.load and o.model), default=None),
        trend=trend_of(_long_enough(here), since_s) if with_trend else None,
        operating=operating_of(current) if current else None,
        clocks=lately[-1] if lately else None,
        fastest=max(clocks, key=lambda day: day.usual_mhz, default=None),
        throttled_days=[day for day in told if day.seconds] if told else None,
        free_clock_mhz=next(filter(None, (day.free_clock_mhz for day in reversed(told))), None),
        threshold_c=threshold_c,
        symptoms=symptoms_of(observations, since_s),
        last_c=next((o.last_c for o in reversed(observations) if o.last_c), {}),
        lost_s=_lost_since_s(observations),
        link_trends=link_trends(observations),
        link_errors_per_hour=errors_per_hour(observations),
        stays=stays,
        repairs=repairs,
        inlet_c={o.day: o.inlet_c for o in observations if o.inlet_c is not None},
        fan={o.day: o.fan for o in observations if o.fan is not None},
    )


def thinned(whole: Digest, today: int) -> Digest:
    """Drops more and more of the old days, so that years of a large fleet fit in memory.

    Every device keeps the same days, and so each can still be compared with its neighbours.
    """
    trend = whole.trend
    kept = [_is_kept(day, today) for day in trend.days.tolist()] if trend else []
    return replace(
        whole,
        trend=trend.on_days(np.array(kept)) if trend and any(kept) else None,
        inlet_c={day: value for day, value in whole.inlet_c.items() if _is_kept(day, today)},
        fan={day: value for day, value in whole.fan.items() if _is_kept(day, today)},
    )


def _lost_since_s(observations: Sequence[Observation]) -> float | None:
    since_s = None
    for day in reversed(observations):
        if day.lost_s is None:
            break
        since_s = day.lost_s
        if day.lost_s > day.first_s:
            break
    return since_s


def _is_kept(day: int, today: int) -> bool:
    """Every day lately, then one in 4, and half as many each time that the age doubles."""
    periods = max(today - day, 0) // WHOLE_DAYS
    return not periods or day % (2 << periods.bit_length()) == 0


def _long_enough(observations: list[Observation]) -> list[Observation]:
    """Leaves out the last day while it has only just begun."""
    earlier_s = np.array([o.covered_s for o in observations[-8:-1]])
    begun = len(earlier_s) and observations[-1].covered_s < _ENOUGH_OF_A_DAY * middle(earlier_s)
    return observations[:-1] if begun else observations


def _typical_fit(observations: Sequence[Observation]) -> Observation | None:
    """The latest fit, unless one just before it is far more certain, as early in a day."""
    recent = [o for o in observations if o.day > observations[-1].day - MODEL_KEPT_DAYS]
    fits = [(o, o.model.uncertainty) for o in recent if o.model][-_MODELS_COMPARED:]
    least = min((uncertainty for _, uncertainty in fits), default=0.0)
    return next((o for o, own in reversed(fits) if own <= max(2 * least, 0.02)), None)
