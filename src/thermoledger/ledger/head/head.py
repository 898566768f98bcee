"""The head: every device's figures in memory, so that no request waits for the store."""

import math
import threading
import time
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from thermoledger.control.figures import DeviceFigures, Present
from thermoledger.control.fleet_triage import Described, FleetTriage, Moment, fleet_triage
from thermoledger.diagnosis.fleet import DeviceDiagnosis
from thermoledger.history.figures import PeriodFigures, lone_reading_figures, period_figures
from thermoledger.history.periods import Period
from thermoledger.history.summary import Summary
from thermoledger.ledger.head import checkpoint_file
from thermoledger.ledger.ledger import Ledger, UnknownDeviceError
from thermoledger.ledger.queries.status import INSTANT_S, window_and_lifetime
from thermoledger.live.anchor import Anchor, Plan, anchor_from
from thermoledger.live.checkpoint import Checkpoint, Progress
from thermoledger.live.columns import FleetColumns
from thermoledger.live.figures import FigureColumns, figure_columns
from thermoledger.live.present import Latest
from thermoledger.live.table import Array, grown, whole_ms
from thermoledger.live.window import Window
from thermoledger.model import channels
from thermoledger.model.batches import Batch
from thermoledger.model.devices import Device
from thermoledger.store import journal
from thermoledger.store.blocks import HOUR_S
from thermoledger.store.devices import KnownDevice

URGENT_AT_ONCE = 64
_OLDEST_CHECKPOINT_S = 3600.0
_CLOCK_STEP_S = 5.0
_NO_READINGS = PeriodFigures()


