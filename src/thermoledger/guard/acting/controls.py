"""Keeps one hardware setting at the value that is wanted, from a thread of its own."""

import contextlib
import threading
import time
from dataclasses import dataclass

import msgspec

from thermoledger.actuators.hardware.base import Control, Isolated
from thermoledger.actuators.hardware.pwm_fan import PwmFan
from thermoledger.control.guard.ladder import Step
from thermoledger.guard.reporting.events import EventLog
from thermoledger.guard.state.journal import Journal, Lever
from thermoledger.model.errors import ThermoledgerError

CALL_TIMEOUT_S = 10.0
RETRY_S = 1.0
# A driver reload or another tool can clear a setting without a word.
RENEW_S = 30.0
FANS = ("gpu_fan", "pwm_fan")

_NAMES = {"clock": "clock cap", "power": "power limit", "gpu_fan": "fan", "pwm_fan": "fan"}
_UNITS = {"clock": (1, "MHz"), "power": (1000, "W"), "gpu_fan": (1, "%"), "pwm_fan": (1, "%")}


@dataclass(frozen=True, slots=True)
class Demand:
    value: int
    why: str
    drifts: bool = False  # It changes all the time, so the log gets one line each RENEW_S.


def lever_key(lever: Lever) -> str:
    return f"{lever.kind} {lever.target}"


def lever_name(lever: Lever) -> str:
    return f"the {_NAMES[lever.kind]} of {lever.target}"


def open_control(lever: Lever) -> Control:
    if lever.kind == "pwm_fan":
        return PwmFan(lever.target)
    from thermoledger.actuators.hardware import nvml as nvml_controls

    if lever.kind == "clock":
        return nvml_controls.ClockLock(lever.target, lever.baseline)
    if lever.kind == "power":
        return nvml_controls.PowerLimit(lever.target)
    return nvml_controls.GpuFans(lever.target)


class ControlDriver:
    def __init__(self, lever: Lever, journal: Journal, events: EventLog) -> None:
        self.lever = lever
        self.value: int | None = None  # what the hardware has accepted
        self._key = lever_key(lever)
        self._control = open_control(lever)
        self._journal = journal
        self._events = events
        self._calls = Isolated()
        self._demand: Demand | None = None
        self._told: Demand | None = None
        self._wake = threading.Event()
        self._closed = False
        self._failing = False
        self._thread = threading.Thread(target=self._follow, name="lever", daemon=True)

    def prove(self, demand: Demand | None) -> None:
        """Really sets the hardware, which is the only way to learn that it can be set."""
        was_held = self._key in self._journal.record.levers
        try:
            self._set(demand.value if demand else self._harmless())
            if demand is None:
                self._release()
        except ThermoledgerError as error:
            if not was_held and self.value is None:
                with contextlib.suppress(ThermoledgerError):
                    self._release()
                self._forget()
            raise ThermoledgerError(f"cannot set {lever_name(self.lever)}: {error}") from None
        self._demand = demand
        self._tell(demand, renewing=False)
        self._thread.start()

    def want(self, demand: Demand | None) -> None:
        before, self._demand = self._demand, demand
        if (before and before.value) != (demand and demand.value):
            self._wake.set()

    def close(self) -> None:
        self._closed = True
        self._wake.set()
        if self._thread.is_alive():
            self._thread.join(CALL_TIMEOUT_S)
        self._drive(None, renewing=False)

    def _follow(self) -> None:
        renewed_s = time.monotonic()
        while True:
            self._wake.wait(RETRY_S if self._failing else RENEW_S)
            self._wake.clear()
            if self._closed:
                return
            if renewing := time.monotonic() - renewed_s >= RENEW_S:
                renewed_s = time.monotonic()
            self._drive(self._demand, renewing=renewing)

    def _drive(self, demand: Demand | None, *, renewing: bool) -> None:
        try:
            if demand is None:
                self._release()
            else:
                self._set(demand.value)
        except ThermoledgerError as error:
            if not self._failing:
                reason = f"Cannot set {lever_name(self.lever)}: {error}."
                self._events.emit(Step("action_failed", reason, device_ids=self._device_ids()))
            self._failing = True
            if demand and self.lever.kind in FANS:
                with contextlib.suppress(ThermoledgerError):
                    self._release()  # Automatic is better than stuck at an old speed.
        else:
            self._failing = False
            self._tell(demand, renewing=renewing)

    def _harmless(self) -> int:
        return self._calls.call(self._control.harmless, CALL_TIMEOUT_S)

    def _set(self, value: int) -> None:
        held = self._journal.record.levers.get(self._key)
        # A baseline read after a crash would be the guard's own setting, so the old one stays.
        if held is None or (held.kind == "clock" and held != self.lever):
            baseline = self._calls.call(self._control.baseline, CALL_TIMEOUT_S)
            held = msgspec.structs.replace(self.lever, baseline=baseline)
            with self._journal.edit() as record:
                record.levers[self._key] = held
            self._journal.sync()
        if held.kind == "power" and held.baseline:
            value = min(value, held.baseline)
        self._calls.call(lambda: self._control.set(value), CALL_TIMEOUT_S)
        self.value = value

    def _release(self) -> None:
        if held := self._journal.record.levers.get(self._key):
            self._calls.call(lambda: self._control.restore(held.baseline), CALL_TIMEOUT_S)
            self._forget()
        self.value = None

    def _forget(self) -> None:
        with self._journal.edit() as record:
            record.levers.pop(self._key, None)

    def _device_ids(self) -> tuple[str, ...]:
        return () if self.lever.kind == "pwm_fan" else (self.lever.target,)

    def _tell(self, demand: Demand | None, *, renewing: bool) -> None:
        told = self._told
        if (told and told.value) == (demand and demand.value):
            return
        if told and demand and told.drifts and demand.drifts and not renewing:
            return
        self._told, name, kind = demand, lever_name(self.lever), self.lever.kind
        if demand is None or self.value is None:
            step = Step(f"{kind}_restored", f"Restored {name}.", None, self._device_ids())
        else:
            scale, unit = _UNITS[kind]
            reason = f"Set {name} to {self.value / scale:g} {unit}: {demand.why}."
            numbers = {"value": self.value / scale}
            step = Step(f"{kind}_set", reason, None, self._device_ids(), numbers)
        self._events.emit(step)
