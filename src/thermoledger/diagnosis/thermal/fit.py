"""Identify a thermal model from power and temperature, or say why that cannot be done.

The fit minimises the error of a free run, because regressing on past temperatures is biased by
their rounding. Time constants are searched; resistances and a wandering inlet are solved for.
"""

from dataclasses import dataclass, replace

import numpy as np

from thermoledger.diagnosis.findings import brief
from thermoledger.diagnosis.thermal.grid import Grid, make_grid
from thermoledger.diagnosis.thermal.inlet import Inlet
from thermoledger.diagnosis.thermal.model import ThermalModel
from thermoledger.model.series import Floats, Track

INLET_KNOT_S = 1800.0
MIN_ROWS = 30
MIN_SIGNAL_K = 1.5
MAX_UNCERTAINTY = 0.10
SPAN_IN_TIME_CONSTANTS = 10
MAX_TIME_CONSTANT_S = 600.0
MIN_SPAN_S = 300.0
SHORT_LOG_S = 3 * 3600.0
_COARSE_TIME_CONSTANTS = 10
_MAX_REFINEMENTS = 3
_MIN_POLE_RATIO = 3.0
_SECOND_POLE_GAIN = 0.02  # the share of the squared error that a second pole must remove
_ERROR_BLOCKS = 16
# Loggers differ in whether a row's power led up to its temperature (0) or follows it (1).
_DELAYS = np.array([0.0, 0.5, 1.0])


class NotIdentifiable(Exception):
    """The readings cannot fix a model. The message says why."""


@dataclass(frozen=True, slots=True)
class Fit:
    model: ThermalModel
    delays: tuple[float, ...]  # of each pole, in steps
    effective_w: Floats  # at each row, the steady power that would give the same rise
    inlet_c: Floats  # at each row
    filtered_w: tuple[float, ...]  # each pole's state at the end


@dataclass(frozen=True, slots=True)
class _Poles:
    taus_s: Floats
    delays: Floats
    filtered_w: Floats  # (pole, row), with the delay applied
    final_w: Floats
    squared_error: float


def fit_model(grid: Grid) -> Fit:
    """Raises NotIdentifiable."""
    if len(grid.time_s) < MIN_ROWS or grid.covered_s < MIN_SPAN_S:
        raise NotIdentifiable(
            f"{grid.covered_s:.0f} s of readings are too few; "
            f"it takes {MIN_SPAN_S:.0f} s and {MIN_ROWS} readings"
        )
    if (spread_k := float(grid.die_c.std())) < MIN_SIGNAL_K:
        raise NotIdentifiable(
            f"the temperature varies by only {spread_k:.1f} K; it takes changes of load "
            f"that move it by {MIN_SIGNAL_K} K"
        )
    inlet = Inlet(grid.time_s, INLET_KNOT_S)
    longest_s = min(grid.covered_s / SPAN_IN_TIME_CONSTANTS, MAX_TIME_CONSTANT_S)
    shortest_s = min(max(grid.step_s / 5, 0.1), longest_s / 10)
    coarse_s = np.geomspace(shortest_s, longest_s, _COARSE_TIME_CONSTANTS)
    tried = [(_best_poles(each, inlet, coarse_s), each) for each in _possible_starts(grid)]
    poles, grid = min(tried, key=lambda pair: pair[0].squared_error)
    found_s = poles.taus_s
    nearby = (coarse_s[1] / coarse_s[0]) ** np.linspace(-0.6, 0.6, 7)
    for _ in range(_MAX_REFINEMENTS):
        fine_s = np.outer(found_s, nearby).clip(shortest_s, longest_s)
        poles = _best_poles(grid, inlet, np.sort(fine_s.ravel()))
        found_s, edges_s = poles.taus_s, set(fine_s[:, [0, -1]].flat) - {shortest_s, longest_s}
        if edges_s.isdisjoint(found_s):  # else the best may lie beyond what was searched
            break
    fit = _solve(grid, inlet, poles)
    model = fit.model
    slow_share = model.resistances_k_per_w[-1] / model.resistance_k_per_w
    if model.time_constants_s[-1] > 0.99 * longest_s and slow_share > 0.5:
        raise NotIdentifiable(
            f"the temperature takes over {longest_s:.0f} s to follow the power, "
            "which is too slow for these readings to measure"
        )
    return fit


def free_run_c(fit: Fit, power: Track) -> Floats:
    """The temperature at each reading of `power`, from power alone and the fit's mean inlet."""
    grid = make_grid(power, power, max_rows=len(power))
    if grid is None:
        raise NotIdentifiable("there is too little power to run on")
    now_w, before_w = grid.filtered_w(np.array(fit.model.time_constants_s))
    filtered_w = now_w + np.array(fit.delays)[:, None] * (before_w - now_w)
    die_c = fit.inlet_c.mean() + np.array(fit.model.resistances_k_per_w) @ filtered_w
    return np.asarray(np.interp(power.time_s, grid.time_s, die_c))


