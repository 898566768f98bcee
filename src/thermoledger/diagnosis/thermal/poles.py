"""Searches the time constants that explain temperatures best, for many grids at once.

On a short log the arithmetic costs far less than the calls that do it, so every array here has
a leading axis of grids.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cache

import numpy as np
from numpy.typing import NDArray

from thermoledger.diagnosis.thermal.grid import Grid, Mask, filtered_w
from thermoledger.diagnosis.thermal.inlet import Inlet
from thermoledger.model.series import Floats

INLET_KNOT_S = 1800.0
SHORT_LOG_S = 3 * 3600.0
_COARSE_TIME_CONSTANTS = 10
_MAX_REFINEMENTS = 3
_MIN_POLE_RATIO = 3.0
_SECOND_POLE_GAIN = 0.02  # the share of the squared error that a second pole must remove
# Loggers differ in whether a row's power led up to its temperature (0) or follows it (1).
_DELAYS = np.array([0.0, 0.5, 1.0])

Indices = NDArray[np.intp]


@dataclass(frozen=True, slots=True)
class Stack:
    """Grids of one shape, with the same usable rows and the same bends in their inlets."""

    usable: Mask
    step_s: Floats
    blocks_w: Floats
    time_s: Floats
    die_c: Floats
    start_w: Floats

    @staticmethod
    def of(grids: Sequence[Grid]) -> "Stack":
        own = [field.name for field in fields(Stack)[1:]]
        return Stack(
            grids[0].usable, *(np.array([getattr(g, name) for g in grids]) for name in own)
        )

    def take(self, grids: Indices, start_w: Floats | None = None) -> "Stack":
        start_w = self.start_w[grids] if start_w is None else start_w
        step_s, blocks_w = self.step_s[grids], self.blocks_w[grids]
        return Stack(self.usable, step_s, blocks_w, self.time_s[grids], self.die_c[grids], start_w)

    def filtered_w(self, taus_s: Floats) -> tuple[Floats, Floats]:
        return filtered_w(self.blocks_w, self.usable, self.step_s, self.start_w, taus_s)

    def inlet(self) -> Inlet:
        return Inlet(self.time_s, INLET_KNOT_S)


@dataclass(frozen=True, slots=True)
class Poles:
    """Each grid's one or two poles. A lone one stands in both columns."""

    count: Indices
    taus_s: Floats
    delays: Floats
    squared_error: Floats
    is_constant: Mask  # the power is
    is_unrelated: Mask  # the temperature does not rise with the power

    def take(self, grids: Indices) -> "Poles":
        return Poles(*(getattr(self, field.name)[grids] for field in fields(self)))

    def put(self, grids: Indices, found: "Poles") -> None:
        for field in fields(self):
            getattr(self, field.name)[grids] = getattr(found, field.name)


def search(stack: Stack, shortest_s: Floats, longest_s: Floats) -> tuple[Stack, Poles]:
    """The best poles within each grid's limits, and the grids with the start that suits them."""
    log_ratio = np.log(longest_s / shortest_s)[:, None] / (_COARSE_TIME_CONSTANTS - 1)
    coarse_s = shortest_s[:, None] * np.exp(log_ratio * np.arange(_COARSE_TIME_CONSTANTS))
    stack, poles = _best_start(stack, coarse_s)
    nearby = np.exp(log_ratio * np.linspace(-0.6, 0.6, 7))
    is_open = ~(poles.is_constant | poles.is_unrelated)
    for _ in range(_MAX_REFINEMENTS):
        by_count = {count: np.flatnonzero(is_open & (poles.count == count)) for count in (1, 2)}
        for count, grids in by_count.items():
            if not len(grids):
                continue
            low_s, high_s = shortest_s[grids, None, None], longest_s[grids, None, None]
            fine_s = (poles.taus_s[grids, :count, None] * nearby[grids, None]).clip(low_s, high_s)
            found = _best_poles(stack.take(grids), np.sort(fine_s.reshape(len(grids), -1)))
            poles.put(grids, found)
            # At an edge of what was searched, the best may lie beyond it.
            edges_s = fine_s[:, :, [0, -1]]
            edges_s = np.where((edges_s == low_s) | (edges_s == high_s), np.nan, edges_s)
            at_edge = (edges_s[..., None] == found.taus_s[:, None, None]).any(axis=(1, 2, 3))
            is_open[grids] = at_edge & ~(found.is_constant | found.is_unrelated)
    return stack, poles


