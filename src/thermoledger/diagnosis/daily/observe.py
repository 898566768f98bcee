"""One device's readings for one day, reduced to an Observation in a few milliseconds."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from thermoledger.diagnosis.daily import signs
from thermoledger.diagnosis.daily.observation import (
    FORMAT,
    RESPONSE_BINS,
    STEADY_BINS,
    Clocks,
    Curve,
    Ending,
    Load,
    Observation,
    Profile,
)
from thermoledger.diagnosis.daily.sampling import Tracks, counter_steps, mean_of, read_at, thinned
from thermoledger.diagnosis.findings import brief
from thermoledger.diagnosis.thermal.fit import Fit, NotIdentifiable, fit_models
from thermoledger.diagnosis.thermal.grid import (
    Grid,
    held_s,
    make_grid,
    middle,
    values_at,
)
from thermoledger.diagnosis.thermal.inlet import steadied_c
from thermoledger.history.ageing import wear_rate
from thermoledger.model import channels
from thermoledger.model.series import Floats, Series, Track

LINK_COUNTERS = (channels.NVLINK_CRC, channels.NVLINK_REPLAY, channels.NVLINK_RECOVERY)
RECENT_BUSY_S = 1800.0
USUAL_TIME_CONSTANT_S = 20.0
STEADY_BLOCK_S = 600.0
COARSE_STEP_S = 600.0
PROFILE_BLOCKS = 32
_USED = {
    *(channels.DIE, channels.INLET, channels.COOLANT, channels.POWER_W, channels.SM_CLOCK_MHZ),
    *(channels.UTILIZATION_PCT, channels.FAN_PCT, channels.FAN_RPM, channels.POWER_THROTTLE),
    *(channels.THERMAL_THROTTLE, channels.THERMAL_THROTTLE_S, channels.POWER_BRAKE),
    *(channels.HOTSPOT, channels.MEMORY, channels.LOST),
}

_Fitted = tuple[Grid, Fit | NotIdentifiable]


def is_observed(channel: str) -> bool:
    family = channels.family(channel)
    return channel in _USED or family in (*LINK_COUNTERS, channels.FAN_PCT, channels.FAN_RPM)


def observe(series: Series, day: int) -> Observation:
    """`series` has at least one track, and spans a day at most."""
    return observe_all([(series, day)])[0]


def observe_all(days: Sequence[tuple[Series, int]]) -> list[Observation]:
    """As `observe` for each, but several times faster on many short logs."""
    grids = [_grid(series.tracks) for series, _ in days]
    fits = iter(fit_models([grid for grid in grids if grid]))
    return [
        _observation(series, day, (grid, next(fits)) if grid else None)
        for (series, day), grid in zip(days, grids, strict=True)
    ]


def _grid(tracks: Tracks) -> Grid | None:
    die, power = tracks.get(channels.DIE), tracks.get(channels.POWER_W)
    return make_grid(power, die) if power and die else None


def _observation(series: Series, day: int, fitted: _Fitted | None) -> Observation:
    tracks = series.tracks
    inlet = tracks.get(channels.INLET) or tracks.get(channels.COOLANT)
    fan = _fan(tracks)
    return Observation(
        format=FORMAT,
        day=day,
        first_s=series.first_s,
        last_s=series.last_s,
        host=series.device.host,
        index=series.device.index,
        inlet_c=mean_of(thinned(inlet).values) if inlet else None,
        fan=mean_of(thinned(fan).values) if fan else None,
        clocks=_clocks(tracks),
        throttled=signs.throttled(tracks),
        braked=signs.braked(tracks),
        peaks=signs.peaks(tracks),
        gaps=signs.gaps(tracks),
        fans=signs.fans(tracks),
        lost_s=_lost_s(tracks),
        last_c={
            n: brief(tracks[n].values[-1])
            for n in (channels.DIE, *signs.GAP_SENSORS)
            if n in tracks
        },
        **_thermal(tracks, fitted),
        **_links(tracks),
    )


def _thermal(tracks: Tracks, fitted: _Fitted | None) -> dict[str, Any]:
    die, power = tracks.get(channels.DIE), tracks.get(channels.POWER_W)
    if die is None:
        return {"no_model_reason": "there are no die temperatures"}
    covered_s, die_c = float(held_s(die).sum()), thinned(die).values
    found: dict[str, Any] = {
        "covered_s": round(covered_s, 1),
        "mean_c": mean_of(die_c),
        "wear_hours": brief(wear_rate(die_c).mean() * covered_s / 3600),
    }
    found["is_coarse"] = (die.interval_s or covered_s / len(die)) >= COARSE_STEP_S
    if fitted is None:
        if power and found["is_coarse"]:
            found["load"] = _single_load(float(power.values.mean()), float(die_c.mean()))
        lack = "too few power readings beside its temperatures" if power else "no power readings"
        return found | {"no_model_reason": f"there are {lack}"}
    grid, fit = fitted
    found["profile"] = _profile(grid)
    if isinstance(fit, NotIdentifiable):
        return found | {"no_model_reason": str(fit), "load": _load(grid, None, _fan(tracks))}
    ending = Ending(brief(fit.inlet_c[-1]), fit.filtered_w)
    return found | {"model": fit.model, "ending": ending, "load": _load(grid, fit, _fan(tracks))}


def _load(grid: Grid, fit: Fit | None, fan: Track | None) -> Load:
    if fit:
        power_w, die_c = fit.effective_w, steadied_c(grid.time_s, fit.effective_w, grid.die_c)
    else:
        power_w, die_c = grid.filtered_w(np.array([USUAL_TIME_CONSTANT_S]))[0][0], grid.die_c
    speeds = values_at(fan, grid.time_s) if fan else None
    if speeds is not None and np.isnan(speeds).any():
        known = np.isfinite(speeds)
        speeds = np.interp(grid.time_s, grid.time_s[known], speeds[known]) if known.any() else None
    rows = max(1, round(min(STEADY_BLOCK_S, grid.covered_s / 20) / grid.row_s))
    whole = len(power_w) // rows * rows
    steady_w, steady_c = (v[-whole:].reshape(-1, rows).mean(axis=1) for v in (power_w, grid.die_c))
    flat_w = grid.blocks_w.ravel()
    at = (np.flatnonzero(grid.usable) + 1) * grid.blocks_w.shape[1] - 1
    white_w2 = ((flat_w[at] - flat_w[np.maximum(at - 1, 0)]) ** 2).mean() / 2
    # Bursts between sparse readings scatter a block's mean power, but not its temperature.
    # Left in, that would show a busy device at low powers which it never held.
    scatter_w2 = white_w2 / (rows * grid.blocks_w.shape[1])
    real_share = max(0.0, 1 - scatter_w2 / (steady_w.var() + 1e-9))
    steady_w = steady_w.mean() + real_share * (steady_w - steady_w.mean())
    return Load(
        mean_w=brief(power_w.mean()),
        peak_w=brief(power_w.max()),
        flicker=brief(min(1.0, white_w2 / (flat_w[at].var() + 1e-9))),
        response=curve_of(power_w, die_c, RESPONSE_BINS, speeds),
        steady=curve_of(steady_w, steady_c, STEADY_BINS),
    )


def _single_load(power_w: float, die_c: float) -> Load:
    """For a day that has one reading, as in a log of daily means."""
    one_w, one_c = np.array([power_w]), np.array([die_c])
    curves = (curve_of(one_w, one_c, bins) for bins in (RESPONSE_BINS, STEADY_BINS))
    return Load(brief(power_w), brief(power_w), 0.0, *curves)


def _profile(grid: Grid) -> Profile:
    """Blocks are a minute times a power of two, so a finer profile sums to a coarser one."""
    span_s = max(float(grid.time_s[-1] - grid.time_s[0]), 1.0)
    block_s = 60 << max(0, math.ceil(math.log2(span_s / PROFILE_BLOCKS / 60)))
    blocks = (grid.time_s // block_s).astype(np.intp)
    first = int(blocks[0])
    counts = np.bincount(blocks - first).tolist()
    sums_w, sums_c = (
        np.bincount(blocks - first, values).tolist()
        for values in (grid.blocks_w.mean(axis=1)[grid.usable], grid.die_c)
    )
    return Profile(
        block_s,
        first,
        tuple(round(total / n) if n else None for total, n in zip(sums_w, counts, strict=True)),
        tuple(round(total / n, 1) if n else None for total, n in zip(sums_c, counts, strict=True)),
    )


def curve_of(power_w: Floats, die_c: Floats, bins: int, fan: Floats | None = None) -> Curve:
    low_w = power_w.min()
    band = ((power_w - low_w) * (bins / (power_w.max() - low_w + 1e-6))).astype(np.intp)
    band = np.minimum(band, bins - 1)
    counts = np.bincount(band, minlength=bins)
    divisors = np.maximum(counts, 1)

    def means(values: Floats) -> tuple[float, ...]:
        return tuple((np.bincount(band, values, bins) / divisors).round(2).tolist())

    shares = tuple((counts / len(band)).round(4).tolist())
    return Curve(means(power_w), means(die_c), shares, None if fan is None else means(fan))


def _clocks(tracks: Tracks) -> Clocks | None:
    clock = tracks.get(channels.SM_CLOCK_MHZ)
    if clock is None or len(clock) < 2:
        return None
    sample = thinned(clock)
    busy = (read_at(tracks, channels.UTILIZATION_PCT, sample.time_s) >= signs.BUSY_PCT) & (
        sample.values > 0
    )
    for flag in (channels.THERMAL_THROTTLE, channels.POWER_THROTTLE, channels.POWER_BRAKE):
        busy &= ~(read_at(tracks, flag, sample.time_s) > 0)
    if not busy.any():
        return None
    row_s = max(middle(np.diff(sample.time_s)), 1e-3)
    time_s, clock_mhz = sample.time_s[busy], sample.values[busy]
    recent = slice(-max(3, int(RECENT_BUSY_S / row_s)), None)
    power_w = read_at(tracks, channels.POWER_W, time_s)
    # The upper quartile, so that a day which ends stuck still shows what was usual.
    usual_mhz = float(np.sort(clock_mhz)[len(clock_mhz) * 3 // 4])
    return Clocks(
        usual_mhz=usual_mhz,
        usual_w=mean_of(power_w[clock_mhz >= 0.9 * usual_mhz]),
        recent_mhz=middle(clock_mhz[recent]),
        recent_w=mean_of(power_w[recent]),
        recent_c=mean_of(read_at(tracks, channels.DIE, time_s[recent])),
        recent_s=round(len(time_s[recent]) * row_s, 1),
    )


def _lost_s(tracks: Tracks) -> float | None:
    """The start of the last run of readings that say so, unless a temperature came after it."""
    lost, die = tracks.get(channels.LOST), tracks.get(channels.DIE)
    if lost is None or not lost.values[-1] or (die and die.time_s[-1] > lost.time_s[-1]):
        return None
    return float(lost.time_s[np.flatnonzero(np.append(0, lost.values) == 0)[-1]])


def _links(tracks: Tracks) -> dict[str, Any]:
    counters = {name: t for name, t in tracks.items() if channels.family(name) in LINK_COUNTERS}
    by_link = {channels.family(name) for name in counters if "/" in name}
    watched_s, errors = 0.0, {}
    for name, track in counters.items():
        if name not in by_link:  # a total would repeat what its links say
            # Errors during a gap are counted too, so the whole span is the time watched.
            watched_s = max(watched_s, float(track.time_s[-1] - track.time_s[0]))
            if count := float(counter_steps(track).sum()):
                errors[name] = count
    return {"links_s": round(watched_s, 1), "link_errors": errors}


def _fan(tracks: Tracks) -> Track | None:
    """The same fan every day: the first by name."""
    names = [n for n in tracks if channels.family(n) in (channels.FAN_PCT, channels.FAN_RPM)]
    return tracks[min(names)] if names else None