class Head:
    """Any thread may add readings and ask for figures. One at a time moves the window on."""

    def __init__(self, ledger: Ledger, now_s: float, state_dir: Path | None = None) -> None:
        """It starts from the state directory's checkpoint, if there is a usable one."""
        self.diagnosis: Mapping[str, DeviceDiagnosis] = {}
        # Devices whose sources have all failed, and when each of those last answered.
        self.lost_since_s: Mapping[str, float] = {}
        self._ledger = ledger
        self._state_dir = state_dir
        self._moving = threading.Lock()  # the window; taken before the other
        self._arriving = threading.Lock()  # the latest values
        found = checkpoint_file.load(state_dir, ledger) if state_dir else None
        if found and not self._is_usable(found[1], found[2], now_s):
            found = None
        self.is_warm = found is not None
        self._latest, self._window, self.progress = found or (
            Latest(),
            self._new_window(now_s),
            Progress(),
        )
        self._figures = figure_columns(self._window)
        self._forgotten: frozenset[int] = frozenset()
        self._stored_count = 0  # the first rows: devices that the ledger had at the start
        self._described = Described([], self.diagnosis)

    @property
    def devices(self) -> list[Device]:
        devices, forgotten = self._latest.devices, self._forgotten
        return (
            [d for row, d in enumerate(devices) if row not in forgotten] if forgotten else devices
        )

    def add(self, batches: Iterable[Batch], now_s: float) -> None:
        """The readings are the present at once, and join the window at its next step."""
        with self._arriving:
            for batch in batches:
                arrivals = self._latest.add(batch, now_s)
                self._window.waiting.append(arrivals)
                if self._forgotten:
                    self._forgotten -= set(arrivals.devices.tolist())

    def compare_with_store(self) -> None:
        """Call it once the journal has been added. Whatever differs is then read anew."""
        known = self._ledger.devices()
        with self._ledger.database.reading() as connection:
            trimmed = journal.trimmed(connection)
        missed_rows = any(to > self.progress.journal.get(name, 0) for name, to in trimmed.items())
        stored_ms = whole_ms([(each.first_s, each.last_s) for each in known]).reshape(-1, 2)
        with self._moving, self._arriving:
            latest = self._latest
            latest.rows_for([each.device for each in known if each.device.id not in latest.rows])
            rows = np.array([latest.rows[each.device.id] for each in known], np.intp)
            agrees = latest.seen["first_ms"][rows] == stored_ms[:, 0]
            agrees &= (latest.seen["last_ms"][rows] >= stored_ms[:, 1]) & (not missed_rows)
            self._stored_count = len(latest.devices)
            self._window.include(len(latest.devices))
            self._window.distrust(np.setdiff1d(np.arange(len(latest.devices)), rows[agrees]))

    def follow_revisions(self) -> None:
        """Notice imports and corrections, by any process."""
        revised, revision = self._ledger.revised_since(self.progress.revision)
        with self._moving:
            if new := revised - self._latest.rows.keys():
                known = [each.device for each in self._ledger.devices() if each.device.id in new]
                with self._arriving:
                    self._latest.rows_for(known)
            rows = self._latest.rows
            self._window.include(len(rows))
            self._window.distrust(rows[key] for key in revised if key in rows)
            self.progress.revision = revision

    def advance(self, now_s: float) -> None:
        """Move the window on, if its next step has come. This never touches the store."""
        with self._moving:
            if now_s < self._window.at_ms / 1000 - _CLOCK_STEP_S:
                self._window = self._new_window(now_s)
                self._figures = figure_columns(self._window)
            self._window.include(len(self._latest.devices))
            if self._window.advance(now_s):
                self._figures = figure_columns(self._window)

    def urgent_count(self) -> int:
        with self._moving:
            return len(self._window.urgent())

    def anchor_urgent(self, most: int = URGENT_AT_ONCE) -> bool:
        """Read the history of devices whose figures are unknown or wrong. True if more remain."""
        with self._moving:
            urgent = self._window.urgent()
            try:
                for row in urgent[:most].tolist():
                    self._anchor(row)
            finally:
                if len(urgent):
                    self._figures = figure_columns(self._window)
            return len(urgent) > most

    def anchor_routine(self) -> None:
        """Call it once a second. What it counts anew shows from the window's next step."""
        with self._moving:
            for row in self._window.routine().tolist():
                self._anchor(row)

    def save(self, positions: Mapping[str, int]) -> None:
        """`positions` say how much of each writer's journal has been added."""
        if self._state_dir is None:
            return
        with self._moving:
            progress = Progress(dict(positions), self.progress.revision)
            with self._arriving:
                name = self._ledger.database.name
                checkpoint = Checkpoint(self._latest, self._window, progress, name)
            checkpoint_file.save(self._state_dir, checkpoint)

    def columns(self, now_s: float) -> FleetColumns:
        with self._arriving:
            return self._columns(now_s, self._lost())

    def triage(self, now_s: float) -> FleetTriage:
        """Every device's level and their order, with no record built for any of them."""
        figures, diagnosis, described = self._figures, self.diagnosis, self._described
        with self._arriving:
            lost = self._lost()
            fleet = self._columns(now_s, lost)
            last_c = {name: self._latest.last_values(name) for name in channels.TEMPERATURES}
        if described.devices is not fleet.devices or described.diagnosis is not diagnosis:
            self._described = described = Described(fleet.devices, diagnosis)
        is_new = np.arange(len(fleet.devices)) >= self._stored_count
        moment = Moment(fleet, figures, last_c, lost, is_new)
        return fleet_triage(described, moment, self._ledger.thresholds)

    def figure_columns(self) -> FigureColumns:
        """The window's and the lifetime's columns. New devices may have no row in them yet."""
        return self._figures

    def figures(self, device_id: str, now_s: float) -> DeviceFigures | None:
        figures = self._figures
        with self._arriving:
            latest = self._latest
            row = latest.rows.get(device_id)
            if row is None or row in self._forgotten:
                return None
            seen_ms = float(latest.seen["first_ms"][row]), float(latest.seen["last_ms"][row])
            present = _present(*seen_ms, now_s, self.lost_since_s.get(device_id))
            for channel, value, holds in latest.values_of(row, now_s):
                _note_value(present, channel, value, holds)
        if row >= len(figures.figures_at_s) or math.isnan(figures.figures_at_s[row]):
            return self._record(latest.devices[row], present, _NO_READINGS, None)
        present.figures_at_s = float(figures.figures_at_s[row])
        periods = figures.window.record(row), figures.lifetime.record(row)
        return self._record(latest.devices[row], present, *periods)

    def all_figures(self, now_s: float) -> list[DeviceFigures]:
        figures, lost_since_s = self._figures, self.lost_since_s
        with self._arriving:
            latest = self._latest
            devices, values = latest.devices, list(latest.all_values(now_s))
            seen_ms = latest.seen["first_ms"].tolist(), latest.seen["last_ms"].tolist()
        presents = [
            _present(first_ms, last_ms, now_s, lost_since_s.get(device.id))
            for device, first_ms, last_ms in zip(devices, *seen_ms, strict=True)
        ]
        for channel, *columns in values:
            for row, value, holds in zip(*(column.tolist() for column in columns), strict=True):
                _note_value(presents[row], channel, value, holds)
        times_s = grown(figures.figures_at_s, len(devices), np.nan).tolist()
        windows, lifetimes = figures.window.all_records, figures.lifetime.all_records
        records = []
        for row, (device, present) in enumerate(zip(devices, presents, strict=True)):
            if row in self._forgotten:
                continue
            if math.isnan(times_s[row]):
                records.append(self._record(device, present, _NO_READINGS, None))
            else:
                present.figures_at_s = times_s[row]
                records.append(self._record(device, present, windows[row], lifetimes[row]))
        return records

    def _columns(self, now_s: float, lost: Array) -> FleetColumns:
        latest, count = self._latest, len(self._latest.devices)
        window, last_ms = self._figures.window.figures, latest.seen["last_ms"]
        return FleetColumns(
            at_s=now_s,
            devices=latest.devices,
            rows=latest.rows,
            last_seen_s=np.where(last_ms > -np.inf, last_ms / 1000, np.nan),
            resolution_s=grown(window["resolution_s"], count, np.nan)[:count],
            debt_minutes=grown(window["debt_minutes"], count, np.nan)[:count],
            now=latest.holding(now_s, lost),
            forgotten=self._forgotten,
        )

    def _record(
        self, device: Device, present: Present, window: PeriodFigures, life: PeriodFigures | None
    ) -> DeviceFigures:
        """Until its first step, a device that is new to the ledger shows its latest reading."""
        diagnosis = self.diagnosis.get(device.id)
        assessed = life is not None and (diagnosis is not None or device.kind != "gpu")
        is_new = self._latest.rows[device.id] >= self._stored_count
        if is_new and not (life and life.sensors):
            window = life = lone_reading_figures(present.now, self._ledger.thresholds)
        return DeviceFigures(device, window, present, life, diagnosis, assessed)

    def _lost(self) -> Array:
        latest = self._latest
        lost = np.zeros(len(latest.devices), np.bool_)
        for device_id, since_s in self.lost_since_s.items():
            if (row := latest.rows.get(device_id)) is not None:
                lost[row] = latest.seen["last_ms"][row] <= 1000 * since_s
        return lost

    def _anchor(self, row: int) -> None:
        plan, device_id = self._window.plan(), self._latest.devices[row].id
        try:
            known, anchor, lifetime = read_anchor(self._ledger, device_id, plan)
        except UnknownDeviceError:
            self._window.install(row, Anchor(plan, {}), math.inf)
            with self._arriving:
                self._latest.catch_up(row, math.inf, {}, math.inf)
                self._forgotten |= {row}
            return
        with self._arriving:
            # What a ledger that runs ahead of the clock has for this moment is not the present.
            if known.last_s > max(
                time.time(), self._latest.seen["last_ms"][row] / 1000 + INSTANT_S
            ):
                self._latest.seen["first_ms"][row] = whole_ms(known.first_s)
            else:
                self._latest.catch_up(row, known.first_s, lifetime, plan.at_ms)
            heard_s = self._latest.seen["last_ms"][row] / 1000
            if known.last_s > heard_s - INSTANT_S:
                self._latest.rows_for([known.device])
            self._forgotten -= {row}
        self._window.install(row, anchor, known.first_s, lasting=known.last_s < heard_s + INSTANT_S)

    def _new_window(self, now_s: float) -> Window:
        return Window(self._ledger.settings.window_s, self._ledger.thresholds, now_s)

    def _is_usable(self, window: Window, progress: Progress, now_s: float) -> bool:
        """A ledger that has come less far than the checkpoint was restored or replaced."""
        recent = -_CLOCK_STEP_S <= now_s - window.at_ms / 1000 <= _OLDEST_CHECKPOINT_S
        with self._ledger.database.reading() as connection:
            reached = journal.trimmed(connection) | journal.positions(connection)
        return (
            recent
            and all(seen <= reached.get(writer, 0) for writer, seen in progress.journal.items())
            and progress.revision <= self._ledger.revised_since(0)[1]
        )


