"""The clock caps that the settings ask for apart from actions: the fixed cap and the governor's."""

import math
from collections.abc import Mapping, Sequence

from thermoledger.control.guard.demands import Demand
from thermoledger.control.guard.governor import MARGIN_K, Governor
from thermoledger.control.guard.ladder import Sensor, Step
from thermoledger.control.guard.lever import FAR_ABOVE_GPU_K, LeverTrial
from thermoledger.control.guard.sensors import SensorWatch, is_selected
from thermoledger.control.guard.settings import RuleSettings
from thermoledger.model import channels
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.host_sensors import is_cpu

# The CPU's cap stays this long after the last need for it, since the cap is what ended that need.
CPU_CAP_HOLD_S = 300.0


class ClockPolicy:
    """Keeps one governor for each GPU, and feeds it the hottest sensor that it answers for."""

    def __init__(self, settings: RuleSettings, sensors: SensorWatch) -> None:
        self._settings = settings
        self._sensors = sensors
        self._governors: dict[str, Governor] = {}
        self._trials: dict[str, LeverTrial] = {}
        self._cpu_capped_until_s = -math.inf
        self.wants_cpu_cap = False
        # Caps that other programs ask for. They are replaced whole at each poll.
        self.leased_caps_mhz: Mapping[str, int] = {}
        self.ceiling_caps: Mapping[str, Demand] = {}  # that hold the ledger's ceilings
        self.group_cap: Demand | None = None

    def govern(self, uuid: str, ceiling_c: float, highest_mhz: int) -> None:
        lowest_mhz = self._settings.min_clock_mhz
        if highest_mhz <= lowest_mhz:
            raise ThermoledgerError(f"`min_clock_mhz` leaves no room below {highest_mhz} MHz")
        self._governors[uuid] = Governor(ceiling_c, lowest_mhz=lowest_mhz, highest_mhz=highest_mhz)
        self._trials[uuid] = LeverTrial(lowest_mhz)

    def governed_caps_mhz(self) -> dict[str, int]:
        return {uuid: each.cap_mhz for uuid, each in self._governors.items() if each.cap_mhz}

    def resume(self, caps_mhz: Mapping[str, int]) -> None:
        """Goes on from the `governed_caps_mhz` of the policy that this one replaces."""
        for uuid in caps_mhz.keys() & self._governors.keys():
            self._governors[uuid].resume(caps_mhz[uuid])

    def check(self) -> None:
        """Refuses a governor that would never get a reading, or would hold the wrong one."""
        profile = self._sensors.profile
        if profile.ceiling_c and self._sensors.lacks_zones:
            raise ThermoledgerError(
                f"[guard] `profile`: {profile.name} is safe only with the thermal zones, and no "
                "source gives one; add --source sysfs"
            )
        watched = dict.fromkeys(self._sensors.ladder.watches, 0.0)
        for uuid in self._governors:
            if not self._governed(watched, uuid):
                raise ThermoledgerError(
                    f"[guard] `ceiling_sensors`: no source gives one of them for {uuid}"
                )

    def observe(self, now_s: float, clocks_mhz: Mapping[str, float]) -> list[Step]:
        """Call it after the sensors have taken the same poll."""
        steps = []
        for uuid in self._governors:
            steps += self._steer(now_s, uuid, clocks_mhz.get(uuid))
        self.wants_cpu_cap = now_s < self._cpu_capped_until_s
        return steps

    def demands(
        self, uuid: str, of_actions: Sequence[Demand], *, with_group: bool = True
    ) -> list[Demand]:
        """Every cap that is asked of this GPU."""
        settings, demands = self._settings, list(of_actions)
        if settings.max_clock_mhz:
            demands.append(Demand(settings.max_clock_mhz, "the fixed cap"))
        governor = self._governors.get(uuid)
        if governor and governor.cap_mhz:
            why = f"the governor holds {settings.governed_ceiling_c:g} °C"
            demands.append(Demand(governor.cap_mhz, why, drifts=True))
        if leased_mhz := self.leased_caps_mhz.get(uuid):
            demands.append(Demand(leased_mhz, "another program, such as `tune`, asks for it"))
        if uuid in self.ceiling_caps:
            demands.append(self.ceiling_caps[uuid])
        if self.group_cap and with_group:
            demands.append(self.group_cap)
        if demands and settings.baseline_clock_mhz:
            demands.append(Demand(settings.baseline_clock_mhz, "the baseline"))
        return demands

    def _steer(self, now_s: float, uuid: str, clock_mhz: float | None) -> list[Step]:
        governor, trial, ladder = self._governors[uuid], self._trials[uuid], self._sensors.ladder
        values_c = self._governed(self._sensors.samples_c, uuid)
        if not values_c:
            return []
        target_c = (self._settings.governed_ceiling_c or math.inf) - MARGIN_K
        die_c = ladder.confirmed().get(Sensor(uuid, channels.DIE), math.inf)
        far = {
            sensor: value_c
            for sensor, value_c in values_c.items()
            if sensor.device_id != uuid and value_c > die_c + FAR_ABOVE_GPU_K
        }
        near_c = max((c for sensor, c in values_c.items() if sensor not in far), default=die_c)
        far_c = max(far.values(), default=None)
        had_given_up = trial.has_given_up
        trial.observe(now_s, far_c, target_c, governor.allowed_mhz)
        if far_c is not None and far_c > target_c:
            self._cpu_capped_until_s = now_s + CPU_CAP_HOLD_S
        if trial.has_given_up:
            # The GPU adds some heat even so, and a sensor at its warning level can take no more.
            is_warm = any(c >= ladder.watches[sensor].band.warn_c for sensor, c in far.items())
            governor.observe(now_s, near_c, clock_mhz, may_raise=not (ladder.blind or is_warm))
            return [] if had_given_up else [self._wrong_lever(uuid, far, die_c)]
        governor.observe(
            now_s,
            max(values_c.values()),
            clock_mhz,
            may_raise=not ladder.blind,
            floor_mhz=trial.floor_mhz if near_c < target_c else 0.0,
        )
        return []

    def _wrong_lever(self, uuid: str, far: Mapping[Sensor, float], die_c: float) -> Step:
        sensor = max(far, key=far.__getitem__)
        cap_mhz = self._governors[uuid].allowed_mhz
        advice = "Look for busy CPU cores" + (
            "" if self._settings.cpu_cap_mhz else ", or set --cpu-cap"
        )
        reason = (
            f"The GPU's clock is not what heats the {channels.words(sensor.channel)}: it stays at "
            f"{far[sensor]:g} °C with the GPU at {die_c:g} °C and {cap_mhz} MHz, so the clock is "
            f"lowered no further. {advice}."
        )
        numbers = {"temperature_c": far[sensor], "die_c": die_c, "clock_cap_mhz": cap_mhz}
        return Step("wrong_lever", reason, None, (uuid,), numbers)

    def _governed(self, values_c: Mapping[Sensor, float], uuid: str) -> dict[Sensor, float]:
        """The `ceiling_sensors` among this GPU's and the host's. An x86 CPU must be named."""
        devices, names = self._sensors.devices, self._settings.ceiling_sensors
        return {
            sensor: value_c
            for sensor, value_c in values_c.items()
            if (sensor.device_id == uuid or devices[sensor.device_id].kind == "host")
            and is_selected(sensor.channel, names)
            and (sensor.channel in names or not is_cpu(sensor.channel))
        }
