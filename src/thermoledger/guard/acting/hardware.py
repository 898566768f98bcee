"""Works out what each clock cap, power limit and fan should be, from all that ask for one."""

import logging
from collections.abc import Collection
from itertools import pairwise
from pathlib import Path
from typing import TYPE_CHECKING

from thermoledger.actuators.hardware.base import Isolated
from thermoledger.control.guard.governor import Governor
from thermoledger.control.guard.ladder import Rung, Sensor
from thermoledger.control.guard.profiles import CHIP_FAMILIES
from thermoledger.control.guard.sensors import SensorWatch, is_selected
from thermoledger.guard.acting.controls import (
    CALL_TIMEOUT_S,
    FANS,
    ControlDriver,
    Demand,
    lever_key,
)
from thermoledger.guard.action_settings import CapClock, FanCurve, HardwareAction, LimitPower
from thermoledger.guard.reporting.events import EventLog
from thermoledger.guard.settings import GuardSettings
from thermoledger.guard.state.journal import Journal, Lever
from thermoledger.model.errors import ThermoledgerError

if TYPE_CHECKING:
    from thermoledger.actuators.hardware.nvml import Gpu

# A fan slows only by this much at a time, so that it does not hunt.
FAN_DEADBAND_PCT = 5
SLOWEST_GOVERNOR_INTERVAL_S = 1.0

log = logging.getLogger(__name__)


def fan_duty_pct(curve: tuple[tuple[float, int], ...], temperature_c: float) -> int:
    if temperature_c <= curve[0][0]:
        return curve[0][1]
    for (low_c, low_pct), (high_c, high_pct) in pairwise(curve):
        if temperature_c <= high_c:
            return round(
                low_pct + (high_pct - low_pct) * (temperature_c - low_c) / (high_c - low_c)
            )
    return curve[-1][1]


