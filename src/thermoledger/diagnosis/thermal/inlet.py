"""An inlet temperature that wanders unmeasured, as a line with a bend every so often."""

import numpy as np
from numpy.typing import NDArray

from thermoledger.model.series import Floats

STIFF_KNOT_S = 7200.0


def pieces_of(time_s: Floats, knot_s: float) -> tuple[int, NDArray[np.intp]]:
    """How many straight pieces the line has (0 for a level one), and on which each row lies."""
    span_s = time_s[-1] - time_s[0]
    pieces = int(span_s // knot_s)
    if pieces < 2:
        return pieces, np.zeros(len(time_s), np.intp)
    return pieces, np.minimum(((time_s - time_s[0]) / span_s * pieces).astype(np.intp), pieces - 1)


class Inlet:
    """Fits a piecewise-linear inlet by least squares. Series come as (series, row).

    Times and series may have a leading axis of logs, if `pieces_of` is the same for them all.
    """

    def __init__(self, time_s: Floats, knot_s: float) -> None:
        pieces, self._piece = pieces_of(time_s.reshape(-1, time_s.shape[-1])[0], knot_s)
        elapsed_s = time_s - time_s[..., :1]
        right = elapsed_s / elapsed_s[..., -1:] * pieces - self._piece
        self._right = right[..., None, :]
        self._starts = np.flatnonzero(np.diff(self._piece, prepend=-1))
        self._knots = max(pieces, 1) + 1
        gram = np.zeros((*time_s.shape[:-1], self._knots, self._knots))
        gram += np.eye(self._knots) * 1e-9  # a knot inside a gap has no rows
        left, used = 1 - right, self._piece[self._starts]
        gram[..., used, used] += self._sums(left * left)
        gram[..., used + 1, used + 1] += self._sums(right * right)
        gram[..., used, used + 1] = gram[..., used + 1, used] = self._sums(left * right)
        self._inverse = np.linalg.inv(gram)

    def _sums(self, values: Floats) -> Floats:
        return np.add.reduceat(values, self._starts, axis=-1)

    def _moments(self, series: Floats) -> Floats:
        right = self._sums(series * self._right)
        moments = np.zeros((*series.shape[:-1], self._knots))
        used = self._piece[self._starts]
        moments[..., used] = self._sums(series) - right
        moments[..., used + 1] += right
        return moments

    def gram_without(self, series: Floats) -> Floats:
        """The series' inner products, once what the line can explain is taken out."""
        moments = self._moments(series)
        return np.asarray(series @ series.mT - moments @ self._inverse @ moments.mT)

    def through(self, series: Floats) -> Floats:
        knots = self._moments(series) @ self._inverse
        left = knots[..., self._piece]
        return np.asarray(left + (knots[..., self._piece + 1] - left) * self._right)


def steadied_c(time_s: Floats, power_w: Floats, die_c: Floats) -> Floats:
    """The temperature as it would have been at the mean inlet.

    The response to power may curve here. Were it straight, the line would absorb the fans' bend.
    """
    if time_s[-1] - time_s[0] < STIFF_KNOT_S:
        return die_c  # the line is level
    spread = (power_w - power_w.mean()) / (power_w.std() + 1e-9)
    series = np.stack((spread, spread**2, die_c))
    wander = Inlet(time_s, STIFF_KNOT_S).through(series)
    varying = series - wander
    gram = varying @ varying.T
    inlet_c = wander[2] - np.linalg.solve(gram[:2, :2] + 1e-3 * np.eye(2), gram[:2, 2]) @ wander[:2]
    return np.asarray(die_c - inlet_c + inlet_c.mean())
