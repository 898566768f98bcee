"""Keeps the fleet's diagnosis fresh. The leader works it out and stores it; other servers load it.

Each period grows with the number of devices, so the share of a core that diagnosis takes does not.
"""

import threading
import time
from collections.abc import Iterator

import msgspec

from thermoledger.control.figures import DeviceFigures
from thermoledger.control.triage import is_alarming
from thermoledger.diagnosis.drift.latency import LatencyDrift
from thermoledger.diagnosis.findings import matching
from thermoledger.diagnosis.fleet import Compared, FleetDiagnosis, compare, diagnose
from thermoledger.diagnosis.survey import FindingsById, Subject, Survey
from thermoledger.ledger.diagnosis import fleet as ledger_diagnosis
from thermoledger.ledger.diagnosis.inputs import diagnosis_setup, subject_of
from thermoledger.ledger.diagnosis.stored import diagnosis_time_s, load_diagnosis, store_diagnosis
from thermoledger.ledger.records.maintenance import done_jobs, jobs_by_device
from thermoledger.model import channels
from thermoledger.server.context import Context
from thermoledger.server.state.digests import Digests

DIGEST_PERIOD_S = 1.25  # one device's day is read in each: 10,000 take three and a half hours
CHECK_PERIOD_S = 0.5
_SHORTEST_PERIOD_S = 2.0
DIAGNOSE_S_PER_DEVICE = 0.012
COMPARE_S_PER_DEVICE = 0.18
_LATENCY_S_PER_EVENT = 0.01
_LONGEST_LATENCY_PERIOD_S = 3600.0
_STORE_SLOWDOWNS_S = 3600.0
# Changed findings are stored at once. Outlooks and estimates alone wait this long.
_STORE_PERIOD_S = 30.0
_QUICK_FLEET = 1000  # diagnosed within half a second


