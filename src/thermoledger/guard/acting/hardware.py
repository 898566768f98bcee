"""Connects the hardware actuators and the clock policy to one driver for each control."""

import logging
from collections.abc import Collection

import msgspec

from thermoledger.actuators.hardware.base import Control
from thermoledger.actuators.hardware.cap_clock import CLOCK, CapClock
from thermoledger.actuators.hardware.nvml import select_gpus
from thermoledger.actuators.registry import AnyHardware
from thermoledger.actuators.system.isolated import Isolated
from thermoledger.control.guard.clocks import ClockPolicy
from thermoledger.control.guard.demands import Conditions, Demand, coolest
from thermoledger.control.guard.ladder import Rung
from thermoledger.control.guard.sensors import SensorWatch
from thermoledger.guard.acting.controls import CALL_TIMEOUT_S, ControlDriver
from thermoledger.guard.reporting.events import EventLog
from thermoledger.guard.settings import GuardSettings
from thermoledger.guard.state.journal import Journal
from thermoledger.model.errors import ThermoledgerError

SLOWEST_GOVERNOR_INTERVAL_S = 1.0

log = logging.getLogger(__name__)


class Hardware:
    """Building it refuses what the machine lacks, and changes nothing."""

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
        try:
            Isolated().call(self._find_controls, CALL_TIMEOUT_S)
        except ThermoledgerError as error:
            raise ThermoledgerError(f"[guard]: cannot {self._purpose()}: {error}") from None

    def start(self, rungs: Collection[Rung]) -> None:
        for driver in self.drivers.values():
            self._started.append(driver)
            driver.start(self._demand(driver, rungs))

    def steer(self, now_s: float, rungs: Collection[Rung], clocks_mhz: dict[str, float]) -> None:
        self.clocks.observe(now_s, clocks_mhz)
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
        while self._started:
            self._started.pop().close(keep_cap=keep_caps)

    def _purpose(self) -> str:
        purposes = {
            "govern the clock (`ceiling_c`, --ceiling)": self._settings.governed_ceiling_c,
            "cap the clock (`max_clock_mhz`, --max-clock)": self._settings.max_clock_mhz,
        }
        return " or ".join(text for text, value in purposes.items() if value) or "prepare `actions`"

    def _find_controls(self) -> None:
        settings, ceiling_c = self._settings, self._settings.governed_ceiling_c
        if ceiling_c or settings.max_clock_mhz:
            for uuid in select_gpus():
                control = self._driver(Control(CLOCK, uuid)).control
                if ceiling_c:
                    highest_mhz = settings.max_clock_mhz or CapClock.harmless_value(control)
                    self.clocks.govern(uuid, ceiling_c, highest_mhz)
        for action in settings.hardware_actions():
            for control in action.check():
                self._actions[self._driver(control)].append(action)
        if ceiling_c and settings.interval_s > SLOWEST_GOVERNOR_INTERVAL_S:
            log.warning("Poll every second: at 2 to 10 s, a burst can pass the ceiling by 3 to 7 K")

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
        return self.drivers[control.key]

    def _demand(
        self, driver: ControlDriver, rungs: Collection[Rung], *, with_group: bool = True
    ) -> Demand | None:
        control, conditions = driver.control, Conditions(self._sensors, rungs, driver.value)
        demands = [
            action.demand(control, conditions)
            for action in self._actions[driver]
            if action.on == "always" or action.on in rungs
        ]
        if control.kind == CLOCK:
            demands = self.clocks.demands(control.target, demands, with_group=with_group)
        return coolest(demands, is_fan=driver.actuator.is_fan)
