"""A device's figures, as the little of them that placement needs."""

from thermoledger.control.figures import DeviceFigures, Present
from thermoledger.control.placement.heat import DeviceHeat
from thermoledger.control.placement.trend import Trend
from thermoledger.model import channels
from thermoledger.model.sensors import CHIP_SENSORS, limit_c, main_sensor, stated_limit_c

OTHER_SENSORS = (channels.HOTSPOT, channels.MEMORY, channels.VRM, channels.BOARD)


class HeatReader:
    """It remembers each device's trend, so it should see the figures about once a reading."""

    def __init__(self) -> None:
        self._trends: dict[str, Trend] = {}

    def read(self, figures: DeviceFigures) -> DeviceHeat:
        device, present, diagnosis = figures.device, figures.present, figures.diagnosis
        heat = DeviceHeat(
            id=device.id,
            host=device.host,
            index=device.index,
            debt_minutes=figures.period.debt_minutes,
        )
        if diagnosis and diagnosis.fatigue:
            heat.budget_used = diagnosis.fatigue.share_used
        if diagnosis and (model := diagnosis.model):
            heat.inlet_c = model.inlet_c
            heat.resistances_k_per_w = tuple(model.resistances_k_per_w)
            heat.time_constants_s = tuple(model.time_constants_s)
        for finding in figures.findings:
            heat.stuck_slow |= finding.kind == "stuck_slow"
        sensor = main_sensor(figures.now)
        if present and sensor and sensor in CHIP_SENSORS:
            self._add_temperatures(heat, figures, present, sensor)
        elif present and not present.now:
            heat.age_s = present.age_s
        return heat

    def _add_temperatures(
        self, heat: DeviceHeat, figures: DeviceFigures, present: Present, sensor: str
    ) -> None:
        now, limits = present.now, figures.device.limits
        reading = present.last_seen_s or 0.0, now[sensor], now.get(channels.POWER_W)
        if trend := self._trends.get(heat.id):
            trend.add(*reading, figures.period.resolution_s or 0.0)
        else:
            trend = self._trends[heat.id] = Trend.starting(*reading)
        heat.age_s = present.age_s
        heat.temperature_c = now[sensor]
        heat.recent_c = trend.recent_c
        heat.rising_k_per_min = trend.rising_k_per_min
        heat.recent_power_w = trend.recent_power_w
        heat.peak_power_w = trend.peak_power_w
        heat.throttling = bool(now.get(channels.THERMAL_THROTTLE))
        heat.inlet_c = now.get(channels.INLET, heat.inlet_c)
        if sensor == channels.DIE:
            heat.throttle_c = stated_limit_c(sensor, limits)  # else placement has a setting
        else:
            heat.throttle_c = limit_c(sensor, limits)
        for other in OTHER_SENSORS:
            if other in now and other != sensor:
                headroom_k = limit_c(other, limits) - now[other]
                if heat.other_headroom_k is None or headroom_k < heat.other_headroom_k:
                    heat.other_headroom_k = headroom_k
