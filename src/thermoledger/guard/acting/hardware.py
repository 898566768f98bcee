"""Connects the hardware actuators and the clock policy to one driver for each control."""

import logging
import queue
import threading
from collections.abc import Collection
from dataclasses import dataclass, field

import msgspec

from thermoledger.actuators.hardware.base import Control
from thermoledger.actuators.hardware.cap_clock import CLOCK, CapClock
from thermoledger.actuators.hardware.nvml import DriverUnavailable, select_gpus
from thermoledger.actuators.registry import AnyHardware
from thermoledger.actuators.system.isolated import CallHangs, Isolated
from thermoledger.control.guard.clocks import ClockPolicy
from thermoledger.control.guard.demands import Conditions, Demand, coolest
from thermoledger.control.guard.ladder import Rung, Step
from thermoledger.control.guard.sensors import SensorWatch
from thermoledger.guard.acting.controls import CALL_TIMEOUT_S, ControlDriver
from thermoledger.guard.reporting.events import EventLog
from thermoledger.guard.settings import GuardSettings
from thermoledger.guard.state.journal import Journal
from thermoledger.model.errors import ThermoledgerError

SLOWEST_GOVERNOR_INTERVAL_S = 1.0
RETRY_DRIVER_S = 2.0
DRIVER = "the NVIDIA driver"

log = logging.getLogger(__name__)


@dataclass(slots=True)
class _Found:
    """The controls that the settings name on this machine."""

    controls: list[tuple[Control, AnyHardware | None]] = field(default_factory=list)
    highest_mhz: dict[str, int] = field(default_factory=dict)  # of each GPU that is governed


