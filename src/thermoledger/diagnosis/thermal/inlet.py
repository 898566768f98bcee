"""An inlet temperature that wanders unmeasured, as a line with a bend every so often."""

import numpy as np

from thermoledger.model.series import Floats

STIFF_KNOT_S = 7200.0


class Inlet:
    """Fits a piecewise-linear inlet by least squares. Series come as (series, row)."""

    def __init__(self, time_s: Floats, knot_s: float) -> None:
        span_s = time_s[-1] - time_s[0]
        pieces = int(span_s // knot_s)
        place = (time_s - time_s[0]) / span_s * pieces
        self._piece = np.minimum(place.astype(np.intp), max(pieces - 1, 0))
        self._right = place - self._piece
        self._starts = np.flatnonzero(np.diff(self._piece, prepend=-1))
        self._knots = max(pieces, 1) + 1
        gram = np.eye(self._knots) * 1e-9  # a knot inside a gap has no rows
        left, used = 1 - self._right, self._piece[self._starts]
        gram[used, used] += np.add.reduceat(left * left, self._starts)
        gram[used + 1, used + 1] += np.add.reduceat(self._right**2, self._starts)
        shared = np.add.reduceat(left * self._right, self._starts)
        gram[used, used + 1] = gram[used + 1, used] = shared
        self._inverse = np.linalg.inv(gram)

    def _moments(self, series: Floats) -> Floats:
        right = np.add.reduceat(series * self._right, self._starts, axis=1)
        moments = np.zeros((len(series), self._knots))
        used = self._piece[self._starts]
        moments[:, used] = np.add.reduceat(series, self._starts, axis=1) - right
        moments[:, used + 1] += right
        return moments

    def gram_without(self, series: Floats) -> Floats:
        """The series' inner products, once what the line can explain is taken out."""
        moments = self._moments(series)
        return np.asarray(series @ series.T - moments @ self._inverse @ moments.T)

    def through(self, series: Floats) -> Floats:
        knots = self._moments(series) @ self._inverse
        left = knots[:, self._piece]
        return np.asarray(left + (knots[:, self._piece + 1] - left) * self._right)


def steadied_c(time_s: Floats, power_w: Floats, die_c: Floats) -> Floats:
    """The temperature as it would have been at the mean inlet.

    The response to power may curve here. Were it straight, the line would absorb the fans' bend.
    """
    spread = (power_w - power_w.mean()) / (power_w.std() + 1e-9)
    series = np.stack((spread, spread**2, die_c))
    wander = Inlet(time_s, STIFF_KNOT_S).through(series)
    varying = series - wander
    gram = varying @ varying.T
    inlet_c = wander[2] - np.linalg.solve(gram[:2, :2] + 1e-3 * np.eye(2), gram[:2, 2]) @ wander[:2]
    return np.asarray(die_c - inlet_c + inlet_c.mean())
