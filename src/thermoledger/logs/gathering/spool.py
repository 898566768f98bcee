"""Holds readings in a temporary file, and gives them back in time order with bounded memory."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from thermoledger.model import channels as ch
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.series import Floats

IN_MEMORY_BYTES = 8 << 20
WINDOW_ROWS = 1 << 18
WINDOW_CELLS = 1 << 21
MARK_EVERY_ROWS = 256
CELL_BYTES = 8


@dataclass(frozen=True, slots=True)
class Rows:
    """One device's readings. NaN is no reading."""

    time_s: Floats
    values: dict[str, Floats]
    # Whether rows with one time gave different temperatures.
    conflicting: bool = False

    def __len__(self) -> int:
        return len(self.time_s)


@dataclass(frozen=True, slots=True)
class Run:
    """Sorted rows in the spool, one column after another."""

    offset: int
    rows: int
    channels: tuple[str, ...]
    marks_s: Floats  # the time of every 256th row, to find a span without reading the rest
    last_s: float


def merged(parts: Sequence[Rows]) -> Rows:
    """At strictly rising times. Of readings that share a time, the highest stays."""
    rows = parts[0] if len(parts) == 1 else _joined(parts)
    if (rows.time_s[1:] > rows.time_s[:-1]).all():
        return rows
    order = rows.time_s.argsort(kind="stable")
    time_s = rows.time_s[order]
    values = {channel: column[order] for channel, column in rows.values.items()}
    firsts = np.flatnonzero(np.diff(time_s, prepend=-math.inf))
    if len(firsts) == len(time_s):
        return Rows(time_s, values)
    highest = {channel: np.fmax.reduceat(column, firsts) for channel, column in values.items()}
    conflicting = any(
        (np.fmin.reduceat(column, firsts) < highest[channel]).any()
        for channel, column in values.items()
        if ch.kind(channel) == "temperature"
    )
    return Rows(time_s[firsts], highest, conflicting)


def _joined(parts: Sequence[Rows]) -> Rows:
    channels = dict.fromkeys(channel for part in parts for channel in part.values)
    return Rows(
        np.concatenate([part.time_s for part in parts]),
        {
            channel: np.concatenate(
                [
                    part.values[channel] if channel in part.values else np.full(len(part), np.nan)
                    for part in parts
                ]
            )
            for channel in channels
        },
    )


class Spool:
    def __init__(self) -> None:
        self._file = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        self._size = 0

    def close(self) -> None:
        self._file.close()

    def write(self, rows: Rows) -> Run:
        marks_s = rows.time_s[::MARK_EVERY_ROWS].copy()
        run = Run(self._size, len(rows), tuple(rows.values), marks_s, float(rows.time_s[-1]))
        try:
            self._file.seek(self._size)
            for column in (rows.time_s, *rows.values.values()):
                self._size += self._file.write(np.ascontiguousarray(column, np.float64).data)
            self._file.flush()
        except OSError as error:
            raise ThermoledgerError(
                f"cannot sort the readings in {tempfile.gettempdir()}: {error.strerror}; "
                "set TMPDIR to a folder with more room"
            ) from None
        return run

    def windows(self, runs: Sequence[Run]) -> Iterator[Rows]:
        """All the runs' rows, merged, a bounded number at a time."""
        if len(runs) == 1 and runs[0].rows <= MARK_EVERY_ROWS:  # usual in a wide fleet
            yield self._read_whole(runs[0])
            return
        channels = {channel for run in runs for channel in run.channels}
        window_rows = min(WINDOW_ROWS, WINDOW_CELLS // (len(channels) + 1))
        step = max(1, window_rows // MARK_EVERY_ROWS)
        cuts_s = np.unique(np.sort(np.concatenate([run.marks_s for run in runs]))[step::step])
        for start_s, end_s in pairwise([-math.inf, *cuts_s, math.inf]):
            if rows := self.between(runs, start_s, end_s):
                yield rows

    def between(self, runs: Sequence[Run], start_s: float, end_s: float) -> Rows | None:
        parts = [
            self._read(run, start_s, end_s)
            for run in runs
            if run.last_s >= start_s and run.marks_s[0] < end_s
        ]
        return merged(parts) if parts else None

    def _read_whole(self, run: Run) -> Rows:
        cells = self._column(run, 0, 0, run.rows * (len(run.channels) + 1))
        time_s, *columns = cells.reshape(-1, run.rows)
        return Rows(time_s, dict(zip(run.channels, columns, strict=True)))

    def _read(self, run: Run, start_s: float, end_s: float) -> Rows:
        first_mark, stop_mark = run.marks_s.searchsorted((start_s, end_s)).tolist()
        near = max(0, first_mark - 1) * MARK_EVERY_ROWS
        time_s = self._column(run, 0, near, min(run.rows, stop_mark * MARK_EVERY_ROWS))
        first, stop = time_s.searchsorted((start_s, end_s)).tolist()
        values = {
            channel: self._column(run, number, near + first, near + stop)
            for number, channel in enumerate(run.channels, 1)
        }
        return Rows(time_s[first:stop], values)

    def _column(self, run: Run, number: int, first: int, stop: int) -> Floats:
        column = np.empty(stop - first)
        self._file.seek(run.offset + (number * run.rows + first) * CELL_BYTES)
        self._file.readinto(column.data)
        return column
