"""The clock caps that the settings ask for apart from actions: the fixed cap and the governor's."""

import math
from collections.abc import Mapping, Sequence

from thermoledger.control.guard.demands import Demand
from thermoledger.control.guard.governor import Governor
from thermoledger.control.guard.ladder import Sensor
from thermoledger.control.guard.sensors import SensorWatch, is_selected
from thermoledger.control.guard.settings import RuleSettings
from thermoledger.model.errors import ThermoledgerError


class ClockPolicy:
    """Keeps one governor for each GPU, and feeds it the hottest sensor that it answers for."""

    def __init__(self, settings: RuleSettings, sensors: SensorWatch) -> None:
        self._settings = settings
        self._sensors = sensors
        self._governors: dict[str, Governor] = {}
        self._leases: dict[str, tuple[float, float]] = {}  # a ceiling, and when it lapses
        self._ceilings_c: dict[str, float] = {}
        # Caps that other programs ask for. They are replaced whole at each poll.
        self.leased_caps_mhz: Mapping[str, int] = {}
        self.group_cap: Demand | None = None

    def govern(self, uuid: str, ceiling_c: float, highest_mhz: int) -> None:
        lowest_mhz = self._settings.min_clock_mhz
        if highest_mhz <= lowest_mhz:
            raise ThermoledgerError(f"`min_clock_mhz` leaves no room below {highest_mhz} MHz")
        self._governors[uuid] = Governor(ceiling_c, lowest_mhz=lowest_mhz, highest_mhz=highest_mhz)
        self._ceilings_c[uuid] = ceiling_c

    def lease_ceiling(self, uuid: str, ceiling_c: float, until_s: float) -> None:
        """Holds a governed GPU under this ceiling too, until then. It never raises the owner's."""
        self._leases[uuid] = (ceiling_c, until_s)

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
            if self._hottest_c(watched, uuid) is None:
                raise ThermoledgerError(
                    f"[guard] `ceiling_sensors`: no source gives one of them for {uuid}"
                )

    def observe(self, now_s: float, clocks_mhz: Mapping[str, float]) -> None:
        """Call it after the sensors have taken the same poll."""
        may_raise = not self._sensors.ladder.blind
        for uuid, governor in self._governors.items():
            ceiling_c = self._settings.governed_ceiling_c or math.inf
            leased_c, until_s = self._leases.get(uuid, (math.inf, now_s))
            self._ceilings_c[uuid] = min(ceiling_c, leased_c) if now_s < until_s else ceiling_c
            governor.set_ceiling(self._ceilings_c[uuid])
            if (hottest_c := self._hottest_c(self._sensors.samples_c, uuid)) is not None:
                governor.observe(now_s, hottest_c, clocks_mhz.get(uuid), may_raise=may_raise)

    def demands(
        self, uuid: str, of_actions: Sequence[Demand], *, with_group: bool = True
    ) -> list[Demand]:
        """Every cap that is asked of this GPU."""
        settings, demands = self._settings, list(of_actions)
        if settings.max_clock_mhz:
            demands.append(Demand(settings.max_clock_mhz, "the fixed cap"))
        governor = self._governors.get(uuid)
        if governor and governor.cap_mhz:
            why = f"the governor holds {self._ceilings_c[uuid]:g} °C"
            demands.append(Demand(governor.cap_mhz, why, drifts=True))
        if leased_mhz := self.leased_caps_mhz.get(uuid):
            demands.append(Demand(leased_mhz, "another program, such as `tune`, asks for it"))
        if self.group_cap and with_group:
            demands.append(self.group_cap)
        if demands and settings.baseline_clock_mhz:
            demands.append(Demand(settings.baseline_clock_mhz, "the baseline"))
        return demands

    def _hottest_c(self, values_c: Mapping[Sensor, float], uuid: str) -> float | None:
        """The highest of the `ceiling_sensors`, among this GPU's and the host's."""
        devices = self._sensors.devices
        return max(
            (
                value_c
                for sensor, value_c in values_c.items()
                if (sensor.device_id == uuid or devices[sensor.device_id].kind == "host")
                and is_selected(sensor.channel, self._settings.ceiling_sensors)
            ),
            default=None,
        )
