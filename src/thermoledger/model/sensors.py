"""Which sensor stands for a device, and how hot each sensor may get."""

from collections.abc import Container

from thermoledger.model import channels
from thermoledger.model.devices import Limits
from thermoledger.model.host_sensors import CPU_OVERSHOOT_K

# The sensors that can stand for a chip's own heat, best first.
CHIP_SENSORS = (channels.DIE, channels.HOTSPOT, channels.BOARD)
MAIN_SENSORS = tuple(dict.fromkeys((*CHIP_SENSORS, *channels.TEMPERATURES)))
# For a sensor whose device states no limit.
DEFAULT_LIMITS_C = {
    name: 87.0 if name == channels.DIE else threshold_c + 10.0
    for name, threshold_c in channels.DEFAULT_THRESHOLDS_C.items()
}
# A device that falls silent this close to its limit may have been shut down by heat.
LOST_HOT_WITHIN_K = 5.0
# Drivers report sentinels and margins in the same fields as limits.
_LOWEST_LIMIT_C, _HIGHEST_LIMIT_C = 60.0, 125.0


def main_sensor(names: Container[str]) -> str | None:
    """The die where there is one. A host's inlet says least about its own heat."""
    for name in MAIN_SENSORS:
        if name in names:
            return name
    return None


def stated_limit_c(sensor: str, limits: Limits, below_slowdown_k: float = 0.0) -> float | None:
    """The lowest believable temperature at which the device says that it throttles."""
    if sensor == channels.MEMORY:
        return _believed(limits.memory_max_c)
    if sensor == channels.HOTSPOT:
        return _believed(limits.hotspot_max_c)
    if sensor == channels.BOARD and limits.cpu_max_c:
        return _believed(limits.cpu_max_c + CPU_OVERSHOOT_K)
    if sensor != channels.DIE:
        return None
    operating_c, slowdown_c = _believed(limits.max_operating_c), _believed(limits.slowdown_c)
    if slowdown_c is None:
        return operating_c
    slowdown_c -= below_slowdown_k
    return slowdown_c if operating_c is None or slowdown_c < operating_c else operating_c


def limit_c(sensor: str, limits: Limits) -> float:
    """The device's own limit for a family of sensors, or else the default one."""
    return stated_limit_c(sensor, limits) or DEFAULT_LIMITS_C[sensor]


def _believed(value_c: float | None) -> float | None:
    return value_c if value_c and _LOWEST_LIMIT_C <= value_c <= _HIGHEST_LIMIT_C else None
