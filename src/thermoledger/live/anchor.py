"""What the head takes from a device's stored history, so that it can slide the window alone.

The window is cut in two. Its newer part only grows, as readings arrive. Its oldest part is about
to leave, so what will remain of it at each of the next steps is worked out beforehand.
"""

from dataclasses import dataclass

import numpy as np

from thermoledger.history.figures import PeriodFigures, SensorFigures
from thermoledger.history.summary import ChannelSummary, Summary
from thermoledger.history.thresholds import Thresholds
from thermoledger.live.accrual import Accrual, hold_ms
from thermoledger.live.table import Array, whole_ms
from thermoledger.model.series import Series, Track

STEPS = 48  # for which an anchor lasts


@dataclass(frozen=True, slots=True)
class Plan:
    """The times that an anchor covers."""

    at_ms: float
    step_ms: float
    window_ms: float

    @property
    def steps(self) -> int:
        """Fewer in a short window, where what is to leave later has not been read yet."""
        return min(STEPS, int(self.window_ms / 2 // self.step_ms))

    @property
    def start_ms(self) -> float:
        return self.at_ms - self.window_ms

    @property
    def cut_ms(self) -> float:
        """Where the window's newer part begins."""
        return self.start_ms + self.steps * self.step_ms


@dataclass(frozen=True, slots=True)
class ChannelAnchor:
    accrual: Accrual
    lifetime: ChannelSummary
    lifetime_totals: list[float]
    newer: ChannelSummary | None
    newer_totals: list[float]
    # A row for each step: the totals that remain and, for a temperature, the high and the low.
    remaining: Array
    figures: tuple[SensorFigures | None, SensorFigures | None]  # the window's and the lifetime's


@dataclass(frozen=True, slots=True)
class Anchor:
    plan: Plan
    channels: dict[str, ChannelAnchor]


def anchor_from(
    plan: Plan,
    oldest: Series,
    newer: Summary,
    lifetime: Summary,
    figures: tuple[PeriodFigures, PeriodFigures],
    thresholds: Thresholds,
) -> Anchor:
    """`oldest` has the readings before the cut, from some time before the window's start."""
    starts_ms = plan.start_ms + plan.step_ms * np.minimum(np.arange(STEPS + 1), plan.steps)
    anchored = {}
    for channel, whole in lifetime.items():
        if accrual := Accrual.of(channel, thresholds):
            part = newer.get(channel)
            anchored[channel] = ChannelAnchor(
                accrual,
                whole,
                _totals(accrual, whole),
                part,
                _totals(accrual, part) if part else [0.0] * accrual.width,
                _remaining(accrual, oldest.tracks.get(channel), part, starts_ms),
                (figures[0].sensors.get(channel), figures[1].sensors.get(channel)),
            )
    return Anchor(plan, anchored)


def nothing_remaining(accrual: Accrual) -> Array:
    extremes = [-np.inf, np.inf] if accrual.kind == "temperature" else []
    return np.tile(np.array([0.0] * accrual.width + extremes, np.float32), (STEPS + 1, 1))


def _totals(accrual: Accrual, part: ChannelSummary) -> list[float]:
    covered_ms = float(round(1000 * part.covered_s))
    if part.heat:
        levels, threshold_c = part.heat.levels, accrual.threshold_c
        above_ms = float(round(1000 * levels.seconds_above(threshold_c)))
        excess = 1000 * levels.degree_seconds_above(threshold_c)
        return [covered_ms, 1000 * part.integral, above_ms, excess, 1000 * part.heat.wear_s]
    if not part.count:
        return [covered_ms, 1000 * part.integral]
    if accrual.kind == "errors":
        return [float(part.last_s > part.first_s), part.count.increase]
    return [covered_ms, part.count.increase - part.count.increase_in_gaps]


def _remaining(
    accrual: Accrual, oldest: Track | None, newer: ChannelSummary | None, starts_ms: Array
) -> Array:
    """What lies between each start and the first reading of the newer part."""
    remaining = nothing_remaining(accrual)
    if oldest is None:
        return remaining
    time_ms, values = whole_ms(oldest.time_s), oldest.values
    if newer:
        time_ms = np.append(time_ms, whole_ms(newer.first_s))
        values = np.append(values, newer.first_value)
    length_ms = time_ms[1:] - time_ms[:-1]
    held = length_ms <= hold_ms(oldest.interval_s)
    # A reading stays in the window for as long as it holds into it.
    stays_until_ms = np.append(np.where(held, time_ms[1:] - 1, time_ms[:-1]), time_ms[-1])
    first_kept = stays_until_ms.searchsorted(starts_ms)
    from_each = np.zeros((accrual.width, len(time_ms) + 1))
    growth = np.array(accrual.over(values[:-1], values[1:], length_ms, held))
    from_each[:, :-2] = growth[:, ::-1].cumsum(axis=1)[:, ::-1]
    for total, column in enumerate(from_each):
        if accrual.is_timed(total):
            remaining[:, total] = np.interp(starts_ms, time_ms, column[:-1])
        else:
            remaining[:, total] = column[first_kept]
    if accrual.kind == "temperature":
        for place, extreme, nothing in ((-2, np.maximum, -np.inf), (-1, np.minimum, np.inf)):
            from_here = extreme.accumulate(np.append(values, nothing)[::-1])[::-1]
            remaining[:, place] = from_here[first_kept]
    return remaining
