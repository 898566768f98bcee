"""The thermal model of one run, however short, with how sure each of its answers is.

Diagnosis fits a day and refuses what it cannot identify. A run of minutes often ends before its
heatsink has settled, so this weighs every plausible pair of time constants instead of choosing one.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np

from thermoledger.diagnosis.thermal.fit import MAX_UNCERTAINTY, MIN_SIGNAL_K
from thermoledger.diagnosis.thermal.grid import Grid, Mask, make_grid
from thermoledger.diagnosis.thermal.inlet import Inlet
from thermoledger.diagnosis.thermal.model import USUAL_ROOM_C
from thermoledger.diagnosis.thermal.poles import INLET_KNOT_S
from thermoledger.model import channels
from thermoledger.model.series import Floats, Series

MIN_READINGS = 8
RANGE_ERRORS = 2.0  # a stated range is this many standard errors on each side

_FAST_S = np.array([0.3, 0.8, 2.0, 4.0])
_SLOW_S = np.geomspace(7.0, 500.0, 28)
_DELAYS = 0.0, 0.5, 1.0
# What is believed before any reading. Real heatsinks take from 15 s to several minutes.
_USUAL_SLOW_S, _SLOW_SPREAD = 30.0, math.log(2.2)
_SLOW_DOUBT = 0.2  # of its resistance, which is about that of the die and the paste
_ROOM_DRIFT_K_PER_S = 2.0 / 3600
_ROUNDING_K = 0.25
_BLOCK_S, _LEAST_BLOCKS = 8.0, 25
_AGAINST_NEGATIVE = 1e6  # no heatsink has a negative resistance, though fans can look like one
_REST_S, _SETTLED_START_K = 8.0, 0.4
# What two poles leave out: a sensor's last digit, a share of the rise that the fit says is still to
# come, and a share of the rise so far, for fans and a chassis that follow over minutes.
_FLOOR_K = 0.35
_DOUBT_OF_RISE_TO_COME = 0.25
_DOUBT_OF_RISE_SO_FAR, _UNSEEN_S = 0.06, 200.0
# The columns of the regression.
_FAST, _SLOW, _FAST_START, _SLOW_START, _DRIFT = range(5)


class Estimate(NamedTuple):
    value: float
    error: float  # one standard error

    @property
    def low(self) -> float:
        return self.value - RANGE_ERRORS * self.error

    @property
    def high(self) -> float:
        return self.value + RANGE_ERRORS * self.error


@dataclass(frozen=True)
class RunFit:
    """temperature = room + Σ resistance × low-passed power + what is left of the starting state"""

    grid: Grid
    noise_k: float  # of one row, widened for the likeness of neighbouring rows
    # At each row, by the likeliest candidate:
    effective_w: Floats  # the steady power that would give the same rise
    steadied_c: Floats  # the temperature, less the starting state and the room's wander
    _bank: Floats  # (series, row)
    _columns: np.ndarray  # (candidate, column): which series of the bank
    _weights: Floats
    _coefficients: Floats  # (candidate, column)
    _covariances: Floats

    @cached_property
    def power_w(self) -> Floats:
        """The mean over each row."""
        return np.asarray(self.grid.blocks_w.mean(axis=1)[self.grid.usable])

    @cached_property
    def resistance(self) -> Estimate:
        """In K/W. Where the power never changed, this is no more than the first guess."""
        both_poles = np.zeros_like(self._coefficients)
        both_poles[:, [_FAST, _SLOW]] = 1.0
        return self._combined(both_poles)

    @property
    def is_identified(self) -> bool:
        resistance = self.resistance
        swing_k = resistance.value * float(self.effective_w.std())
        return swing_k >= MIN_SIGNAL_K and resistance.error <= MAX_UNCERTAINTY * resistance.value

    @property
    def room_c(self) -> Estimate | None:
        """Where it would settle at no power: the inlet, and whatever warms the air before it."""
        return self._at(0.0, np.ones(len(self.power_w), bool)) if self.is_identified else None

    def settled_c(self, power_w: float, rows: Mask) -> Estimate:
        """Where it would settle at this power, starting from what these rows read.

        Fans bend the true curve, so the rows should be ones near that power.
        """
        settled = self._at(power_w, rows)
        read_c = float(self.grid.die_c[rows].mean())
        warm = self.grid.die_c >= (self.grid.die_c.min() + read_c) / 2
        warm_s = self.grid.row_s * float(warm.sum())
        rise_k = max(read_c - USUAL_ROOM_C, 0.0)
        error_k = math.hypot(
            settled.error,
            _FLOOR_K,
            _DOUBT_OF_RISE_TO_COME * (settled.value - read_c),
            _DOUBT_OF_RISE_SO_FAR * rise_k * math.exp(-warm_s / _UNSEEN_S),
        )
        return Estimate(settled.value, error_k)

    def still_to_rise_k(self, rows: Mask) -> float:
        """How much hotter than in these rows it would get, if their power went on."""
        return self._at(float(self.power_w[rows].mean()), rows).value - float(
            self.grid.die_c[rows].mean()
        )

    def _at(self, power_w: float, rows: Mask) -> Estimate:
        to_go = -self._bank[:, rows].mean(axis=1)[self._columns]
        to_go[:, [_FAST, _SLOW]] += power_w
        change = self._combined(to_go)
        error_k = math.hypot(change.error, self.noise_k / math.sqrt(rows.sum()))
        return Estimate(float(self.grid.die_c[rows].mean()) + change.value, error_k)

    def _combined(self, factors: Floats) -> Estimate:
        values = (factors * self._coefficients).sum(axis=1)
        variances = np.einsum("ci,cij,cj->c", factors, self._covariances, factors)
        mean = float(self._weights @ values)
        return Estimate(mean, math.sqrt(self._weights @ (variances + (values - mean) ** 2)))


def fit_run(series: Series) -> RunFit | None:
    """None without enough readings of both the die and the power."""
    die, power = series.tracks.get(channels.DIE), series.tracks.get(channels.POWER_W)
    grid = make_grid(power, die) if die and power else None
    if grid is None or len(grid.time_s) < MIN_READINGS:
        return None
    bank, columns, slow_s = _candidates(grid)
    # Power readings have noise that the die never felt. Fitted one by one, they would flatten the
    # slope, so the fit is to means of a few seconds.
    size = max(1, min(round(_BLOCK_S / grid.row_s), len(grid.time_s) // _LEAST_BLOCKS))
    block_s = _block_means(grid.time_s[None], size)[0]
    blocks = _block_means(np.concatenate((bank, grid.die_c[None])), size)
    wander = Inlet(block_s, INLET_KNOT_S).through(blocks)
    varying = blocks - wander
    gram = varying @ varying.T
    problem = _Regressions(gram, columns, *_first_guess(grid))
    noise_k = _ROUNDING_K
    for _ in range(2):
        coefficients, covariances, evidence = problem.solve(noise_k)
        evidence -= (np.log(slow_s / _USUAL_SLOW_S) / _SLOW_SPREAD) ** 2 / 2
        evidence[(coefficients[:, [_FAST, _SLOW]] < 0).any(axis=1)] -= _AGAINST_NEGATIVE
        best = int(evidence.argmax())
        errors_k = varying[-1] - coefficients[best] @ varying[columns[best]]
        noise_k = _independent_noise_k(errors_k)
    weights, used, found = np.exp(evidence - evidence[best]), columns[best], coefficients[best]
    poles = np.maximum(found[:2], 1e-9)
    room_c = wander[-1] - found @ wander[used]
    passing_k = found[2:] @ bank[used[2:]] + np.interp(grid.time_s, block_s, room_c - room_c.mean())
    return RunFit(
        grid,
        noise_k * math.sqrt(size),
        poles @ bank[used[:2]] / poles.sum(),
        grid.die_c - passing_k,
        bank,
        columns,
        weights / weights.sum(),
        coefficients,
        covariances,
    )


def _block_means(series: Floats, size: int) -> Floats:
    """Blocks count from the first row, and the last takes in any rows left over."""
    starts = np.arange(series.shape[1] // size) * size
    sums = np.add.reduceat(series, starts, axis=1)
    return np.asarray(sums / np.diff(starts, append=series.shape[1]))


def _candidates(grid: Grid) -> tuple[Floats, np.ndarray, Floats]:
    """Every series that a candidate may use, each candidate's five, and its slow time constant."""
    taus_s = np.concatenate((_FAST_S, _SLOW_S))
    now_w, before_w = grid.filtered_w(taus_s)
    elapsed_s = grid.time_s - grid.time_s[0]
    delayed_w = [now_w + delay * (before_w - now_w) for delay in _DELAYS]
    starts = np.exp(-np.minimum(elapsed_s / taus_s[:, None], 50))
    bank = np.concatenate((*delayed_w, starts, (elapsed_s - elapsed_s.mean())[None]))
    count, start = len(taus_s), len(_DELAYS) * len(taus_s)
    chosen = product(range(len(_DELAYS)), range(len(_FAST_S)), range(len(_FAST_S), count))
    columns = np.array(
        [
            (delay * count + fast, delay * count + slow, start + fast, start + slow, len(bank) - 1)
            for delay, fast, slow in chosen
        ]
    )
    return bank, columns, taus_s[columns[:, _SLOW] % count]


