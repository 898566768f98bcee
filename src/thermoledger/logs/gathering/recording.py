"""Holds each file's readings by device, until every file has been read."""

from dataclasses import dataclass, field, replace

import numpy as np

from thermoledger.logs.columns.layout import MAX_COLUMNS, Roles
from thermoledger.logs.gathering.intervals import Change, changes_in
from thermoledger.logs.gathering.restarts import Restarts
from thermoledger.logs.gathering.spool import Rows, Run, Spool, merged
from thermoledger.logs.options import LogNotes, LogOptions
from thermoledger.model import channels as ch
from thermoledger.model.devices import Device, Limits
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.series import INTERVALS_FOR_MEDIAN, Floats

MAX_DEVICES = 20_000
MAX_CHANNELS = 256
# Small batches are held back, so that a log of many devices does not become many tiny runs.
ROWS_WORTH_A_RUN = 4096
MAX_WAITING_BYTES = 48 << 20
ARRAY_OVERHEAD_BYTES = 200
HEAD_ROWS = INTERVALS_FOR_MEDIAN + 1


@dataclass(slots=True)
class Recording:
    """One device in one file."""

    file_name: str
    device: Device
    dated: bool
    runs: list[Run] = field(default_factory=list)
    waiting: list[Rows] = field(default_factory=list)
    heads_s: dict[str, Floats] = field(default_factory=dict)  # each channel's earliest times
    nonzero: set[str] = field(default_factory=set)
    with_zeros: set[str] = field(default_factory=set)
    restarts: Restarts = field(default_factory=Restarts)
    untimed_rows: int = 0
    energy_rises: int = 0
    energy_falls: int = 0
    interval_changes: list[Change] = field(default_factory=list)  # only an export has them

    @property
    def first_s(self) -> float:
        return min(float(run.marks_s[0]) for run in self.runs)

    @property
    def last_s(self) -> float:
        return max(run.last_s for run in self.runs)

    @property
    def constant_zeros(self) -> set[str]:
        return {name for name in self.heads_s if ch.kind(name) == "temperature"} - self.nonzero

    @property
    def channels(self) -> set[str]:
        """The channels that have real readings."""
        if self.interval_changes:  # what a ledger has kept is not judged again
            return set(self.heads_s)
        channels = set(self.heads_s) - self.constant_zeros
        # A counter falls only when it is reset. Otherwise this is energy per row, or stuck.
        has_steps = len(self.heads_s.get(ch.ENERGY_J, ())) > 1
        if has_steps and self.energy_rises <= self.energy_falls * 2:
            channels.discard(ch.ENERGY_J)
        return channels

    def observe(self, rows: Rows) -> None:
        for channel, values in rows.values.items():
            head_s = self.heads_s.get(channel, rows.time_s[:0])
            if len(head_s) < HEAD_ROWS or rows.time_s[0] < head_s[-1]:
                time_s = rows.time_s[~np.isnan(values)][:HEAD_ROWS]
                if len(time_s):
                    time_s = np.union1d(head_s, time_s) if len(head_s) else time_s.copy()
                    self.heads_s[channel] = time_s[:HEAD_ROWS]
            if channel not in self.nonzero and (np.abs(values) > 0).any():
                self.nonzero.add(channel)
            if channel in (ch.DIE, ch.MEMORY) and not values.all():
                self.with_zeros.add(channel)
        if (energy_j := rows.values.get(ch.ENERGY_J)) is not None:
            steps_j = np.diff(energy_j[~np.isnan(energy_j)])
            self.energy_rises += int((steps_j > 0).sum())
            self.energy_falls += int((steps_j < 0).sum())


class LogFile:
    """Takes one file's readings from whichever reader knows its format."""

    def __init__(
        self, name: str, options: LogOptions, roles: Roles, notes: LogNotes, spool: Spool
    ) -> None:
        self.name, self.options, self.roles, self.notes = name, options, roles, notes
        self.recordings: dict[str, Recording] = {}
        self.first_skipped: str | None = None
        self.first_impossible: str | None = None
        self.first_future_line: int | None = None
        self.left_out: dict[str, None] = {}
        self._spool = spool
        self._waiting_bytes = 0

    def skip(self, line: int, why: str) -> None:
        self.first_skipped = self.first_skipped or f"line {line}: {why}"
        self.notes.skip(self.name, line, why)

    def warn(self, warning: str) -> None:
        self.notes.warn(f"{self.name}: {warning}")

    def leave_out(self, name: str) -> None:
        """Notes a column that looks like a temperature or a power, and is not used."""
        if len(self.left_out) < MAX_COLUMNS:
            self.left_out[name] = None

    def add(
        self,
        device: Device,
        time_s: Floats | None,
        values: dict[str, Floats],
        *,
        dated: bool,
        interval_s: Floats | None = None,
    ) -> None:
        """Without times, rows are taken to follow each other at the stated interval."""
        recording = self._recording(device, dated)
        if time_s is None:
            time_s = self._count_times(recording, len(next(iter(values.values()))))
        elif not dated and recording.restarts.found_in(time_s, values):
            raise ThermoledgerError(
                f"{self.name}: its elapsed time starts again with other readings, so it holds "
                "several runs; save each as a file of its own"
            )
        if interval_s is not None:
            recording.interval_changes += changes_in(time_s, values, interval_s)
        recording.waiting.append(Rows(time_s, values))
        if len(time_s) >= ROWS_WORTH_A_RUN:
            self._write(recording)
            return
        self._waiting_bytes += (len(values) + 1) * (time_s.nbytes + ARRAY_OVERHEAD_BYTES)
        if self._waiting_bytes > MAX_WAITING_BYTES:
            self.flush()

    def flush(self) -> None:
        for recording in self.recordings.values():
            if recording.waiting:
                self._write(recording)
        self._waiting_bytes = 0

    def _recording(self, device: Device, dated: bool) -> Recording:
        recording = self.recordings.get(device.id)
        if recording is None:
            if len(self.recordings) == MAX_DEVICES:
                raise ThermoledgerError(
                    f"{self.name}: has more than {MAX_DEVICES:,} devices; if a column only "
                    "numbers the rows, give --column NAME=ignore"
                )
            recording = self.recordings[device.id] = Recording(self.name, device, dated)
        elif recording.dated != dated:
            raise ThermoledgerError(f"{self.name}: some readings have dates and some do not")
        elif device.limits != Limits():
            recording.device = replace(recording.device, limits=device.limits)
        return recording

    def _count_times(self, recording: Recording, rows: int) -> Floats:
        counted = np.arange(recording.untimed_rows, recording.untimed_rows + rows)
        recording.untimed_rows += rows
        if self.options.interval_s is None and recording.untimed_rows > 1:
            raise ThermoledgerError(
                f"{self.name}: has no timestamps; give the seconds between readings with "
                "--interval (dmon's default is 1), or name a time column with --column NAME=time"
            )
        return (self.options.start_s or 0.0) + counted * (self.options.interval_s or 0.0)

    def _write(self, recording: Recording) -> None:
        channels = set(recording.heads_s).union(*(rows.values for rows in recording.waiting))
        if len(channels) > MAX_CHANNELS:
            raise ThermoledgerError(f"{self.name}: a device has more than {MAX_CHANNELS} sensors")
        rows = merged(recording.waiting)
        recording.waiting = []
        if rows.conflicting:
            self.warn(CONFLICT)
        recording.observe(rows)
        recording.runs.append(self._spool.write(rows))


CONFLICT = "rows with the same time and device give different temperatures; the highest counts"
