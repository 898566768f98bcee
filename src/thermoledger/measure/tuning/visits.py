"""From the visits of a live sweep, and the readings during them, to one point for each setting."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from thermoledger.diagnosis.findings import brief
from thermoledger.measure.run_fit import Estimate
from thermoledger.measure.runs import Run
from thermoledger.measure.tuning.points import Point, Result
from thermoledger.model import channels
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.series import Floats

Phase = Literal["main", "prefill"]
# Drivers average the power over about a second, so the first readings belong to what came before.
_POWER_LAG_S = 1.0
_MOMENTS = 64


@dataclass(frozen=True, slots=True)
class Work:
    """What the load got done between two times."""

    start_s: float
    end_s: float
    amount: float

    @property
    def speed(self) -> float:
        return self.amount / (self.end_s - self.start_s)

    def moments_s(self) -> Floats:
        lag_s = min(_POWER_LAG_S, (self.end_s - self.start_s) / 3)
        # Clear of the end too, where the nearest reading may be the next visit's.
        return np.linspace(self.start_s + lag_s, self.end_s - lag_s / 2, _MOMENTS)


@dataclass(frozen=True, slots=True)
class Visit:
    setting: float
    phase: Phase
    work: Work


def points_of(visits: Sequence[Visit], runs: Sequence[Run]) -> list[Point]:
    """The highest setting first. `runs` are those of the GPUs that did the work."""
    main, prefill = (_by_setting(visits, phase) for phase in ("main", "prefill"))
    results, prefills = _results(main, runs), _results(prefill, runs)
    return [
        Point(
            setting=setting,
            result=results[setting],
            prefill=prefills.get(setting),
            clock_mhz=loaded_clock_mhz(main[setting], runs),
            visits=len(main[setting]),
        )
        for setting in sorted(main, reverse=True)
    ]


def loaded_clock_mhz(works: Sequence[Work], runs: Sequence[Run]) -> float | None:
    """Of the fastest GPU."""
    moments_s = np.concatenate([work.moments_s() for work in works])
    clocks_mhz = [run.mean(channels.SM_CLOCK_MHZ, moments_s) for run in runs]
    return max((round(mhz) for mhz in clocks_mhz if mhz), default=None)


def _by_setting(visits: Sequence[Visit], phase: str) -> dict[float, list[Work]]:
    found: dict[float, list[Work]] = {}
    for visit in visits:
        if visit.phase == phase:
            found.setdefault(visit.setting, []).append(visit.work)
    return found


def _results(works: dict[float, list[Work]], runs: Sequence[Run]) -> dict[float, Result]:
    speeds = _means([[work.speed for work in own] for own in works.values()])
    powers = _means([[_power_w(work, runs) for work in own] for own in works.values()])
    results = {}
    for (setting, own), speed, power in zip(works.items(), speeds, powers, strict=True):
        hottest = max(filter(None, (_settled_c(own, run) for run in runs)), default=None)
        results[setting] = Result(
            speed=float(f"{speed[0]:.5g}"),
            speed_error=speed[1],
            power_w=round(power[0], 1),
            power_error_w=power[1],
            settled_c=hottest and round(hottest.value, 1),
            settled_range_c=hottest and (round(hottest.low, 1), round(hottest.high, 1)),
        )
    return results


def _means(groups: list[list[float]]) -> list[tuple[float, float | None]]:
    """Each group's mean and error. A few visits say little of their scatter, so it is pooled."""
    means = [float(np.mean(group)) for group in groups]
    freedom = sum(len(group) - 1 for group in groups)
    if not freedom:
        return [(mean, None) for mean in means]
    squares = sum((v / m - 1) ** 2 for group, m in zip(groups, means, strict=True) for v in group)
    return [
        (mean, brief(mean * math.sqrt(squares / freedom / len(group))))
        for group, mean in zip(groups, means, strict=True)
    ]


def _power_w(work: Work, runs: Sequence[Run]) -> float:
    powers_w = [run.mean(channels.POWER_W, work.moments_s()) for run in runs]
    if not all(powers_w):
        raise ThermoledgerError("a GPU gave no power reading, so the settings cannot be compared")
    return sum(filter(None, powers_w))


def _settled_c(works: Sequence[Work], run: Run) -> Estimate | None:
    moments_s = [work.moments_s() for work in works]
    power_w = run.mean(channels.POWER_W, np.concatenate(moments_s))
    if run.fit is None or power_w is None:
        return None
    time_s = run.fit.grid.time_s
    rows = np.any([(time_s >= own[0]) & (time_s <= own[-1]) for own in moments_s], axis=0)
    return run.fit.settled_c(power_w, rows) if rows.any() else None
