"""Joining a guard's newest reading of a GPU to what the ledger knows of it."""

from collections.abc import Mapping

from msgspec.structs import replace

from thermoledger.control.placement.heat import DeviceHeat
from thermoledger.model import channels
from thermoledger.model.devices import Device, Limits
from thermoledger.model.sensors import CHIP_SENSORS, limit_c, main_sensor, stated_limit_c


def throttle_c(sensor: str, limits: Limits) -> float | None:
    """None for a die that states no limit: placement has a setting for that."""
    return stated_limit_c(sensor, limits) if sensor == channels.DIE else limit_c(sensor, limits)


def heat_of_reading(device: Device, values: Mapping[str, float], age_s: float) -> DeviceHeat:
    heat = DeviceHeat(id=device.id, age_s=age_s)
    if (sensor := main_sensor(values)) and sensor in CHIP_SENSORS:
        heat.temperature_c, heat.throttle_c = values[sensor], throttle_c(sensor, device.limits)
    heat.throttling = bool(values.get(channels.THERMAL_THROTTLE))
    if top_mhz := device.limits.max_clock_mhz:
        heat.clock_share = values.get(channels.CLOCK_CAP_MHZ, top_mhz) / top_mhz
    return heat


def aged(heat: DeviceHeat, by_s: float) -> DeviceHeat:
    return heat if heat.age_s is None else replace(heat, age_s=heat.age_s + by_s)


def with_news(known: DeviceHeat, news: DeviceHeat) -> DeviceHeat:
    """The history that is known, with whichever temperature is newer."""
    if news.clock_share is not None:
        known = replace(known, clock_share=news.clock_share)
    if news.temperature_c is None or news.age_s is None:
        return known
    if known.temperature_c is not None and known.age_s is not None and known.age_s <= news.age_s:
        return known
    return replace(
        known,
        age_s=news.age_s,
        temperature_c=news.temperature_c,
        throttle_c=known.throttle_c or news.throttle_c,
        throttling=news.throttling,
    )
