"""The usual intervals that an exported table states row by row. They decide what is a gap."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np

from thermoledger.logs.gathering.spool import Rows
from thermoledger.model.series import Floats

Change = tuple[float, str, float]  # from this time on, this channel has this interval


def changes_in(time_s: Floats, values: dict[str, Floats], interval_s: Floats) -> Iterator[Change]:
    for channel, column in values.items():
        (rows,) = (~np.isnan(column) & (interval_s >= 0) & np.isfinite(interval_s)).nonzero()
        rows = rows[time_s[rows].argsort(kind="stable")]
        for row in rows[np.diff(interval_s[rows], prepend=-1.0) != 0].tolist():
            yield float(time_s[row]), channel, float(interval_s[row])


class StatedIntervals:
    def __init__(self, changes: Iterable[Change], measured_s: dict[str, float]) -> None:
        """`measured_s` holds for the channels that state none."""
        self._starts_s = [-np.inf]
        self._intervals_s = [dict(measured_s)]
        seen: set[str] = set()
        for time_s, channel, interval_s in sorted(changes):
            if channel not in seen:
                seen.add(channel)
                for earlier_s in self._intervals_s:
                    earlier_s[channel] = interval_s
            elif self._intervals_s[-1][channel] != interval_s:
                self._starts_s.append(time_s)
                self._intervals_s.append(self._intervals_s[-1] | {channel: interval_s})

    def split(self, rows: Rows) -> Iterator[tuple[Rows, dict[str, float]]]:
        """The rows, cut wherever an interval changes, with each part's intervals by channel."""
        if len(self._starts_s) == 1:
            yield rows, self._intervals_s[0]
            return
        cuts = np.unique([*rows.time_s.searchsorted(self._starts_s), len(rows)])
        for first, stop in pairwise(cuts.tolist()):
            values = {channel: column[first:stop] for channel, column in rows.values.items()}
            latest = bisect_right(self._starts_s, rows.time_s[first]) - 1
            yield Rows(rows.time_s[first:stop], values), self._intervals_s[latest]
