"""The fleet's incidents, worked out again as its diagnosis and the decisions on them change."""

import contextlib
import threading
import time

from thermoledger.control.figures import DeviceFigures
from thermoledger.control.incidents.decisions import (
    Action,
    Decision,
    incidents_of,
    latest_decision,
    spent_decisions,
)
from thermoledger.control.incidents.incident import Incident
from thermoledger.control.triage import is_alarming
from thermoledger.ledger.ledger import Ledger
from thermoledger.ledger.records import incidents as records
from thermoledger.server.state.fleet import Fleet
from thermoledger.store.database import StoreError

# A fleet of 10,000 is looked at twice a minute, and at once when its diagnosis changes.
_PERIOD_S_PER_DEVICE = 0.003
# An incident that returns after being gone this long is a new one, and is not acknowledged.
ENDED_AFTER_S = 3600.0


class Incidents:
    def __init__(self, ledger: Ledger, fleet: Fleet) -> None:
        self.alarming: list[DeviceFigures] = []  # critical now, and in no critical incident yet
        self._database, self._fleet = ledger.database, fleet
        self._lock = threading.RLock()
        self._current: list[Incident] | None = None
        self._decisions = records.load_decisions(self._database)
        self._diagnosis: object = None
        self._due_s = 0.0
        self._spent_since_s: dict[Decision, float] = {}

    def current(self) -> list[Incident] | None:
        """Ranked. None until the fleet has been assessed."""
        return self._current

    def follow(self) -> None:
        """Call it about once a second. A command may have stored a decision meanwhile."""
        with self._lock:
            try:
                decisions = records.load_decisions(self._database)
            except StoreError:  # alerts must go on while the store is away
                decisions = self._decisions
            fleet = self._fleet
            is_same = decisions == self._decisions and fleet.diagnosis is self._diagnosis
            if not fleet.ready.is_set() or (is_same and time.monotonic() < self._due_s):
                return
            self._decisions, self._diagnosis = decisions, fleet.diagnosis
            self._renew(time.time())

    def decide(self, name: str, action: Action, until_s: float | None, note: str) -> Incident:
        with self._lock:
            self.follow()
            incident = records.find_incident(self._current or [], name)
            records.decide(self._database, incident, action, time.time(), until_s, note)
            self.follow()
            return next((each for each in self._current or [] if each.id == incident.id), incident)

    def _renew(self, now_s: float) -> None:
        devices = self._fleet.all_figures(now_s)
        self._due_s = time.monotonic() + len(devices) * _PERIOD_S_PER_DEVICE
        found = incidents_of(devices, self._decisions, now_s)
        told = {
            key
            for incident in found
            if incident.severity == "critical" and incident.state != "verifying"
            for key in incident.device_ids
        }
        self.alarming = [d for d in devices if d.device.id not in told and is_alarming(d)]
        if self._diagnosis or not any(each.device.kind == "gpu" for each in devices):
            self._current = found
            if self._fleet.is_leader:
                with contextlib.suppress(StoreError):
                    self._tend_decisions(found, now_s)

    def _tend_decisions(self, found: list[Incident], now_s: float) -> None:
        self._spent_since_s = {
            decision: self._spent_since_s.get(decision, now_s)
            for decision in spent_decisions(self._decisions, found, now_s)
        }
        for decision, since_s in self._spent_since_s.items():
            if now_s - since_s >= ENDED_AFTER_S:
                records.drop_decision(self._database, decision)
        # Stored, so that one which only hovers around "clearly worse" does not close again.
        for incident in found:
            latest = latest_decision(incident, self._decisions) if incident.reopened else None
            if latest and latest.action != "reopen":
                records.decide(self._database, incident, "reopen", now_s, note=latest.note)
