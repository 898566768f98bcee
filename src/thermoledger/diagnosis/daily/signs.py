"""A day's signs of a fault: its highest temperatures, sensor gaps, fans and slowdowns.

A temperature counts once it has been held for a minute in all, and for two readings. Hotspot and
memory are judged by their gap above the die at the day's highest load, so that a warm room or a hot
die does not count twice.
"""

import math

import numpy as np

from thermoledger.diagnosis.daily.observation import Braked, FanResponse, Gap, Peak, Throttled
from thermoledger.diagnosis.daily.sampling import Tracks, counter_steps, mean_of, read_at, thinned
from thermoledger.diagnosis.findings import brief
from thermoledger.diagnosis.thermal.grid import MAX_ROWS, held_s, hold_limit_s, middle, values_at
from thermoledger.model import channels
from thermoledger.model.series import Floats, Track

BUSY_PCT = 80.0
GAP_SENSORS = (channels.HOTSPOT, channels.MEMORY)
# A temperature counts once it has been held this long in all, and for two readings.
SUSTAINED_S = 60.0
_LOWEST_PEAK_C = 70.0  # no limit is lower, so cooler days need not store one
_NEAR_PEAK_K = 2.0
_LOADED_SHARE = 0.8  # of the highest sustained power
_COOLER_K = 15.0


def peaks(tracks: Tracks) -> dict[str, Peak]:
    found = {}
    for name in (channels.DIE, *GAP_SENSORS):
        track = tracks.get(name)
        if track and track.values.max() >= _LOWEST_PEAK_C:
            peak_c = _sustained(track.time_s, track.values)
            if peak_c is not None and peak_c >= _LOWEST_PEAK_C:
                near_s = track.time_s[track.values >= peak_c - _NEAR_PEAK_K]
                found[name] = Peak(brief(peak_c), round(near_s[0]), round(near_s[-1]))
    return found


def gaps(tracks: Tracks) -> dict[str, Gap]:
    """How far the hotspot and the memory run above the die, at the day's highest load."""
    found = {}
    for name in (name for name in GAP_SENSORS if name in tracks):
        sample = thinned(tracks[name])
        die_c, power_w = (
            read_at(tracks, c, sample.time_s) for c in (channels.DIE, channels.POWER_W)
        )
        has_power = bool(np.isfinite(power_w).any())
        load = power_w if has_power else sample.values
        known = np.isfinite(die_c) & np.isfinite(load)
        highest = _sustained(sample.time_s[known], load[known])
        if highest is not None:
            loaded = known & (load >= (_LOADED_SHARE * highest if has_power else highest - 5))
            gap_k, sensor_c = middle((sample.values - die_c)[loaded]), middle(sample.values[loaded])
            found[name] = Gap(round(gap_k, 1), round(sensor_c, 1), mean_of(power_w[loaded]))
    return found


def fans(tracks: Tracks) -> dict[str, FanResponse]:
    """Each measure of fan speed, while the die was at its hottest and while it was well cooler."""
    names = [name for name in (channels.FAN_PCT, channels.FAN_RPM) if name in tracks]
    if not names or channels.DIE not in tracks:
        return {}
    die, found = thinned(tracks[channels.DIE]), {}
    for name in names:
        speed = values_at(tracks[name], die.time_s)
        known = np.isfinite(speed)
        time_s, die_c, speed = die.time_s[known], die.values[known], speed[known]
        if (hot_c := _sustained(time_s, die_c)) is not None:
            hot, cool = die_c >= hot_c - _NEAR_PEAK_K, die_c <= hot_c - _COOLER_K
            found[name] = FanResponse(
                hot_c=brief(hot_c),
                hot=brief(middle(speed[hot])),
                cool=brief(middle(speed[cool])) if cool.sum() >= 2 else None,
                fastest_cool=_sustained(time_s[cool], speed[cool]),
                last_s=round(time_s[hot][-1]),
            )
    return found


def braked(tracks: Tracks) -> Braked | None:
    track = tracks.get(channels.POWER_BRAKE)
    if track is None or not (on := track.values > 0).any():
        return None
    during_s = _few(track.time_s[on])
    return Braked(
        seconds=round(float(held_s(track) @ on[:-1]), 1),
        first_s=round(track.time_s[on][0]),
        last_s=round(track.time_s[on][-1]),
        clock_mhz=mean_of(read_at(tracks, channels.SM_CLOCK_MHZ, during_s)),
    )


def throttled(tracks: Tracks) -> Throttled | None:
    """None where the device does not say whether it was slowed for heat."""
    found = slowed_intervals(tracks)
    if found is None:
        return None
    track, slowed_s, when_s = found
    slowed = slowed_s > 0
    during_s, free_s = _few(when_s[slowed]), _few(when_s[~slowed])
    if channels.UTILIZATION_PCT in tracks:
        slowed_pct = mean_of(read_at(tracks, channels.UTILIZATION_PCT, during_s)) or 100.0
        free_s = free_s[
            read_at(tracks, channels.UTILIZATION_PCT, free_s) >= BUSY_PCT * slowed_pct / 100
        ]
    elif slowed.any():  # the minutes around a throttle were busy too
        nearby = Track(during_s, during_s, hold_limit_s(track))
        free_s = free_s[np.isfinite(values_at(nearby, free_s))]
    else:  # its highest clock stands for its busy one
        clock = tracks.get(channels.SM_CLOCK_MHZ)
        return Throttled(
            0.0, free_clock_mhz=_sustained(clock.time_s, clock.values) if clock else None
        )
    free_clock_mhz = mean_of(read_at(tracks, channels.SM_CLOCK_MHZ, free_s))
    if not slowed.any():
        return Throttled(0.0, free_clock_mhz=free_clock_mhz)
    return Throttled(
        seconds=round(float(slowed_s.sum()), 1),
        die_c=mean_of(read_at(tracks, channels.DIE, during_s)),
        clock_mhz=mean_of(read_at(tracks, channels.SM_CLOCK_MHZ, during_s)),
        power_w=mean_of(read_at(tracks, channels.POWER_W, during_s)),
        free_clock_mhz=free_clock_mhz,
        free_power_w=mean_of(read_at(tracks, channels.POWER_W, free_s)),
        memory_c=mean_of(read_at(tracks, channels.MEMORY, during_s)),
        hotspot_c=mean_of(read_at(tracks, channels.HOTSPOT, during_s)),
        first_s=round(when_s[slowed][0]),
        last_s=round(when_s[slowed][-1]),
    )


def slowed_intervals(tracks: Tracks) -> tuple[Track, Floats, Floats] | None:
    """The track that tells, the seconds slowed in each interval, and a time in each."""
    counter, flag = tracks.get(channels.THERMAL_THROTTLE_S), tracks.get(channels.THERMAL_THROTTLE)
    # Some GPUs raise the flag and leave the counter at zero.
    if counter and (not flag or counter.values.max() > counter.values.min()):
        return counter, np.minimum(counter_steps(counter), held_s(counter)), counter.time_s[1:]
    return (flag, held_s(flag) * (flag.values[:-1] > 0), flag.time_s[:-1]) if flag else None


def _sustained(time_s: Floats, values: Floats) -> float | None:
    """The highest value that was reached or passed for `SUSTAINED_S`, so never one glitch."""
    if len(values) < 2:
        return None
    step_s = max(middle(np.diff(time_s[:200])), 1e-3)
    count = max(2, math.ceil(SUSTAINED_S / step_s))
    return float(np.partition(values, -count)[-count]) if count <= len(values) else None


def _few(time_s: Floats) -> Floats:
    return time_s[:: len(time_s) // MAX_ROWS + 1]
