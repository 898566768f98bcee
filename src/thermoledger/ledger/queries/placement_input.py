"""A device's figures, as the little of them that placement needs."""

from thermoledger.control.placement.heat import DeviceHeat
from thermoledger.control.placement.trend import Trend
from thermoledger.history.figures import Figures
from thermoledger.history.thresholds import Thresholds
from thermoledger.model import channels

MAIN_SENSORS = (channels.DIE, channels.HOTSPOT, channels.BOARD)
OTHER_SENSORS = (channels.HOTSPOT, channels.MEMORY, channels.VRM, channels.BOARD)
# Only the die and the memory state a limit. Another sensor's is taken to lie this far above the
# temperature at which it runs up debt by default.
LIMIT_ABOVE_THRESHOLD_K = 10.0
_LIMITS_C = {name: Thresholds().of(name) + LIMIT_ABOVE_THRESHOLD_K for name in OTHER_SENSORS}


class HeatReader:
    """It remembers each device's trend, so it should see the figures about once a reading."""

    def __init__(self) -> None:
        self._trends: dict[str, Trend] = {}

    def read(self, figures: Figures) -> DeviceHeat:
        heat = DeviceHeat(
            id=figures["id"],
            host=figures["host"],
            index=figures["index"],
            debt_minutes=figures["debt_minutes"],
        )
        if fatigue := figures.get("fatigue"):
            heat.budget_used = fatigue["share_used"]
        if model := figures["model"]:
            heat.inlet_c = model["inlet_c"]
            heat.resistances_k_per_w = tuple(model["resistances_k_per_w"])
            heat.time_constants_s = tuple(model["time_constants_s"])
        for finding in figures["findings"]:
            heat.stuck_slow |= finding["kind"] == "stuck_slow"
        now = figures["now"]
        if not now:
            heat.age_s = figures["age_s"]
        for sensor in MAIN_SENSORS:
            if sensor in now:
                self._add_temperatures(heat, figures, sensor)
                break
        return heat

    def _add_temperatures(self, heat: DeviceHeat, figures: Figures, sensor: str) -> None:
        now, limits = figures["now"], figures["limits"]
        reading = figures["last_seen_s"], now[sensor], now.get(channels.POWER_W)
        if trend := self._trends.get(heat.id):
            trend.add(*reading, figures["resolution_s"] or 0.0)
        else:
            trend = self._trends[heat.id] = Trend.starting(*reading)
        heat.age_s = figures["age_s"]
        heat.temperature_c = now[sensor]
        heat.recent_c = trend.recent_c
        heat.rising_k_per_min = trend.rising_k_per_min
        heat.recent_power_w = trend.recent_power_w
        heat.peak_power_w = trend.peak_power_w
        heat.throttling = bool(now.get(channels.THERMAL_THROTTLE))
        heat.inlet_c = now.get(channels.INLET, heat.inlet_c)
        if sensor == channels.DIE:
            heat.throttle_c = limits["max_operating_c"] or limits["slowdown_c"]
        else:
            heat.throttle_c = _LIMITS_C[sensor]
        for other in OTHER_SENSORS:
            if other in now and other != sensor:
                stated_c = limits["memory_max_c"] if other == channels.MEMORY else None
                headroom_k = (stated_c or _LIMITS_C[other]) - now[other]
                if heat.other_headroom_k is None or headroom_k < heat.other_headroom_k:
                    heat.other_headroom_k = headroom_k
