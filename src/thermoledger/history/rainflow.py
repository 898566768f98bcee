"""Four-point rainflow counting. With the residue as half cycles it equals ASTM E1049."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from thermoledger.model.series import Cuts, Floats

# Below these, a Python stack beats another vectorised pass.
_MIN_POINTS_TO_PEEL = 300
_MIN_SHARE_PEELED = 0.02


class Rainflow(NamedTuple):
    """Each closed cycle runs between `ends[0][i]` and `ends[1][i]`, in either direction."""

    ends: tuple[Floats, Floats]
    residue: Floats  # put it before the next values to go on counting


class Rainflows(NamedTuple):
    """Of several stretches, each counted by itself."""

    ends: tuple[Floats, Floats]
    owners: NDArray[np.intp]  # the stretch of each closed cycle
    residues: list[Floats]


def turning_points(values: Floats) -> Floats:
    """The first value, each reversal and the last value."""
    if len(values) < 2:
        return values
    changed = np.empty(len(values), dtype=np.bool_)
    changed[0] = True
    np.not_equal(values[1:], values[:-1], out=changed[1:])
    values = values.compress(changed)
    rising = values[1:] > values[:-1]
    reverses = np.empty(len(values), dtype=np.bool_)
    reverses[0] = reverses[-1] = True
    np.not_equal(rising[1:], rising[:-1], out=reverses[1:-1])
    return values.compress(reverses)


def count_cycles(values: Floats) -> Rainflow:
    points = turning_points(values)
    starts: list[Floats] = []
    stops: list[Floats] = []
    while len(points) >= _MIN_POINTS_TO_PEEL:
        inner = _enclosed_pairs(points)
        starts.append(points[inner])
        stops.append(points[inner + 1])
        kept = np.ones(len(points), dtype=np.bool_)
        kept[inner] = kept[inner + 1] = False
        points = points.compress(kept)
        if 2 * len(inner) < _MIN_SHARE_PEELED * len(points):
            break
    if not starts:
        return _count_with_stack(points.tolist())
    (last_starts, last_stops), residue = _count_with_stack(points.tolist())
    ends = np.concatenate([*starts, last_starts]), np.concatenate([*stops, last_stops])
    return Rainflow(ends, residue)


def count_each(values: Floats, cuts: Cuts) -> Rainflows:
    """For short stretches: at worst it takes a pass over them all for each cycle of one."""
    # A NaN around each stretch fails every comparison, so no cycle reaches across it.
    points = np.insert(values, np.append(cuts.starts, len(values)), np.nan)
    points = points[np.append(True, points[1:] != points[:-1])]
    steps = np.sign(points[1:] - points[:-1])
    points = points[np.concatenate([[True], steps[1:] != steps[:-1], [True]])]
    owners = np.isnan(points).cumsum() - 1
    closed = [(points[:0], points[:0], owners[:0])]
    while len(inner := _enclosed_pairs(points)):
        closed.append((points[inner], points[inner + 1], owners[inner]))
        kept = np.ones(len(points), dtype=np.bool_)
        kept[inner] = kept[inner + 1] = False
        points, owners = points.compress(kept), owners.compress(kept)
    starts, stops, closed_owners = map(np.concatenate, zip(*closed, strict=True))
    residues = [points[a + 1 : b] for a, b in pairwise(np.isnan(points).nonzero()[0].tolist())]
    return Rainflows((starts, stops), closed_owners, residues)


def _enclosed_pairs(points: Floats) -> np.ndarray:
    """Where disjoint pairs start whose range exceeds neither neighbouring range."""
    ranges = np.abs(points[1:] - points[:-1])
    enclosed = np.zeros(len(points), dtype=np.bool_)
    enclosed[1:-2] = (ranges[1:-1] <= ranges[:-2]) & (ranges[1:-1] <= ranges[2:])
    # Equal ranges in a row share points, so odd pairs give way to their even neighbours.
    enclosed[1:-1:2] &= ~(enclosed[:-2:2] | enclosed[2::2])
    return enclosed.nonzero()[0]


def _count_with_stack(points: list[float]) -> Rainflow:
    stack: list[float] = []
    closed: list[float] = []
    for point in points:
        while len(stack) >= 3:
            first, second = stack[-2], stack[-1]
            # Turning points alternate, so comparing them is comparing their ranges.
            if first < second:
                if point > first or stack[-3] < second:
                    break
            elif point < first or stack[-3] > second:
                break
            closed += (stack.pop(), stack.pop())
        stack.append(point)
    ends = np.array(closed)
    return Rainflow((ends[1::2], ends[::2]), np.array(stack))
