"""Keeps one hardware setting at the value that is wanted, from a thread of its own."""

import contextlib
import threading
import time

import msgspec

from thermoledger.actuators.hardware.base import Control
from thermoledger.actuators.hardware.cap_clock import CLOCK
from thermoledger.actuators.hardware.nvml import DriverUnavailable
from thermoledger.actuators.registry import actuator_of, control_name
from thermoledger.actuators.system.isolated import CallHangs, Isolated
from thermoledger.control.guard.demands import Demand
from thermoledger.control.guard.ladder import Step
from thermoledger.guard.reporting.events import EventLog
from thermoledger.guard.state.journal import Journal
from thermoledger.model.errors import ThermoledgerError

CALL_TIMEOUT_S = 10.0
RETRY_S = 1.0
# A driver reload or another tool can clear a setting without a word.
RENEW_S = 30.0


class ControlDriver:
    def __init__(self, control: Control, journal: Journal, events: EventLog) -> None:
        self.control = control
        self.actuator = actuator_of(control)
        self.value: int | None = None  # what the hardware has accepted
        self._key = control.key
        self._journal = journal
        self._events = events
        self._calls = Isolated()
        self._demand: Demand | None = None
        self._reported: Demand | None = None
        self._wake = threading.Event()
        self._closed = False
        self._failing = False
        self._contested = False
        self._attempted: int | None = None  # A call that timed out may yet have set it.
        self._thread = threading.Thread(target=self._follow, name="control", daemon=True)

    def start(self, demand: Demand | None) -> None:
        """Really sets the hardware, which is the only way to learn that it can be set."""
        was_held = self._key in self._journal.record.controls
        try:
            self._set(demand.value if demand else self._harmless())
            if demand is None:
                self._release()
        except (DriverUnavailable, CallHangs):
            self.start_following(demand)
            return
        except ThermoledgerError as error:
            if not was_held and self.value is None:
                with contextlib.suppress(ThermoledgerError):
                    self._release()
                self._forget()
            raise ThermoledgerError(f"cannot set {control_name(self.control)}: {error}") from None
        self._demand = demand
        self._report(demand, renewing=False)
        self._thread.start()

    def start_following(self, demand: Demand | None) -> None:
        """Starts without waiting for the hardware. A failure is reported and tried again."""
        self._demand = demand
        self._wake.set()
        self._thread.start()

    def want(self, demand: Demand | None) -> None:
        before, self._demand = self._demand, demand
        if (before and before.value) != (demand and demand.value):
            self._wake.set()

    def close(self, *, keep_cap: bool = False) -> None:
        self._closed = True
        self._wake.set()
        if self._thread.is_alive():
            self._thread.join(CALL_TIMEOUT_S)
        if self.actuator.is_fan or not keep_cap:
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
                reason = f"Cannot set {control_name(self.control)}: {error}."
                self._emit("action_failed", reason)
            self._failing = True
            if demand and self.actuator.is_fan:
                with contextlib.suppress(ThermoledgerError):
                    self._release()  # Automatic is better than stuck at an old speed.
        else:
            if self._failing:
                self._emit("action_works", f"Can set {control_name(self.control)} again.")
            self._failing = False
            self._report(demand, renewing=renewing)
        if demand:
            self._journal.note_outcome(f"set the {self.actuator.noun}", worked=not self._failing)

    def _harmless(self) -> int:
        return self._calls.call(lambda: self.actuator.harmless_value(self.control), CALL_TIMEOUT_S)

    def _set(self, value: int) -> None:
        held = self._held()
        # A baseline read after a crash would be the guard's own setting, so the old one stays.
        if held is None or (held.kind == CLOCK and held.baseline != self.control.baseline):
            baseline = self._calls.call(lambda: self.actuator.observe(self.control), CALL_TIMEOUT_S)
            held = self._hold(baseline)
        elif held.standing != self._standing(held.baseline):
            held = self._hold(held.baseline)
        if held.baseline and not self.actuator.is_fan:
            value = min(value, held.baseline)  # A cap never goes above what the owner had set.
        self._attempted = value
        self._calls.call(lambda: self.actuator.apply(self.control, value), CALL_TIMEOUT_S)
        self.value = value

    def _release(self) -> None:
        if held := self._held():
            self._calls.call(lambda: self.actuator.undo(held), CALL_TIMEOUT_S)
            self._forget()
        self.value = None

    def _held(self) -> Control | None:
        """The journal's record. A value that another program has set becomes its baseline."""
        held = self._journal.record.controls.get(self._key)
        if held is None or self.value is None or not self.actuator.reads_back:
            return held
        found = self._calls.call(lambda: self.actuator.observe(self.control), CALL_TIMEOUT_S)
        if found in (None, self.value, self._attempted):
            return held
        if not self._contested:
            self._contested = True
            reason = f"Another program also sets {control_name(self.control)}; the lower one holds."
            self._emit("control_shared", reason)
        self.value = found
        return self._hold(found)

    def _standing(self, baseline: int | None) -> int | None:
        standing = self.control.standing
        return min(standing, baseline) if standing and baseline else standing

    def _hold(self, baseline: int | None) -> Control:
        standing = self._standing(baseline)
        held = msgspec.structs.replace(self.control, baseline=baseline, standing=standing)
        with self._journal.edit() as record:
            record.controls[self._key] = held
        self._journal.sync()
        return held

    def _emit(self, code: str, reason: str) -> None:
        subject = control_name(self.control)
        self._events.emit(Step(code, reason, device_ids=self._device_ids(), subject=subject))

    def _forget(self) -> None:
        with self._journal.edit() as record:
            record.controls.pop(self._key, None)

    def _device_ids(self) -> tuple[str, ...]:
        return () if self.control.target.startswith("/") else (self.control.target,)

    def _report(self, demand: Demand | None, *, renewing: bool) -> None:
        reported = self._reported
        if (reported and reported.value) == (demand and demand.value):
            return
        if reported and demand and reported.drifts and demand.drifts and not renewing:
            return
        self._reported, name, kind = demand, control_name(self.control), self.control.kind
        if demand is None or self.value is None:
            step = Step(f"{kind}_restored", f"Restored {name}.", None, self._device_ids())
        else:
            scale, unit = self.actuator.values_per_unit, self.actuator.unit
            reason = f"Set {name} to {self.value / scale:g} {unit}: {demand.why}."
            numbers = {"value": self.value / scale}
            step = Step(f"{kind}_set", reason, None, self._device_ids(), numbers)
        self._events.emit(step)
