"""Keeping the fleet's diagnosis fresh within a small share of one core."""

import math
import threading
import time
from collections.abc import Iterator, Sequence
from itertools import chain

from thermoledger.diagnosis.daily.digest import Digest
from thermoledger.diagnosis.daily.observation import Observation
from thermoledger.diagnosis.drift.latency import LatencyDrift
from thermoledger.diagnosis.fleet import (
    Compared,
    DeviceDiagnosis,
    FleetDiagnosis,
    compare,
    diagnose,
)
from thermoledger.diagnosis.survey import Subject, Survey
from thermoledger.diagnosis.upkeep.maintenance import Job
from thermoledger.ledger.diagnosis import fleet as diagnosis
from thermoledger.ledger.diagnosis.days import observe_again, stored_observations, unobserved_days
from thermoledger.ledger.diagnosis.inputs import diagnosis_setup, subject_of
from thermoledger.ledger.records.maintenance import done_jobs, jobs_by_device
from thermoledger.server.context import Context
from thermoledger.store.devices import KnownDevice

_OBSERVING_SHARE = 0.005
_NEW_DEVICE_SHARE = 0.1
_AT_ONCE = 64
_HURRIED_SHARE = 0.04
_DIAGNOSING_SHARE = 0.005
_SHORTEST_ROUND_S = 20.0
_LONGEST_ROUND_S = 3 * 3600.0
_SHORTEST_PAUSE_S = 2.0
_LONGEST_PAUSE_S = 120.0
_LONGEST_COMPARING_PAUSE_S = 1800.0
_LONGEST_LATENCY_PAUSE_S = 3600.0
_QUICK_S = 0.5
_STORED_SLOWDOWNS_S = 3600.0


