"""Every device's figures, kept ready, so that no request waits for the store."""

import itertools
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
from msgspec.structs import replace

from thermoledger.control.figures import DeviceFigures, Present
from thermoledger.diagnosis.fleet import DeviceDiagnosis
from thermoledger.history.figures import PeriodFigures
from thermoledger.ledger.ledger import Ledger
from thermoledger.ledger.queries.status import device_status
from thermoledger.ledger.recording.recorder import Recorder
from thermoledger.live.columns import FleetColumns
from thermoledger.model import channels
from thermoledger.model.devices import Device
from thermoledger.model.readings import Reading
from thermoledger.model.series import gap_limit_s

# Refreshing takes the usual share of a core, and more to keep a large fleet's round short.
_USUAL_CPU_SHARE = 0.05
_MOST_CPU_SHARE = 0.25
_WANTED_ROUND_S = 120.0
_NEW_DEVICE_CPU_SHARE = 0.4
_NEW_DEVICES_AT_ONCE = 64


class Fleet:
    def __init__(self, ledger: Ledger, recorder: Recorder) -> None:
        self.ready = threading.Event()  # set after the first round
        self._ledger = ledger
        self._recorder = recorder
        self._members: dict[str, DeviceFigures] = {}
        self._unworked: dict[str, DeviceFigures] = {}  # those whose first turn has yet to come
        self._listed: dict[str, DeviceFigures] = {}  # in the order of their rows
        self.diagnoses: Mapping[str, DeviceDiagnosis] = {}
        self._heard: dict[str, Reading] = {}  # the latest that other servers have read
        self._refreshed: set[str] = set()
        self._leads_until_s = 0.0 if ledger.database.shared else math.inf

    @property
    def is_leader(self) -> bool:
        """True on one of a ledger's servers: the one that does what should be done once."""
        return time.monotonic() < self._leads_until_s

    def lead_until(self, monotonic_s: float) -> None:
        self._leads_until_s = monotonic_s

    def is_mine(self, device_id: str) -> bool:
        """Whether this server works out its figures: it read it last, or leads while none does."""
        own, heard = self._recorder.latest.get(device_id), self._heard.get(device_id)
        if heard and time.time() - heard.time_s <= gap_limit_s(heard.resolution_s or 0.0):
            return own is not None and own.time_s >= heard.time_s - (heard.resolution_s or 0.0)
        return own is not None or self.is_leader

    def devices(self) -> list[Device]:
        return [member.device for member in self.members()]

    def set_diagnosis(self, by_id: Mapping[str, DeviceDiagnosis]) -> None:
        self.diagnoses = by_id

    def members(self) -> list[DeviceFigures]:
        return list(self._members.values())

    def all_figures(self, now_s: float) -> list[DeviceFigures]:
        return [self._current(member, now_s) for member in self.members()]

    def columns(self, now_s: float) -> FleetColumns:
        """Also of devices whose history is still being read: their present, with no history."""
        self._listed |= self._unworked | self._members
        listed = [self._current(member, now_s) for member in self._listed.values()]
        presents = [each.present or Present() for each in listed]
        names = {name for each in listed for name in each.now}
        return FleetColumns(
            now_s,
            [each.device for each in listed],
            {each.device.id: row for row, each in enumerate(listed)},
            np.array([each.last_seen_s for each in presents], float),
            np.array([each.period.resolution_s for each in listed], float),
            np.array([each.period.debt_minutes for each in listed], float),
            {name: np.array([each.now.get(name) for each in listed], float) for name in names},
        )

    def figures(self, device_id: str, now_s: float) -> DeviceFigures | None:
        member = self._members.get(device_id)
        return self._current(member, now_s) if member else None

    def latest(self, device_id: str) -> Reading | None:
        """The newest reading that any server has taken since this one started."""
        own, heard = self._recorder.latest.get(device_id), self._heard.get(device_id)
        return heard if heard and (not own or heard.time_s > own.time_s) else own

    def refresh(self, pause: Callable[[float], bool] = lambda _: False) -> None:
        """One round over this server's devices. `pause(seconds)` waits; True stops the round."""
        self._recorder.seal()
        devices = [known.device for known in self._ledger.devices()]
        devices = [device for device in devices if self.is_mine(device.id)]
        for place, device in enumerate(self._newcomers_first(devices)):
            is_new = device.id not in self._members
            started_s = time.thread_time()
            figures = device_status(self._ledger, device.id, time.time())
            self._members[device.id] = figures
            self._refreshed.add(device.id)
            cost_s = time.thread_time() - started_s
            share = min(
                _MOST_CPU_SHARE, max(_USUAL_CPU_SHARE, cost_s * len(devices) / _WANTED_ROUND_S)
            )
            if is_new:
                share = 1.0 if place < _NEW_DEVICES_AT_ONCE else _NEW_DEVICE_CPU_SHARE
            if pause(cost_s / share - cost_s):
                return
        self._unworked = {}
        self.ready.set()

    def _newcomers_first(self, devices: list[Device]) -> Iterator[Device]:
        """A large fleet's round takes minutes, so a device that appears during it goes next."""
        queue = deque(sorted(devices, key=lambda device: device.id in self._members))
        queued = {device.id for device in devices}
        if len(queue) > _NEW_DEVICES_AT_ONCE:
            self._note_unworked(queue)
        for place in itertools.count(1):
            if not queue:
                return
            yield queue.popleft()
            if place % _NEW_DEVICES_AT_ONCE == 0:
                self._recorder.seal()
                new = self._ledger.pending.devices_besides(queued.union(self._members))
                queued.update(device.id for device in new)
                queue.extendleft(new)
                self._note_unworked(new)

    def _note_unworked(self, devices: Iterable[Device]) -> None:
        self._unworked = self._unworked | {
            device.id: DeviceFigures(device, PeriodFigures(), Present())
            for device in devices
            if device.id not in self._members
        }

    def hear(self, readings: Iterable[Reading]) -> None:
        """Take in other servers' readings, which may each hold only the values that changed."""
        for reading in readings:
            earlier = self._heard.get(reading.device.id)
            if earlier and reading.time_s < earlier.time_s:
                continue
            if earlier and int(reading.time_s) == int(earlier.time_s):
                reading.values = earlier.values | reading.values
            self._heard[reading.device.id] = reading

    def adopt(self, theirs: Iterable[DeviceFigures]) -> None:
        for figures in theirs:
            if figures.device.id not in self._members or not self.is_mine(figures.device.id):
                self._members[figures.device.id] = figures

    def take_refreshed(self) -> dict[str, DeviceFigures]:
        """What this server has worked out since it was last asked."""
        members = [self._members[self._refreshed.pop()] for _ in range(len(self._refreshed))]
        return {member.device.id: member for member in members}

    def _current(self, member: DeviceFigures, now_s: float) -> DeviceFigures:
        device, present = member.device, replace(member.present or Present())
        if latest := self.latest(device.id):
            present.last_seen_s = latest.time_s
            present.now = {
                channel: value
                for channel, value in latest.values.items()
                if channels.kind(channel) != "counter"
            }
        if present.last_seen_s is not None:
            present.age_s = round(max(0.0, now_s - present.last_seen_s), 3)
            if present.age_s > gap_limit_s(member.period.resolution_s or 0.0):
                present.last, present.now = present.now or present.last, {}
        diagnosis = self.diagnoses.get(device.id)
        assessed = present.figures_at_s is not None and (device.kind == "host" or bool(diagnosis))
        return DeviceFigures(device, member.period, present, member.lifetime, diagnosis, assessed)
