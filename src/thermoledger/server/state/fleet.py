"""The fleet as the server's features see it: the head, fed by the recorder."""

import math
import threading
import time
from collections.abc import Mapping, Sequence
from itertools import compress
from pathlib import Path

import numpy as np

from thermoledger.control.figures import DeviceFigures
from thermoledger.control.fleet_triage import FleetTriage
from thermoledger.diagnosis.fleet import DeviceDiagnosis
from thermoledger.ledger.head.head import Head
from thermoledger.ledger.ledger import Ledger
from thermoledger.ledger.recording.recorder import Recorder
from thermoledger.live.columns import FleetColumns
from thermoledger.model.devices import Device
from thermoledger.sources.status import SourceStatus

# A reading is stamped a little apart from the moment at which its source counts as answering.
_STAMP_SLACK_S = 1.0


class Fleet:
    """Each question about the whole fleet first takes in the readings that have just arrived."""

    def __init__(self, ledger: Ledger, recorder: Recorder, state_dir: Path | None = None) -> None:
        self.ready = threading.Event()  # set once every stored device's history has been read
        self.head = head = Head(ledger, time.time(), state_dir)
        self._recorder = recorder
        self._leads_until_s = 0.0 if ledger.database.shared else math.inf
        self._tending_due_s = 0.0
        recorder.listeners.append(lambda batches: head.add(batches, time.time()))
        recorder.replay(head.progress.journal)
        head.compare_with_store()
        self._started_s = time.time()
        at_start = head.columns(self._started_s)
        held = np.zeros(len(at_start.devices), np.bool_)
        for values in at_start.now.values():
            held |= ~np.isnan(values)
        # Their present comes from before the start, and nothing yet says which source reads them.
        self._unread = {device.id for device in compress(at_start.devices, held.tolist())}

    @property
    def is_leader(self) -> bool:
        """True on one of a ledger's servers: the one that does what should be done once."""
        return time.monotonic() < self._leads_until_s

    def lead_until(self, monotonic_s: float) -> None:
        self._leads_until_s = monotonic_s

    @property
    def diagnosis(self) -> Mapping[str, DeviceDiagnosis]:
        """By device id. It is a new object after each change."""
        return self.head.diagnosis

    def set_diagnosis(self, by_id: Mapping[str, DeviceDiagnosis]) -> None:
        self.head.diagnosis = by_id

    def devices(self) -> list[Device]:
        self._recorder.seal()
        return self.head.devices

    def all_figures(self, now_s: float) -> list[DeviceFigures]:
        self._recorder.seal()
        return self.head.all_figures(now_s)

    def figures(self, device_id: str, now_s: float) -> DeviceFigures | None:
        return self.head.figures(device_id, now_s)

    def columns(self, now_s: float) -> FleetColumns:
        self._recorder.seal()
        return self.head.columns(now_s)

    def triage(self, now_s: float) -> FleetTriage:
        self._recorder.seal()
        return self.head.triage(now_s)

    def follow_sources(self, statuses: Sequence[SourceStatus]) -> None:
        """A device has no present from the moment that all of its sources are known to fail."""
        self._recorder.seal()
        now_s = time.time()
        answered_s = {
            status.name: now_s - status.age_s + _STAMP_SLACK_S
            for status in statuses
            if status.state != "ok" and status.age_s is not None
        }
        affected = {key for name in answered_s for key in self._recorder.devices_of(name)}
        self._unread = {key for key in self._unread if not self._recorder.sources_of(key)}
        unanswered = {status.state for status in statuses if status.age_s is None}
        unread = self._unread if unanswered and "starting" not in unanswered else ()
        self.head.lost_since_s = dict.fromkeys(unread, self._started_s) | {
            key: max(answered_s[name] for name in sources)
            for key in affected
            if (sources := self._recorder.sources_of(key)) and sources <= answered_s.keys()
        }

    def keep_current(self, stopping: threading.Event) -> None:
        """Move the window on, and read the history that it needs. Call it twice a second."""
        head = self.head
        self._advance()
        is_due = time.monotonic() >= self._tending_due_s
        if is_due:
            head.follow_revisions()
        while head.anchor_urgent() and not stopping.is_set():
            self._advance()
        self.ready.set()
        if is_due:
            self._tending_due_s = max(self._tending_due_s + 1, time.monotonic())
            head.anchor_routine()

    def save(self) -> None:
        self.head.save(self._recorder.positions)

    def _advance(self) -> None:
        now_s = time.time()
        self._recorder.seal()
        self.head.advance(now_s)