class Diagnoser:
    def __init__(self, context: Context) -> None:
        self.devices: dict[str, DeviceDiagnosis] = {}
        self.latest = FleetDiagnosis({}, [], [], [])  # the rest
        context.fleet.diagnoses = self.devices
        self._context = context
        self._ledger = context.ledger
        self._setup = diagnosis_setup(context.settings)
        self._started_s = time.time()
        self._diagnosing, self._digesting = threading.Lock(), threading.Lock()
        self._digests: dict[str, Digest | None] = {}
        # What each digest was made from, so that it is made again only when that changes.
        self._observed_s: dict[str, tuple[float, float]] = {}
        self._jobs_digested: dict[str, Sequence[Job]] = {}
        self._sampled: set[str] | None = None
        self._slowdowns: list[LatencyDrift] = []
        self._round_due_s = self._due_s = self._slowdowns_due_s = self._slowdowns_stored_s = 0.0
        self._thinning_day: int | None = None
        self._compared: Compared | None = None
        self._compared_due_s = self._comparing_s = 0.0
        self._cost_s, self._hurried_s = 0.0, math.inf

    def observe(self) -> None:
        """One round over the devices with new readings. A newcomer starts one at once."""
        is_due = time.monotonic() >= self._round_due_s
        if not is_due and all(m.device.id in self._digests for m in self._context.fleet.members()):
            return
        self._round_due_s = time.monotonic() + _SHORTEST_ROUND_S
        known, jobs = self._ledger.devices(), jobs_by_device(done_jobs(self._ledger))
        self._thinning_day = diagnosis.thinning_day(known, time.time())
        # In a large fleet, what is stored serves until each device's turn comes.
        for found in self._paced([k for k in known if k.device.id not in self._digests], True):
            self._digest(found.device.id, jobs.get(found.device.id, ()))
        new = [k for k in known if k.device.id not in self._observed_s]
        changed = [k for k in known if self._observed_s.get(k.device.id, _span(k)) != _span(k)]
        for found in chain(self._paced(new, True), self._paced(changed, False)):
            self._observe(found)

    def _paced(self, devices: list[KnownDevice], are_new: bool) -> Iterator[KnownDevice]:
        """Pauses after each, for as long as keeps the work on it within a share of the time."""
        for place, found in enumerate(devices):
            started_s = time.thread_time()
            yield found
            share = _NEW_DEVICE_SHARE if are_new else _OBSERVING_SHARE
            pause_s = min((time.thread_time() - started_s) / share, _LONGEST_ROUND_S / len(devices))
            if are_new:
                self._hurry()
            if self._context.jobs.stopping.wait(0 if are_new and place < _AT_ONCE else pause_s):
                return

    def _observe(self, found: KnownDevice) -> None:
        key = found.device.id
        observations = stored_observations(self._ledger, key)
        if self._context.fleet.is_mine(key):  # else another server stores its days
            days = unobserved_days(self._ledger, found, observations)
            observations = observe_again(self._ledger, key, days, observations)
        self._digest(key, self._jobs_digested.get(key, ()), observations)
        self._observed_s[key] = _span(found)

    def diagnose_when_due(self) -> None:
        fleet = self._context.fleet
        gpus = sum(member.device.kind == "gpu" for member in fleet.members())
        newcomers = gpus > len(self.devices) and self._cost_s < _QUICK_S
        if fleet.ready.is_set() and (
            newcomers or time.monotonic() >= min(self._due_s, self._hurried_s)
        ):
            self._diagnose()

    def diagnose_if_quick(self) -> None:
        """So that whoever recorded a job sees its effect at once, or else very soon."""
        self._hurried_s = 0.0
        if self._cost_s < _QUICK_S and self._context.fleet.ready.is_set():
            self._diagnose()

    def _hurry(self) -> None:
        self._hurried_s = min(self._hurried_s, time.monotonic() + self._cost_s / _HURRIED_SHARE)

    def _digest(
        self, key: str, jobs: Sequence[Job], observations: Sequence[Observation] | None = None
    ) -> None:
        if observations is None:
            observations = stored_observations(self._ledger, key)
        found = diagnosis.digest_of(self._ledger, key, observations, jobs, self._thinning_day)
        with self._digesting:
            self._digests[key], self._jobs_digested[key] = found, jobs

    def _diagnose(self) -> None:
        with self._diagnosing:
            now_s, hurried = time.time(), time.monotonic() >= self._hurried_s
            if hurried:
                self._hurried_s = math.inf
            self._find_slowdowns(now_s)
            started_s = time.thread_time()
            jobs = done_jobs(self._ledger)
            for key, own in jobs_by_device(jobs).items():
                if self._jobs_digested.get(key, own) != own:
                    self._digest(key, own)
                    hurried = True
            settings, topology = self._setup.settings, self._setup.topology
            subjects, comparing_s = self._subjects(now_s), 0.0
            survey = Survey(subjects, now_s, settings, topology, None, self._slowdowns)
            if hurried or time.monotonic() >= self._compared_due_s:
                comparing_s = -time.thread_time()
                self._compared = compare(survey)
                comparing_s += time.thread_time()
                self._comparing_s = comparing_s
                self._compared_due_s = _due_s(comparing_s, _LONGEST_COMPARING_PAUSE_S)
            self._publish(diagnose(survey, jobs, self._compared))
            rest_s = time.thread_time() - started_s - comparing_s
            self._cost_s = rest_s + self._comparing_s
            self._due_s = _due_s(rest_s, _LONGEST_PAUSE_S)

    def _publish(self, found: FleetDiagnosis) -> None:
        # One device at a time, so that a large fleet's figures are never held twice.
        while found.devices:
            key, device = found.devices.popitem()
            self.devices[key] = device
        self.latest = found

    def _subjects(self, now_s: float) -> list[Subject]:
        if self._sampled is None:
            self._sampled = diagnosis.sampled_ids(self._ledger)
        if new := set(self._context.recorder.latest.copy()) - self._sampled:
            diagnosis.note_sampled(self._ledger, new)
            self._sampled |= new
        # Silence while no server was listening says nothing about a device.
        listening = now_s - self._started_s > self._setup.settings.missing_after_s
        fleet, subjects = self._context.fleet, []
        for member in fleet.members():
            key = member.device.id
            figures = fleet.figures(key, now_s) or member
            if seen := diagnosis.seen_in(figures, now_s, listening and key in self._sampled):
                digest = self._digests.get(key)
                subjects.append(subject_of(figures, seen, digest, figures.now))
        return subjects

    def _find_slowdowns(self, now_s: float) -> None:
        if time.monotonic() < self._slowdowns_due_s:
            return
        started_s = time.thread_time()
        found = diagnosis.find_slowdowns(
            self._ledger, now_s, self._setup.settings.latency_drift_share
        )
        stale = found and now_s - self._slowdowns_stored_s > _STORED_SLOWDOWNS_S
        if stale or found != self._slowdowns:
            diagnosis.store_slowdowns(self._ledger, now_s, found)
            self._slowdowns_stored_s = now_s
        self._slowdowns = found
        pause_s = (time.thread_time() - started_s) / _DIAGNOSING_SHARE
        self._slowdowns_due_s = time.monotonic() + min(pause_s, _LONGEST_LATENCY_PAUSE_S)


def _span(known: KnownDevice) -> tuple[float, float]:
    return known.first_s, known.last_s


def _due_s(cost_s: float, longest_s: float) -> float:
    return time.monotonic() + min(max(cost_s / _DIAGNOSING_SHARE, _SHORTEST_PAUSE_S), longest_s)