def _best_start(stack: Stack, taus_s: Floats) -> tuple[Stack, Poles]:
    """A log may begin as a cold device takes load, or mid-run. Only a short log is affected."""
    poles, start_w = _best_poles(stack, taus_s), stack.start_w.copy()
    lowest_w, mean_w = stack.blocks_w.min(axis=(1, 2)), stack.blocks_w.mean(axis=(1, 2))
    is_short = stack.step_s * stack.blocks_w.shape[2] * stack.time_s.shape[1] <= SHORT_LOG_S
    is_short &= ~(poles.is_constant | poles.is_unrelated)
    for other_w in (lowest_w, mean_w):
        grids = np.flatnonzero(is_short & (abs(other_w - stack.start_w) > (mean_w - lowest_w) / 4))
        if len(grids):
            found = _best_poles(stack.take(grids, other_w[grids]), taus_s[grids])
            # What only one guess at the start can explain is not identified.
            fails = found.is_constant | found.is_unrelated
            better = np.flatnonzero(fails | (found.squared_error < poles.squared_error[grids]))
            poles.put(grids[better], found.take(better))
            start_w[grids[better]] = other_w[grids[better]]
            is_short[grids[fails]] = False
    return stack.take(np.arange(len(start_w)), start_w), poles


def _best_poles(stack: Stack, taus_s: Floats) -> Poles:
    """The one or two time constants, and their delays, that fit best with no negative part."""
    grids, taus = np.arange(len(taus_s)), taus_s.shape[1]
    series = np.concatenate((*stack.filtered_w(taus_s), stack.die_c[:, None]), axis=1)
    series -= series[..., :1].copy()  # keeps the inner products small
    gram = stack.inlet().gram_without(series)
    mixing = _mixing(taus)
    inner, toward = mixing @ gram[:, :-1, :-1] @ mixing.T, gram[:, :-1, -1] @ mixing.T
    own = inner.diagonal(axis1=1, axis2=2) + 1e-6
    single = np.where(toward > 0, toward**2 / own, 0.0)
    candidates_s = np.tile(taus_s, len(_DELAYS))
    fast, slow = _ordered_pairs(taus)
    paired = _explained_by_pairs(inner[:, fast, slow], own, toward, fast, slow)
    paired *= candidates_s[:, slow] >= _MIN_POLE_RATIO * candidates_s[:, fast]
    pair, one = paired.argmax(axis=1), single.argmax(axis=1)
    by_pair, by_one, total = paired[grids, pair], single[grids, one], gram[:, -1, -1]
    is_pair = by_pair - by_one > _SECOND_POLE_GAIN * abs(total - by_one)
    chosen = np.where(is_pair, (fast[pair], slow[pair]), one).T
    return Poles(
        count=1 + is_pair.astype(np.intp),
        taus_s=candidates_s[grids[:, None], chosen],
        delays=_DELAYS[chosen // taus],
        squared_error=total - np.where(is_pair, by_pair, by_one),
        is_constant=own.max(axis=1) < 1e-3 * stack.time_s.shape[1],
        is_unrelated=by_one == 0,
    )


def _explained_by_pairs(
    shared: Floats, own: Floats, toward: Floats, fast: Indices, slow: Indices
) -> Floats:
    """The squared error that each pair removes, or 0 where a resistance would be negative."""
    own_fast, own_slow = own[:, fast], own[:, slow]
    toward_fast, toward_slow = toward[:, fast], toward[:, slow]
    both = own_fast * own_slow
    determinant = np.maximum(both - shared * shared, 1e-9 * both)
    fast_part = toward_fast * own_slow - toward_slow * shared
    slow_part = toward_slow * own_fast - toward_fast * shared
    explained: Floats = (fast_part * toward_fast + slow_part * toward_slow) / determinant
    return explained * ((fast_part > 0) & (slow_part > 0))


@cache
def _mixing(taus: int) -> Floats:
    """From each time constant's power now and a step before, to its power at each delay."""
    return np.kron(np.stack((1 - _DELAYS, _DELAYS), axis=1), np.eye(taus)).astype(np.float64)


@cache
def _ordered_pairs(taus: int) -> tuple[Indices, ...]:
    """The pairs of candidates in which the first has the shorter time constant."""
    places = np.tile(np.arange(taus), len(_DELAYS))
    return np.nonzero(places[:, None] < places)