def _possible_starts(grid: Grid) -> list[Grid]:
    """A log may begin as a cold device takes load, or mid-run. Only a short log is affected."""
    if grid.covered_s > SHORT_LOG_S:
        return [grid]
    lowest_w, mean_w = float(grid.blocks_w.min()), float(grid.blocks_w.mean())
    others_w = [w for w in (lowest_w, mean_w) if abs(w - grid.start_w) > (mean_w - lowest_w) / 4]
    return [grid, *(replace(grid, start_w=start_w) for start_w in others_w)]


def _best_poles(grid: Grid, inlet: Inlet, taus_s: Floats) -> _Poles:
    """The one or two time constants, and their delays, that fit best with no negative part."""
    now_w, before_w = grid.filtered_w(taus_s)
    series = np.concatenate((now_w, before_w, grid.die_c[None]))
    series -= series[:, :1].copy()  # keeps the inner products small
    gram = inlet.gram_without(series)
    mixing = np.kron(np.stack((1 - _DELAYS, _DELAYS), axis=1), np.eye(len(taus_s)))
    inner, toward = mixing @ gram[:-1, :-1] @ mixing.T, mixing @ gram[:-1, -1]
    own = inner.diagonal() + 1e-6
    single = np.where(toward > 0, toward**2 / own, 0.0)
    if own.max() < 1e-3 * len(grid.time_s):
        raise NotIdentifiable("the power is constant, so the inlet could explain any temperature")
    if not single.any():
        raise NotIdentifiable("the temperature does not rise with the power")
    candidates_s = np.tile(taus_s, len(_DELAYS))
    determinant = np.maximum(np.outer(own, own) - inner**2, 1e-9 * np.outer(own, own))
    fast_r = (toward[:, None] * own - toward * inner) / determinant
    allowed = (
        (fast_r > 0) & (fast_r.T > 0) & (candidates_s >= _MIN_POLE_RATIO * candidates_s[:, None])
    )
    paired = np.where(allowed, fast_r * toward[:, None] + fast_r.T * toward, 0.0)
    if paired.max() - single.max() > _SECOND_POLE_GAIN * abs(gram[-1, -1] - single.max()):
        chosen, explained = np.array(divmod(int(paired.argmax()), len(own))), paired.max()
    else:
        chosen, explained = np.array([single.argmax()]), single.max()
    poles, delays = chosen % len(taus_s), _DELAYS[chosen // len(taus_s)]
    filtered_w = now_w[poles] + delays[:, None] * (before_w[poles] - now_w[poles])
    return _Poles(taus_s[poles], delays, filtered_w, now_w[poles, -1], gram[-1, -1] - explained)


def _solve(grid: Grid, inlet: Inlet, poles: _Poles) -> Fit:
    series = np.concatenate((poles.filtered_w, grid.die_c[None]))
    wander = inlet.through(series)
    varying_w, varying_k = series[:-1] - wander[:-1], series[-1] - wander[-1]
    inverse = np.linalg.pinv(varying_w @ varying_w.T)
    resistances = inverse @ varying_w @ varying_k
    explained_k = resistances @ varying_w
    if (signal_k := float(explained_k.std())) < MIN_SIGNAL_K or resistances.min() <= 0:
        raise NotIdentifiable(
            f"changes of power move the temperature by only {signal_k:.1f} K; "
            f"it takes {MIN_SIGNAL_K} K"
        )
    resistance, error_k = float(resistances.sum()), varying_k - explained_k
    # Errors are correlated in time, so whole blocks of rows count as one piece of evidence.
    starts = np.linspace(0, len(error_k), _ERROR_BLOCKS, endpoint=False).astype(np.intp)
    pulls = np.add.reduceat(inverse.sum(axis=0) @ varying_w * error_k, starts)
    uncertainty = float(np.sqrt(pulls @ pulls)) / resistance
    if uncertainty > MAX_UNCERTAINTY:
        raise NotIdentifiable(f"the resistance is uncertain by {uncertainty:.0%}")
    inlet_c = wander[-1] - resistances @ wander[:-1]
    model = ThermalModel(
        resistance_k_per_w=brief(resistance),
        time_constants_s=tuple(map(brief, poles.taus_s)),
        resistances_k_per_w=tuple(map(brief, resistances)),
        rmse_c=round(float(error_k.std()), 2),
        inlet_c=round(float(inlet_c.mean()), 2),
        uncertainty=round(uncertainty, 4),
    )
    effective_w = resistances @ poles.filtered_w / resistance
    final_w = tuple(map(brief, poles.final_w))
    return Fit(model, tuple(poles.delays.tolist()), effective_w, inlet_c, final_w)