def read_anchor(ledger: Ledger, device_id: str, plan: Plan) -> tuple[KnownDevice, Anchor, Summary]:
    at_s, start_s, cut_s = plan.at_ms / 1000, plan.start_ms / 1000, plan.cut_ms / 1000
    thresholds = ledger.thresholds
    # The newer part is cheaper to summarise from the start of an hour.
    if (hour_s := HOUR_S * math.ceil(cut_s / HOUR_S)) < at_s - HOUR_S:
        cut_s = hour_s
    with ledger.history(device_id) as history:
        window, lifetime = window_and_lifetime(history, at_s, plan.window_ms / 1000)
        newer = history.summary(cut_s, at_s + INSTANT_S)
        # As in the offline query, a reading holds into the window from an hour before at most.
        oldest = history.readings(start_s - HOUR_S, cut_s)
    figures = period_figures(window, thresholds), period_figures(Period(lifetime), thresholds)
    known = KnownDevice(history.device, history.first_s, history.last_s)
    return known, anchor_from(plan, oldest, newer, lifetime, figures, thresholds), lifetime


def _present(first_ms: float, last_ms: float, now_s: float, lost_since_s: float | None) -> Present:
    if last_ms == -math.inf:
        return Present()
    last_s = last_ms / 1000
    return Present(
        first_seen_s=first_ms / 1000,
        last_seen_s=last_s,
        age_s=round(max(0.0, now_s - last_s), 3),
        source_lost=lost_since_s is not None and last_s <= lost_since_s,
    )


def _note_value(present: Present, channel: str, value: float, holds: bool) -> None:
    if holds and not present.source_lost:
        present.now[channel] = value
    elif channels.kind(channel) == "temperature":
        present.last[channel] = value