class Hardware:
    """Building it refuses what the machine lacks, and changes nothing.

    A driver that is there but does not work is no refusal: the guard goes on with its other
    actions, and takes up the GPUs once the driver answers.
    """

    def __init__(
        self, settings: GuardSettings, sensors: SensorWatch, journal: Journal, events: EventLog
    ) -> None:
        self._settings = settings
        self._sensors = sensors
        self._journal = journal
        self._events = events
        self.clocks = ClockPolicy(settings, sensors)
        self.drivers: dict[str, ControlDriver] = {}
        self._actions: dict[ControlDriver, list[AnyHardware]] = {}
        self._started: list[ControlDriver] = []
        self._late: queue.SimpleQueue[_Found] = queue.SimpleQueue()
        self._closed = threading.Event()
        self._gpu_calls = Isolated()
        self._driver_fault: str | None = None
        try:
            self._adopt(Isolated().call(lambda: self._find(on_gpus=False), CALL_TIMEOUT_S))
            try:
                self._adopt(self._find_on_gpus())
            except (DriverUnavailable, CallHangs) as error:
                self._driver_fault = str(error)
        except ThermoledgerError as error:
            raise ThermoledgerError(f"[guard]: cannot {self._purpose()}: {error}") from None
        if settings.governed_ceiling_c and settings.interval_s > SLOWEST_GOVERNOR_INTERVAL_S:
            log.warning("Poll every second: at 2 to 10 s, a burst can pass the ceiling by 3 to 7 K")

    def start(self, rungs: Collection[Rung]) -> None:
        for driver in self.drivers.values():
            self._started.append(driver)
            driver.start(self._demand(driver, rungs))
        if self._driver_fault:
            reason = f"Cannot control the GPUs: {self._driver_fault}. The other actions stay armed."
            self._events.emit(Step("action_failed", reason, subject=DRIVER))
            threading.Thread(target=self._await_driver, name="driver", daemon=True).start()

    def steer(self, now_s: float, rungs: Collection[Rung], clocks_mhz: dict[str, float]) -> None:
        if not self._late.empty():
            self._start_late(self._late.get(), rungs)
        for step in self.clocks.observe(now_s, clocks_mhz):
            self._events.emit(step)
        for driver in self.drivers.values():
            driver.want(self._demand(driver, rungs))

    def clock_caps_mhz(self) -> dict[str, int]:
        return {
            driver.control.target: value
            for driver in self.drivers.values()
            if driver.control.kind == CLOCK and (value := driver.value)
        }

    def own_clock_cap_mhz(self, rungs: Collection[Rung]) -> int | None:
        """The lowest cap without the group's, so that two guards never hold each other down."""
        demands = [
            self._demand(driver, rungs, with_group=False)
            for driver in self.drivers.values()
            if driver.control.kind == CLOCK
        ]
        return min((demand.value for demand in demands if demand), default=None)

    @property
    def controls_clocks(self) -> bool:
        return any(driver.control.kind == CLOCK for driver in self.drivers.values())

    def close(self, *, keep_caps: bool = False) -> None:
        """Kept caps stay in the journal, for the next guard to take over."""
        self._closed.set()
        while self._started:
            self._started.pop().close(keep_cap=keep_caps)

    def _purpose(self) -> str:
        purposes = {
            "govern the clock (`ceiling_c`, --ceiling)": self._settings.governed_ceiling_c,
            "cap the clock (`max_clock_mhz`, --max-clock)": self._settings.max_clock_mhz,
            "hold the ledger's `ceilings`": self._settings.ceilings,
        }
        return " or ".join(text for text, value in purposes.items() if value) or "prepare `actions`"

    def _find_on_gpus(self) -> _Found:
        return self._gpu_calls.call(lambda: self._find(on_gpus=True), CALL_TIMEOUT_S)

    def _find(self, *, on_gpus: bool) -> _Found:
        settings, found = self._settings, _Found()
        if on_gpus and settings.caps_clock:
            for uuid in select_gpus():
                control = Control(CLOCK, uuid, settings.baseline_clock_mhz)
                found.controls.append((control, None))
                if settings.governed_ceiling_c:
                    highest_mhz = settings.max_clock_mhz or CapClock.harmless_value(control)
                    found.highest_mhz[uuid] = highest_mhz
        for action in settings.hardware_actions():
            if action.needs_nvml == on_gpus:
                found.controls += [(control, action) for control in action.check()]
        return found

    def _adopt(self, found: _Found) -> None:
        if ceiling_c := self._settings.governed_ceiling_c:
            for uuid, highest_mhz in found.highest_mhz.items():
                self.clocks.govern(uuid, ceiling_c, highest_mhz)
        for control, action in found.controls:
            self._actions[self._driver(control)] += [action] if action else []

    def _await_driver(self) -> None:
        while not self._closed.wait(RETRY_DRIVER_S):
            try:
                self._late.put(self._find_on_gpus())
            except (DriverUnavailable, CallHangs):
                continue
            except ThermoledgerError as error:
                self._report_refusal(error)
            return

    def _start_late(self, found: _Found, rungs: Collection[Rung]) -> None:
        # The watcher that frees fans after a crash has already started without these.
        fans = [each for each in found.controls if each[1] and each[1].is_fan]
        found.controls = [each for each in found.controls if each not in fans]
        try:
            self._adopt(found)
        except ThermoledgerError as error:
            self._report_refusal(error)
            return
        note = " Its fans stay automatic until the guard restarts." if fans else ""
        self._events.emit(Step("action_works", f"The driver answers again.{note}", subject=DRIVER))
        for driver in self.drivers.values():
            if driver not in self._started:
                self._started.append(driver)
                driver.start_following(self._demand(driver, rungs))

    def _report_refusal(self, error: ThermoledgerError) -> None:
        self._events.emit(Step("action_failed", f"Cannot {self._purpose()}: {error}."))

    def _driver(self, control: Control) -> ControlDriver:
        if control.kind == CLOCK:
            control = msgspec.structs.replace(
                control,
                baseline=self._settings.baseline_clock_mhz,
                standing=self._settings.max_clock_mhz,
            )
        if control.key not in self.drivers:
            driver = self.drivers[control.key] = ControlDriver(control, self._journal, self._events)
            self._actions[driver] = []
        elif control.standing:
            self.drivers[control.key].control = control
        return self.drivers[control.key]

    def _demand(
        self, driver: ControlDriver, rungs: Collection[Rung], *, with_group: bool = True
    ) -> Demand | None:
        control, conditions = driver.control, Conditions(self._sensors, rungs, driver.value)
        in_force = {"always", *rungs, *(["ceiling"] if self.clocks.wants_cpu_cap else [])}
        demands = [
            action.demand(control, conditions)
            for action in self._actions[driver]
            if action.on in in_force
        ]
        if control.kind == CLOCK:
            demands = self.clocks.demands(control.target, demands, with_group=with_group)
        return coolest(demands, is_fan=driver.actuator.is_fan)
