"""Notices a second run appended to a log of elapsed times, which sorting would mix in."""

import math

import numpy as np

from thermoledger.model import channels as ch
from thermoledger.model.series import Floats

MATCHED_ROWS = 6
COMPARED_ROWS = 50
MAX_CANDIDATES = 20


class Restarts:
    """Looks for the opening times coming again with other temperatures.

    Rows that are merely out of order, or repeated, never do that.
    """

    def __init__(self) -> None:
        self._opening: tuple[str, Floats, Floats] | None = None
        self._last_s = -math.inf

    def found_in(self, time_s: Floats, values: dict[str, Floats]) -> bool:
        """Takes one device's rows in the file's order, batch after batch."""
        if self._opening is None:
            channel = next((name for name in values if ch.kind(name) == "temperature"), None)
            if channel is None or len(time_s) < MATCHED_ROWS:
                return False
            falls = np.flatnonzero(np.diff(time_s[:COMPARED_ROWS]) < 0) + 1
            first = slice(max(MATCHED_ROWS, falls[0]) if len(falls) else COMPARED_ROWS)
            self._opening = channel, time_s[first].copy(), values[channel][first].copy()
        channel, opening_s, opening_c = self._opening
        steps_s = np.diff(opening_s[:MATCHED_ROWS])
        if channel not in values or steps_s.min() <= 0:
            return False
        slack_s = 2 * float(np.median(steps_s))
        goes_back = np.diff(time_s, prepend=self._last_s) < 0
        self._last_s = float(time_s[-1])
        returns = np.flatnonzero(goes_back & (np.abs(time_s - opening_s[0]) <= slack_s))
        for row in returns[:MAX_CANDIDATES]:
            again_s = time_s[row : row + MATCHED_ROWS]
            if len(again_s) < MATCHED_ROWS or np.diff(again_s).min() <= 0:
                continue
            if abs(again_s[-1] - opening_s[MATCHED_ROWS - 1]) > slack_s:
                continue
            rows = slice(row, row + COMPARED_ROWS)
            _, old, new = np.intersect1d(opening_s, time_s[rows], return_indices=True)
            is_copy = np.array_equal(opening_c[old], values[channel][rows][new], equal_nan=True)
            if not (is_copy and len(old) >= MATCHED_ROWS // 2):
                return True
        return False