class Diagnoser:
    def __init__(self, context: Context) -> None:
        self.latest = FleetDiagnosis({}, [], [], [])
        self._context, self._ledger, self._fleet = context, context.ledger, context.fleet
        self._setup = diagnosis_setup(context.settings)
        self._started_s = time.time()
        self._lock = threading.Lock()
        self._digests = Digests(self._ledger)
        self._sampled = ledger_diagnosis.sampled_ids(self._ledger)
        self._compared: Compared | None = None
        self._compared_changes = self._compared_resets = 0
        self._slowdowns: list[LatencyDrift] | None = None
        self._due_s = self._compare_due_s = self._slowdowns_due_s = self._sampled_due_s = 0.0
        self._slowdowns_stored_s = 0.0
        self._stored_s: float | None = None
        self._stored_outline: dict[str, list[tuple[str, str]]] = {}
        self._load()

    def digest(self) -> None:
        if self._fleet.is_leader and self._fleet.ready.is_set():
            self._digests.step(self._fleet.devices())

    def diagnose_when_due(self) -> None:
        """Until the digests have caught up after a start, the stored diagnosis stands."""
        with self._lock:
            if time.monotonic() >= self._sampled_due_s:
                self._note_sampled()
            if self._ledger.database.shared and diagnosis_time_s(self._ledger) != self._stored_s:
                self._load()
                self._digests, self._compared = Digests(self._ledger), None
            if (
                self._fleet.is_leader
                and self._digests.caught_up
                and time.monotonic() >= self._due_s
            ):
                self._diagnose()

    def job_recorded(self) -> None:
        """So that whoever recorded a job sees its effect at once, or else very soon."""
        self._due_s = 0.0
        if len(self.latest.devices) <= _QUICK_FLEET:
            self.diagnose_when_due()

    def _load(self) -> None:
        self._stored_s = diagnosis_time_s(self._ledger)
        if stored := load_diagnosis(self._ledger):
            self._publish(stored.fleet)
            self._stored_outline = _outline(stored.fleet)

    def _publish(self, diagnosis: FleetDiagnosis) -> None:
        self.latest = diagnosis
        self._fleet.set_diagnosis(diagnosis.devices)

    def _diagnose(self) -> None:
        now_s, earlier, jobs = time.time(), self.latest.findings(), done_jobs(self._ledger)
        figures = self._fleet.all_figures(now_s)
        self._due_s = _after(len(figures) * DIAGNOSE_S_PER_DEVICE)
        self._digests.apply_jobs(jobs_by_device(jobs))
        changes, resets = self._digests.changes, self._digests.resets
        subjects = self._subjects(figures, now_s)
        slowdowns = self._find_slowdowns(now_s, earlier)
        survey = Survey(
            subjects, now_s, self._setup.settings, self._setup.topology, earlier, slowdowns
        )
        is_due = changes != self._compared_changes and time.monotonic() >= self._compare_due_s
        if is_due or resets != self._compared_resets or self._compared is None:
            self._compared = compare(survey)
            self._compared_changes, self._compared_resets = changes, resets
            self._compare_due_s = _after(len(subjects) * COMPARE_S_PER_DEVICE)
        found = diagnose(survey, jobs, self._compared)
        _date_new_findings(found, now_s)
        self._keep_unread(found, figures)
        self._digests.prefer(_unexplained(found, figures))
        self._publish(found)
        self._store(found, now_s)

    def _subjects(self, figures: list[DeviceFigures], now_s: float) -> list[Subject]:
        # Silence while no server was listening says nothing about a device.
        listening = now_s - self._started_s > self._setup.settings.missing_after_s
        digests, subjects = self._digests.by_id, []
        for own in figures:
            key = own.device.id
            if seen := ledger_diagnosis.seen_in(own, now_s, listening and key in self._sampled):
                subjects.append(subject_of(own, seen, digests.get(key), own.now))
        return subjects

    def _keep_unread(self, found: FleetDiagnosis, figures: list[DeviceFigures]) -> None:
        """A GPU whose history has not been read keeps its last diagnosis, or stays unassessed."""
        for own in figures:
            key = own.device.id
            if own.lifetime is None or key not in self._digests.by_id:
                found.devices.pop(key, None)
                if key in self.latest.devices:
                    found.devices[key] = self.latest.devices[key]

    def _store(self, found: FleetDiagnosis, now_s: float) -> None:
        outline = _outline(found)
        if outline != self._stored_outline or abs(now_s - (self._stored_s or 0)) >= _STORE_PERIOD_S:
            store_diagnosis(self._ledger, found, now_s)
            self._stored_s, self._stored_outline = now_s, outline

    def _note_sampled(self) -> None:
        """Records which devices this server reads live, and learns which the others do."""
        devices, sources_of = self._fleet.devices(), self._context.recorder.sources_of
        self._sampled_due_s = _after(len(devices) * DIAGNOSE_S_PER_DEVICE)
        if self._ledger.database.shared:
            self._sampled = ledger_diagnosis.sampled_ids(self._ledger)
        if new := {d.id for d in devices if d.id not in self._sampled and sources_of(d.id)}:
            ledger_diagnosis.note_sampled(self._ledger, new)
            self._sampled |= new

    def _find_slowdowns(self, now_s: float, earlier: FindingsById) -> list[LatencyDrift]:
        if self._slowdowns is not None and time.monotonic() < self._slowdowns_due_s:
            return self._slowdowns
        open_ids = {key for key, own in earlier.items() if matching(own, "latency_drift")}
        found, event_count = ledger_diagnosis.find_slowdowns(
            self._ledger, now_s, self._setup.settings.latency_drift_share, open_ids
        )
        is_old = found and now_s - self._slowdowns_stored_s > _STORE_SLOWDOWNS_S
        if is_old or found != self._slowdowns:
            ledger_diagnosis.store_slowdowns(self._ledger, now_s, found)
            self._slowdowns_stored_s = now_s
        self._slowdowns = found
        period_s = min(event_count * _LATENCY_S_PER_EVENT, _LONGEST_LATENCY_PERIOD_S)
        self._slowdowns_due_s = _after(period_s)
        return found


def _date_new_findings(found: FleetDiagnosis, now_s: float) -> None:
    for key, findings in found.findings().items():
        found.devices[key].findings = [
            msgspec.structs.replace(f, since_s=round(now_s, 3)) if f.since_s is None else f
            for f in findings
        ]


def _unexplained(found: FleetDiagnosis, figures: list[DeviceFigures]) -> Iterator[str]:
    """GPUs that are in trouble now and have no finding. A large fleet's round takes too long."""
    for own in figures:
        diagnosis = found.devices.get(own.device.id)
        if (
            diagnosis
            and not diagnosis.findings
            and own.now
            and (own.now.get(channels.POWER_BRAKE) or is_alarming(own))
        ):
            yield own.device.id


def _outline(diagnosis: FleetDiagnosis) -> dict[str, list[tuple[str, str]]]:
    """Which GPUs are assessed, and the kind and cause of their findings."""
    return {
        key: [(finding.kind, finding.cause) for finding in device.findings]
        for key, device in diagnosis.devices.items()
    }


def _after(period_s: float) -> float:
    return time.monotonic() + max(period_s, _SHORTEST_PERIOD_S)
