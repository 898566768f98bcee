"""What the ageing simulator leaves out: the hotspot, the memory, throttling and the power brake."""

from dataclasses import dataclass

import numpy as np

from thermoledger.model import channels
from thermoledger.model.series import Floats, Series, Track
from thermoledger.sim.ageing import DAY_S

SLOWDOWN_C = 87.0
CLOCK_MHZ = 1980.0
_ABOVE_DIE_K_PER_W = {channels.HOTSPOT: 0.015, channels.MEMORY: 0.007}
_BRAKED_SHARE = 0.5  # of the clock and of the power


@dataclass(frozen=True, slots=True)
class LostContact:
    """A part that runs further above the die each day."""

    device_id: str
    sensor: str
    start_s: float
    k_per_w_per_day: float


@dataclass(frozen=True, slots=True)
class Brake:
    host: str
    start_s: float
    end_s: float


def above_die_k_per_w(
    device_id: str, time_s: Floats, faults: list[LostContact]
) -> dict[str, Floats]:
    found = {name: np.full(len(time_s), usual) for name, usual in _ABOVE_DIE_K_PER_W.items()}
    for fault in (each for each in faults if each.device_id == device_id):
        found[fault.sensor] += fault.k_per_w_per_day * (time_s - fault.start_s).clip(0) / DAY_S
    return found


def with_symptoms(
    series: Series, inlet_c: float, faults: list[LostContact], brake: Brake
) -> Series:
    """A GPU that would pass its limit lowers its power and its clock instead."""
    die = series.tracks[channels.DIE]
    time_s, rise_k = die.time_s, (die.values - inlet_c).clip(1)
    is_slowed = die.values > SLOWDOWN_C
    is_braked = (
        (series.device.host == brake.host) & (brake.start_s <= time_s) & (time_s < brake.end_s)
    )
    share = np.where(is_braked, _BRAKED_SHARE, ((SLOWDOWN_C - inlet_c) / rise_k).clip(max=1))
    die_c = np.rint(die.values - (1 - share) * rise_k)
    power_w = (share * series.tracks[channels.POWER_W].values).round(1)
    values = {
        channels.DIE: die_c,
        channels.POWER_W: power_w,
        channels.SM_CLOCK_MHZ: np.rint(share * CLOCK_MHZ),
        channels.THERMAL_THROTTLE: (is_slowed & ~is_braked).astype(float),
        channels.POWER_BRAKE: is_braked.astype(float),
    }
    for name, k_per_w in above_die_k_per_w(series.device.id, time_s, faults).items():
        values[name] = np.rint(die_c + k_per_w * power_w)
    tracks = {name: Track(time_s, own, die.interval_s) for name, own in values.items()}
    return Series(series.device, series.tracks | tracks)