class Hardware:
    """Building it refuses what the machine lacks, and changes nothing."""

    def __init__(
        self, settings: GuardSettings, sensors: SensorWatch, journal: Journal, events: EventLog
    ) -> None:
        self._settings = settings
        self._sensors = sensors
        self._journal = journal
        self._events = events
        self.drivers: dict[str, ControlDriver] = {}
        self._actions: dict[ControlDriver, list[HardwareAction]] = {}
        self._governors: dict[str, Governor] = {}
        self._started: list[ControlDriver] = []
        try:
            Isolated().call(self._plan, CALL_TIMEOUT_S)
        except ThermoledgerError as error:
            raise ThermoledgerError(f"[guard]: cannot {self._purpose()}: {error}") from None

    def start(self, rungs: Collection[Rung]) -> None:
        for driver in self.drivers.values():
            self._started.append(driver)
            driver.prove(self._demand(driver, rungs))

    def steer(self, now_s: float, rungs: Collection[Rung], clocks_mhz: dict[str, float]) -> None:
        sensors, names = self._sensors, self._settings.ceiling_sensors
        for uuid, governor in self._governors.items():
            hottest_c = self._hottest_c(sensors.samples_c, uuid, names)
            if hottest_c is not None:
                may_raise = not sensors.ladder.blind
                governor.observe(now_s, hottest_c, clocks_mhz.get(uuid), may_raise=may_raise)
        for driver in self.drivers.values():
            driver.want(self._demand(driver, rungs))

    def clock_caps_mhz(self) -> dict[str, int]:
        return {
            driver.lever.target: value
            for driver in self.drivers.values()
            if driver.lever.kind == "clock" and (value := driver.value)
        }

    def check_governed(self) -> None:
        """Refuse a governor that would never get a reading, or would hold the wrong one."""
        profile = self._sensors.profile
        if profile.ceiling_c and self._sensors.lacks_zones:
            raise ThermoledgerError(
                f"[guard] `profile`: {profile.name} is safe only with the thermal zones, and no "
                "source gives one; add --source sysfs"
            )
        seen_c = dict.fromkeys(self._sensors.ladder.watches, 0.0)
        for uuid in self._governors:
            if self._hottest_c(seen_c, uuid, self._settings.ceiling_sensors) is None:
                raise ThermoledgerError(
                    f"[guard] `ceiling_sensors`: no source gives one of them for {uuid}"
                )

    def close(self) -> None:
        while self._started:
            self._started.pop().close()

    def _purpose(self) -> str:
        wishes = {
            "govern the clock (`ceiling_c`, --ceiling)": self._settings.governed_ceiling_c,
            "cap the clock (`max_clock_mhz`, --max-clock)": self._settings.max_clock_mhz,
        }
        return " or ".join(wish for wish, value in wishes.items() if value) or "prepare `actions`"

    def _plan(self) -> None:
        settings = self._settings
        if settings.governed_ceiling_c or settings.max_clock_mhz:
            for gpu in _gpus(()):
                self._driver(self._clock_lever(gpu))
                self._add_governor(gpu)
        for action in settings.hardware_actions():
            for lever in self._levers_of(action):
                self._actions[self._driver(lever)].append(action)
        if self._governors and settings.interval_s > SLOWEST_GOVERNOR_INTERVAL_S:
            log.warning("Poll every second: at 2 to 10 s, a burst can pass the ceiling by 3 to 7 K")

    def _driver(self, lever: Lever) -> ControlDriver:
        if lever_key(lever) not in self.drivers:
            driver = self.drivers[lever_key(lever)] = ControlDriver(
                lever, self._journal, self._events
            )
            self._actions[driver] = []
        return self.drivers[lever_key(lever)]

    def _clock_lever(self, gpu: "Gpu") -> Lever:
        settings = self._settings
        return Lever("clock", gpu.uuid, settings.baseline_clock_mhz, settings.max_clock_mhz)

    def _add_governor(self, gpu: "Gpu") -> None:
        from thermoledger.actuators.hardware.nvml import ClockLock

        settings = self._settings
        if ceiling_c := settings.governed_ceiling_c:
            highest_mhz = settings.max_clock_mhz or settings.baseline_clock_mhz
            self._governors[gpu.uuid] = Governor(
                ceiling_c,
                lowest_mhz=settings.min_clock_mhz,
                highest_mhz=highest_mhz or ClockLock(gpu.uuid).highest_mhz(),
            )
            if highest_mhz and highest_mhz <= settings.min_clock_mhz:
                raise ThermoledgerError(f"`min_clock_mhz` leaves no room below {highest_mhz} MHz")

    def _levers_of(self, action: HardwareAction) -> list[Lever]:
        if isinstance(action, FanCurve) and action.pwm:
            return [Lever("pwm_fan", str(Path(action.pwm).absolute()))]
        gpus = _gpus(action.gpus)
        if isinstance(action, CapClock):
            return [self._clock_lever(gpu) for gpu in gpus]
        if isinstance(action, LimitPower):
            for gpu in gpus:
                _check_power_limit(gpu, action.watts)
            return [Lever("power", gpu.uuid) for gpu in gpus]
        return [Lever("gpu_fan", gpu.uuid) for gpu in gpus]

    def _demand(self, driver: ControlDriver, rungs: Collection[Rung]) -> Demand | None:
        """The coolest of all that is asked of this lever."""
        lever = driver.lever
        demands = [
            self._demand_of(action, driver, rungs)
            for action in self._actions[driver]
            if action.on == "always" or action.on in rungs
        ]
        if lever.kind in FANS:
            return max(demands, key=lambda demand: demand.value, default=None)
        if lever.kind == "clock":
            if lever.standing:
                demands.append(Demand(lever.standing, "the fixed cap"))
            governor = self._governors.get(lever.target)
            if governor and governor.cap_mhz:
                why = f"the governor holds {self._settings.governed_ceiling_c:g} °C"
                demands.append(Demand(governor.cap_mhz, why, drifts=True))
            if demands and lever.baseline:
                demands.append(Demand(lever.baseline, "the baseline"))
        return min(demands, key=lambda demand: demand.value, default=None)

    def _demand_of(
        self, action: HardwareAction, driver: ControlDriver, rungs: Collection[Rung]
    ) -> Demand:
        if isinstance(action, CapClock):
            return Demand(action.mhz, f"the action on {action.on}")
        if isinstance(action, LimitPower):
            return Demand(round(action.watts * 1000), f"the action on {action.on}")
        ladder = self._sensors.ladder
        confirmed_c = ladder.confirmed()
        if action.pwm:
            hottest_c = self._sensors.hottest_c(CHIP_FAMILIES)
        else:
            own_c = [c for each, c in confirmed_c.items() if each.device_id == driver.lever.target]
            hottest_c = max(own_c, default=None)
        if hottest_c is None or ladder.blind:
            return Demand(100, "the temperature is unknown")
        if "critical" in rungs:
            return Demand(100, "the node is critical")
        duty_pct = fan_duty_pct(action.curve, hottest_c)
        if driver.value and 0 < driver.value - duty_pct < FAN_DEADBAND_PCT:
            duty_pct = driver.value
        return Demand(duty_pct, f"its curve at {hottest_c:g} °C", drifts=True)

    def _hottest_c(
        self, values_c: dict[Sensor, float], uuid: str, names: tuple[str, ...]
    ) -> float | None:
        """Of this GPU's sensors and the host's."""
        devices = self._sensors.devices
        return max(
            (
                value_c
                for sensor, value_c in values_c.items()
                if (sensor.device_id == uuid or devices[sensor.device_id].kind == "host")
                and is_selected(sensor.channel, names)
            ),
            default=None,
        )


def _gpus(wanted: tuple[int | str, ...]) -> list["Gpu"]:
    from thermoledger.actuators.hardware.nvml import list_gpus

    gpus = list_gpus()
    for name in wanted:
        if not any(name in (gpu.index, gpu.uuid) for gpu in gpus):
            raise ThermoledgerError(f"`gpus` names {name!r}, and NVML lists no such GPU")
    return [gpu for gpu in gpus if not wanted or gpu.index in wanted or gpu.uuid in wanted]


def _check_power_limit(gpu: "Gpu", watts: float) -> None:
    from thermoledger.actuators.hardware.nvml import PowerLimit

    try:
        lowest_w, highest_w = (mw / 1000 for mw in PowerLimit(gpu.uuid).range_mw())
    except ThermoledgerError as error:
        raise ThermoledgerError(f"`limit_power` on {gpu.uuid}: {error}") from None
    if not lowest_w <= watts <= highest_w:
        raise ThermoledgerError(f"`watts` must be {lowest_w:g} to {highest_w:g} on {gpu.uuid}")
