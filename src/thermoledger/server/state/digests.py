"""Keeps each device's digest in memory, and its stored days in step with its readings."""

import time
from collections import deque
from collections.abc import Iterable, Mapping, Sequence

from thermoledger.diagnosis.daily.digest import Digest
from thermoledger.diagnosis.daily.observation import Observation
from thermoledger.diagnosis.upkeep.maintenance import Job
from thermoledger.ledger.diagnosis.days import observe_again, stored_observations, unobserved_days
from thermoledger.ledger.diagnosis.fleet import digest_of, thinning_day
from thermoledger.ledger.ledger import Ledger
from thermoledger.ledger.records.maintenance import done_jobs, jobs_by_device
from thermoledger.model.devices import Device
from thermoledger.store import revisions
from thermoledger.store.devices import KnownDevice

# A fleet of up to this size has its newest readings analysed before its first diagnosis.
SMALL_FLEET = 64
_SHORTEST_ROUND_S = 20.0
# Work is counted in stored days. One step of catching up takes about a quarter of a second.
_WORK_PER_STEP = 15_000
_WORK_PER_DEVICE = 60
_WORK_PER_FRESH_DAY = 150


class Digests:
    """New and imported devices are digested first, in bulk. The others take turns, one a step."""

    def __init__(self, ledger: Ledger) -> None:
        self.by_id: dict[str, Digest | None] = {}
        self.caught_up = False  # every device has been tried since the start
        self.changes = 0  # counts every new digest
        self.resets = 0  # counts those of a new device, an import or a maintenance job
        self._ledger = ledger
        self._waiting: dict[str, None] = {}  # an ordered set
        self._tried: set[str] = set()
        self._round: deque[str] = deque()
        self._urgent: deque[str] = deque()
        self._was_urgent = False
        self._round_due_s = time.monotonic() + _SHORTEST_ROUND_S
        self._observed_to_s: dict[str, float] = {}
        self._jobs_digested: dict[str, Sequence[Job]] = {}
        self._revision = 0
        self._thinning_day: int | None = None

    def step(self, devices: Sequence[Device]) -> None:
        self._queue_new_and_imported(devices)
        if self._waiting:
            self._catch_up(is_small=len(devices) <= SMALL_FLEET)
        elif key := self._next_urgent() or self._next_in_round():
            observations, _ = self._observe(key, stored_observations(self._ledger, key))
            self._digest(key, observations, self._jobs_digested.get(key, ()))
        self.caught_up |= not self._waiting

    def prefer(self, device_ids: Iterable[str]) -> None:
        """These devices take every second step until each has had one."""
        self._urgent = deque(sorted(device_ids, key=self._digested_to_s))

    def apply_jobs(self, jobs: Mapping[str, Sequence[Job]]) -> None:
        """Digests again each device whose maintenance record has changed."""
        for key, digested in self._jobs_digested.copy().items():
            if list(jobs.get(key, ())) != list(digested):
                self._digest(key, stored_observations(self._ledger, key), jobs.get(key, ()))
                self.resets += 1

    def _queue_new_and_imported(self, devices: Sequence[Device]) -> None:
        with self._ledger.database.reading() as connection:
            revised, self._revision = revisions.since(connection, self._revision)
        if not revised and len(devices) == len(self._tried):
            return
        ids = {device.id for device in devices}
        self._tried &= ids
        self._waiting = dict.fromkeys(sorted(ids - self._tried | ids & {*revised, *self._waiting}))
        for key in self.by_id.keys() - ids:
            del self.by_id[key], self._jobs_digested[key]

    def _catch_up(self, *, is_small: bool) -> None:
        jobs, work = jobs_by_device(done_jobs(self._ledger)), 0
        if not is_small and self._thinning_day is None:
            self._thinning_day = thinning_day(self._ledger.devices(), time.time())
        while self._waiting and work < _WORK_PER_STEP:
            # Taken off first, so that a device whose history is damaged holds up no other.
            del self._waiting[key := next(iter(self._waiting))]
            self._tried.add(key)
            self._observed_to_s.pop(key, None)
            observations, fresh_days = stored_observations(self._ledger, key), 0
            if is_small or not observations:
                observations, fresh_days = self._observe(key, observations)
                # An import may still be storing this device's days, so it keeps its next turn.
                del self._observed_to_s[key]
            self._digest(key, observations, jobs.get(key, ()))
            self.resets += 1
            work += _WORK_PER_DEVICE + len(observations) + _WORK_PER_FRESH_DAY * fresh_days

    def _next_urgent(self) -> str | None:
        urgent = self._urgent
        self._was_urgent = bool(urgent) and not self._was_urgent
        return key if self._was_urgent and (key := urgent.popleft()) in self._tried else None

    def _next_in_round(self) -> str | None:
        """A round takes the devices with new readings, those that have waited longest first."""
        if not self._round and time.monotonic() >= self._round_due_s:
            self._round_due_s = time.monotonic() + _SHORTEST_ROUND_S
            known = self._ledger.devices()
            self._thinning_day = thinning_day(known, time.time())
            changed = [
                k.device.id for k in known if self._observed_to_s.get(k.device.id) != k.last_s
            ]
            self._round.extend(sorted(changed, key=self._digested_to_s))
        while self._round:
            if (key := self._round.popleft()) in self._tried:
                return key
        return None

    def _digested_to_s(self, key: str) -> float:
        digest = self.by_id.get(key)
        return digest.last_s if digest else 0.0

    def _observe(self, key: str, stored: list[Observation]) -> tuple[list[Observation], int]:
        """Stores the days that have new readings. Returns all days, and how many were read."""
        with self._ledger.history(key) as history:
            known = KnownDevice(history.device, history.first_s, history.last_s)
        days = unobserved_days(self._ledger, known, stored)
        observations = observe_again(self._ledger, key, days, stored)
        self._observed_to_s[key] = known.last_s
        return observations, len(days)

    def _digest(self, key: str, observations: Sequence[Observation], jobs: Sequence[Job]) -> None:
        found = digest_of(self._ledger, key, observations, jobs, self._thinning_day)
        self.by_id[key], self._jobs_digested[key] = found, jobs
        self.changes += 1
