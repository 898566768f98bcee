"""Power and temperature on one even grid of times, and a bank of low-pass filters over it."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from thermoledger.history.summary import ROUNDING_S, held_seconds
from thermoledger.model.series import Floats, Track, gap_limit_s, usual_interval_s

# Every power reading drives the filters, but this many temperatures fix a model well enough.
MAX_ROWS = 2400
MAX_STEPS = 1_000_000
SETTLE_AFTER_GAP_S = 120.0
_NEGLIGIBLE = 1e-7

Mask = NDArray[np.bool_]


def middle(values: Floats) -> float:
    """The median. numpy's own costs ten times as much on short arrays, and imports numpy.ma."""
    ordered = np.sort(values)
    return float(ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


def hold_limit_s(track: Track) -> float:
    return _gap_limit_s(track) + ROUNDING_S


def held_s(track: Track) -> Floats:
    return held_seconds(track.time_s, _gap_limit_s(track))


def _gap_limit_s(track: Track) -> float:
    return gap_limit_s(track.interval_s or usual_interval_s(track.time_s))


def values_at(track: Track, time_s: Floats) -> Floats:
    """The nearest reading to each time, or NaN where none is near enough to hold."""
    if len(time_s) == len(track) and (time_s == track.time_s).all():  # read together, as is usual
        return track.values.astype(np.float64)
    after = np.minimum(track.time_s.searchsorted(time_s), len(track) - 1)
    before = np.maximum(after - 1, 0)
    nearest = np.where(time_s - track.time_s[before] < track.time_s[after] - time_s, before, after)
    near = np.abs(track.time_s[nearest] - time_s) <= hold_limit_s(track) / 2
    return np.where(near, track.values[nearest], np.nan)


@dataclass(frozen=True, slots=True)
class Grid:
    """`blocks_w` has the power at every step. Each block ends in a row, which may be unusable."""

    step_s: float
    blocks_w: Floats
    usable: Mask
    time_s: Floats  # of the usable rows, as is the next
    die_c: Floats
    start_w: float  # the power that the device had settled at before the first step

    @property
    def row_s(self) -> float:
        return self.step_s * int(self.blocks_w.shape[1])

    @property
    def covered_s(self) -> float:
        return self.row_s * len(self.time_s)

    def filtered_w(self, taus_s: Floats) -> tuple[Floats, Floats]:
        """Low-passed power, as (time constant, usable row), and the same one step earlier."""
        step_s, start_w = np.array(self.step_s), np.array(self.start_w)
        return filtered_w(self.blocks_w, self.usable, step_s, start_w, taus_s)


def filtered_w(
    blocks_w: Floats, usable: Mask, step_s: Floats, start_w: Floats, taus_s: Floats
) -> tuple[Floats, Floats]:
    """As `Grid.filtered_w`. All but `usable` may have a leading axis of grids."""
    stride = blocks_w.shape[-1]
    rates = (step_s[..., None] / taus_s)[..., None]
    kept = np.exp(-rates)
    # Filtering up to the step before each row gives both answers in one pass.
    flat_w = blocks_w.reshape(*start_w.shape, -1)
    earlier_w = np.concatenate((start_w[..., None], flat_w[..., :-1]), -1).reshape(blocks_w.shape)
    weights = (1 - kept) * np.exp(-np.minimum(rates * np.arange(stride)[::-1], 50))
    before_w = weights @ earlier_w.swapaxes(-1, -2)
    carry = np.exp(-np.minimum(rates * stride, 50))
    before_w[..., :1] += carry * start_w[..., None, None]
    # A prefix scan: each pass doubles how many earlier rows are included.
    reach = 1
    while reach < before_w.shape[-1] and (live := (carry > _NEGLIGIBLE).nonzero()[-2]).size:
        first = live.min()
        before_w[..., first:, reach:] += carry[..., first:, :] * before_w[..., first:, :-reach]
        carry, reach = np.maximum(carry * carry, 1e-30), reach * 2
    now_w = kept * before_w + (1 - kept) * blocks_w[..., None, :, -1]
    if usable.all():
        return now_w, before_w
    return now_w[..., usable], before_w[..., usable]


def make_grid(power: Track, die: Track, max_rows: int = MAX_ROWS) -> Grid | None:
    """None where the two have fewer than two readings in common."""
    if len(power) < 2:
        return None
    time_s, power_w, step_s, known = _evenly(power)
    stride = _stride(len(time_s), int(known.sum()), max_rows)
    # Rows count back from the last reading, so the final state is the present one.
    spare = len(time_s) % stride
    rows = slice(spare + stride - 1, None, stride)
    die_c = values_at(die, time_s[rows])
    usable = known[rows] & np.isfinite(die_c)
    if usable.sum() < 2:
        return None
    blocks_w = power_w[spare:].reshape(-1, stride)
    return Grid(
        step_s, blocks_w, usable, time_s[rows][usable], die_c[usable], float(blocks_w[0, 0])
    )


def _stride(steps: int, known_steps: int, max_rows: int) -> int:
    stride = max(math.ceil(known_steps / max_rows), steps // (20 * max_rows), 1)
    # Loads repeat in round numbers of seconds. Such a stride would always meet the same phase.
    while stride > 5 and math.gcd(stride, 30) > 1:
        stride += 1
    return stride


def _evenly(power: Track) -> tuple[Floats, Floats, float, Mask]:
    intervals_s = np.diff(power.time_s)
    span_s = float(power.time_s[-1] - power.time_s[0])
    step_s = max(middle(intervals_s[:: len(intervals_s) // 500 + 1]), span_s / MAX_STEPS)
    limit_s = hold_limit_s(power)
    if intervals_s.min() > step_s / 2 and intervals_s.max() < min(step_s * 1.5, limit_s):
        return power.time_s, power.values, span_s / len(intervals_s), np.ones(len(power), bool)
    # Each reading fills the steps up to the next one's, and keeps its own time.
    steps = np.rint((power.time_s - power.time_s[0]) / step_s).astype(np.intp)
    repeats = np.diff(steps, append=steps[-1] + 1)
    known = np.ones(steps[-1] + 1, bool)
    settle_steps = int(SETTLE_AFTER_GAP_S / step_s)
    for gap in np.flatnonzero(intervals_s > limit_s):
        known[steps[gap] + 1 : steps[gap + 1] + settle_steps] = False
    return np.repeat(power.time_s, repeats), np.repeat(power.values, repeats), step_s, known