def _first_guess(grid: Grid) -> tuple[Floats, Floats]:
    """Each column's coefficient before any reading, and by how much that may be off."""
    rise_k = max(float(np.quantile(grid.die_c, 0.9)) - USUAL_ROOM_C, 2.0)
    busy_w = max(float(np.quantile(grid.blocks_w, 0.9)), 1.0)
    pole = rise_k / busy_w / 2
    # A log may begin in any state: still warm from other work, or cold under a new load.
    start_k = _SETTLED_START_K if _begins_at_rest(grid, busy_w) else rise_k / 2
    return (
        np.array([pole, pole, 0.0, 0.0, 0.0]),
        np.array([pole / 2, pole * _SLOW_DOUBT, start_k / 2, start_k, _ROOM_DRIFT_K_PER_S]),
    )


def _begins_at_rest(grid: Grid, busy_w: float) -> bool:
    """Whether its first seconds are idle, at a temperature that does not move."""
    count = max(3, math.ceil(_REST_S / grid.row_s))
    power_w, die_c = grid.blocks_w[:count], grid.die_c[:count]
    halves_k = die_c[: count // 2].mean() - die_c[-(count // 2) :].mean()
    is_steady = np.ptp(power_w) < 0.1 * busy_w and abs(halves_k) <= 1
    return bool(is_steady and power_w.max() < busy_w / 2)


class _Regressions:
    """One Bayesian linear regression for each candidate, from the inner products of the series."""

    def __init__(self, gram: Floats, columns: np.ndarray, guess: Floats, spread: Floats) -> None:
        inner, toward = gram[columns[:, :, None], columns[:, None, :]], gram[columns, -1]
        self._guess, self._spread = guess, spread
        # In units of the spread, and of what the guess leaves unexplained.
        self._scales = np.outer(spread, spread)
        self._inner = inner * self._scales
        self._toward = (toward - inner @ guess) * spread
        self._total = gram[-1, -1] - 2 * toward @ guess + inner @ guess @ guess

    def solve(self, noise_k: float) -> tuple[Floats, Floats, Floats]:
        """Coefficients, their covariances, and the log of each candidate's likelihood."""
        precision = self._inner / noise_k**2 + np.eye(len(self._guess))
        inverse, toward = np.linalg.inv(precision), self._toward / noise_k**2
        steps = np.einsum("cij,cj->ci", inverse, toward)
        unexplained = self._total / noise_k**2 - (steps * toward).sum(axis=1)
        evidence = -(unexplained + np.linalg.slogdet(precision)[1]) / 2
        covariances = inverse * self._scales
        return self._guess + steps * self._spread, covariances, evidence


def _independent_noise_k(errors_k: Floats) -> float:
    """The noise of unrelated rows that would tell as much as these, whose errors come in runs."""
    size = max(1, min(round(math.sqrt(len(errors_k)) * 1.5), len(errors_k) // 8))
    means_k = errors_k[: len(errors_k) // size * size].reshape(-1, size).mean(axis=1)
    return max(_ROUNDING_K, float(errors_k.std()), math.sqrt(size * (means_k**2).mean()))
