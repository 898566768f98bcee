"""Identify a thermal model from power and temperature, or say why that cannot be done.

The fit minimises the error of a free run, because regressing on past temperatures is biased by
their rounding. Time constants are searched; resistances and a wandering inlet are solved for.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from thermoledger.diagnosis.findings import brief
from thermoledger.diagnosis.thermal.grid import Grid, make_grid
from thermoledger.diagnosis.thermal.inlet import pieces_of
from thermoledger.diagnosis.thermal.model import ThermalModel
from thermoledger.diagnosis.thermal.poles import INLET_KNOT_S, Stack, search
from thermoledger.model.series import Floats, Track

MIN_ROWS = 30
MIN_SIGNAL_K = 1.5
MAX_UNCERTAINTY = 0.10
SPAN_IN_TIME_CONSTANTS = 10
MAX_TIME_CONSTANT_S = 600.0
MIN_SPAN_S = 300.0
_ERROR_BLOCKS = 16
# Of the grids that are fitted together. More would no longer fit the processor's cache.
_STEPS_AT_ONCE = 8192


class NotIdentifiable(Exception):
    """The readings cannot fix a model. The message says why."""


@dataclass(frozen=True, slots=True)
class Fit:
    model: ThermalModel
    delays: tuple[float, ...]  # of each pole, in steps
    effective_w: Floats  # at each row, the steady power that would give the same rise
    inlet_c: Floats  # at each row
    filtered_w: tuple[float, ...]  # each pole's state at the end


def fit_model(grid: Grid) -> Fit:
    """Raises NotIdentifiable."""
    (fit,) = fit_models([grid])
    if isinstance(fit, NotIdentifiable):
        raise fit
    return fit


def fit_models(grids: Sequence[Grid]) -> list[Fit | NotIdentifiable]:
    """Each grid's fit, or why it has none. Short grids of one shape are fitted together."""
    found: dict[int, Fit | NotIdentifiable] = {}
    alike = defaultdict(list)
    for number, grid in enumerate(grids):
        if reason := _lack(grid):
            found[number] = NotIdentifiable(reason)
        else:
            pieces, places = pieces_of(grid.time_s, INLET_KNOT_S)
            alike[grid.blocks_w.shape, grid.usable.tobytes(), pieces, places.tobytes()].append(
                number
            )
    for numbers in alike.values():
        step = max(1, _STEPS_AT_ONCE // grids[numbers[0]].blocks_w.size)
        for first in range(0, len(numbers), step):
            some = numbers[first : first + step]
            found.update((some[n], fit) for n, fit in _fit_alike([grids[n] for n in some]))
    return [found[number] for number in range(len(grids))]


def free_run_c(fit: Fit, power: Track) -> Floats:
    """The temperature at each reading of `power`, from power alone and the fit's mean inlet."""
    grid = make_grid(power, power, max_rows=len(power))
    if grid is None:
        raise NotIdentifiable("there is too little power to run on")
    now_w, before_w = grid.filtered_w(np.array(fit.model.time_constants_s))
    filtered_w = now_w + np.array(fit.delays)[:, None] * (before_w - now_w)
    die_c = fit.inlet_c.mean() + np.array(fit.model.resistances_k_per_w) @ filtered_w
    return np.asarray(np.interp(power.time_s, grid.time_s, die_c))


def _lack(grid: Grid) -> str | None:
    if len(grid.time_s) < MIN_ROWS or grid.covered_s < MIN_SPAN_S:
        return (
            f"{grid.covered_s:.0f} s of readings are too few; "
            f"it takes {MIN_SPAN_S:.0f} s and {MIN_ROWS} readings"
        )
    if (spread_k := float(grid.die_c.std())) < MIN_SIGNAL_K:
        return (
            f"the temperature varies by only {spread_k:.1f} K; it takes changes of load "
            f"that move it by {MIN_SIGNAL_K} K"
        )
    return None


def _fit_alike(grids: list[Grid]) -> Iterator[tuple[int, Fit | NotIdentifiable]]:
    stack = Stack.of(grids)
    covered_s = np.array([grid.covered_s for grid in grids])
    longest_s = np.minimum(covered_s / SPAN_IN_TIME_CONSTANTS, MAX_TIME_CONSTANT_S)
    shortest_s = np.minimum(np.maximum(stack.step_s / 5, 0.1), longest_s / 10)
    stack, poles = search(stack, shortest_s, longest_s)
    failed = poles.is_constant | poles.is_unrelated
    for number in np.flatnonzero(failed).tolist():
        yield (
            number,
            NotIdentifiable(
                "the power is constant, so the inlet could explain any temperature"
                if poles.is_constant[number]
                else "the temperature does not rise with the power"
            ),
        )
    for count in (1, 2):
        some = np.flatnonzero(~failed & (poles.count == count))
        if len(some):
            taus_s, delays = poles.taus_s[some, :count], poles.delays[some, :count]
            fits = _solve(stack.take(some), taus_s, delays, longest_s[some])
            yield from zip(some.tolist(), fits, strict=True)


def _solve(
    stack: Stack, taus_s: Floats, delays: Floats, longest_s: Floats
) -> Iterator[Fit | NotIdentifiable]:
    """The resistances and the inlet that go with these poles. Arrays are (grid, pole, row)."""
    now_w, before_w = stack.filtered_w(taus_s)
    filtered_w = now_w + delays[..., None] * (before_w - now_w)
    series = np.concatenate((filtered_w, stack.die_c[:, None]), axis=1)
    wander = stack.inlet().through(series)
    varying_w, varying_k = series[:, :-1] - wander[:, :-1], series[:, -1:] - wander[:, -1:]
    inverse = np.linalg.pinv(varying_w @ varying_w.mT)
    resistances = (inverse @ varying_w @ varying_k.mT).mT
    explained_k = resistances @ varying_w
    error_k = (varying_k - explained_k)[:, 0]
    # Errors are correlated in time, so whole blocks of rows count as one piece of evidence.
    starts = np.linspace(0, error_k.shape[1], _ERROR_BLOCKS, endpoint=False).astype(np.intp)
    weights = (inverse.sum(axis=1, keepdims=True) @ varying_w)[:, 0]
    standard_error = np.linalg.norm(np.add.reduceat(weights * error_k, starts, axis=1), axis=1)
    inlet_c = wander[:, -1] - (resistances @ wander[:, :-1])[:, 0]
    rise_k = (resistances @ filtered_w)[:, 0]
    signal_k, rmse_c, mean_inlet_c = explained_k[:, 0].std(1), error_k.std(1), inlet_c.mean(1)
    for n, parts in enumerate(resistances[:, 0].tolist()):
        if signal_k[n] < MIN_SIGNAL_K or min(parts) <= 0:
            yield NotIdentifiable(
                f"changes of power move the temperature by only {signal_k[n]:.1f} K; "
                f"it takes {MIN_SIGNAL_K} K"
            )
        elif (uncertainty := float(standard_error[n]) / sum(parts)) > MAX_UNCERTAINTY:
            yield NotIdentifiable(f"the resistance is uncertain by {uncertainty:.0%}")
        elif taus_s[n, -1] > 0.99 * longest_s[n] and parts[-1] > sum(parts) / 2:
            yield NotIdentifiable(
                f"the temperature takes over {longest_s[n]:.0f} s to follow the power, "
                "which is too slow for these readings to measure"
            )
        else:
            model = ThermalModel(
                resistance_k_per_w=brief(sum(parts)),
                time_constants_s=tuple(map(brief, taus_s[n].tolist())),
                resistances_k_per_w=tuple(map(brief, parts)),
                rmse_c=round(float(rmse_c[n]), 2),
                inlet_c=round(float(mean_inlet_c[n]), 2),
                uncertainty=round(uncertainty, 4),
            )
            final_w = tuple(map(brief, now_w[n, :, -1].tolist()))
            yield Fit(model, tuple(delays[n].tolist()), rise_k[n] / sum(parts), inlet_c[n], final_w)
