"""Sensors out of Redfish documents. Any property may be missing, null or of the wrong type."""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from typing import Any

from thermoledger.model import channels
from thermoledger.model.devices import Device, gpu_device, host_device
from thermoledger.model.readings import Reading
from thermoledger.sources.redfish.sensors import Quantity, Sensor, classify
from thermoledger.sources.validation import add_with_family, has_temperature

Json = dict[str, Any]

MAX_NAME_LENGTH = 200
MAX_BELIEVABLE_INTAKES = 4
_UNITS: dict[str, Quantity] = {
    "Cel": "temperature",
    "W": "power",
    "RPM": "fan_rpm",
    "{rev}/min": "fan_rpm",
}
_NO_READING = ("Absent", "Disabled", "UnavailableOffline", "StandbyOffline", "Starting")


def is_redfish(document: object) -> bool:
    return isinstance(document, dict) and not document.keys().isdisjoint(
        ("@odata.id", "@odata.type", "Temperatures", "TemperatureReadingsCelsius", "MetricValues")
    )


def parse_document(document: object, now_s: float, host: str | None) -> list[Reading]:
    """Reads Thermal, ThermalMetrics, MetricReport, Sensor (or their collection, expanded) and
    CoolantConnector. GPUs are keyed by slot, since these documents hold no UUID.
    """
    return as_readings(
        sensors_in(document), now_s, host, lambda slot: gpu_device(host=host, index=slot)
    )


def as_readings(
    sensors: Iterable[Sensor], now_s: float, host: str | None, gpu_at: Callable[[int], Device]
) -> list[Reading]:
    values: dict[int | None, dict[str, float]] = {}
    times_s: dict[int | None, float] = {}
    for sensor in sensors:
        if place := classify(sensor):
            slot, channel = place
            add_with_family(values.setdefault(slot, {}), channel, sensor.value)
            if sensor.time_s:
                times_s[slot] = max(sensor.time_s, times_s.get(slot, 0))
    if None in values:
        _set_inlet(values[None])
    return [
        Reading(
            host_device(host) if slot is None else gpu_at(slot),
            times_s.get(slot, now_s),
            values[slot],
        )
        for slot in sorted(values, key=lambda slot: -1 if slot is None else slot)
        if has_temperature(values[slot])
    ]


def _set_inlet(values: dict[str, float]) -> None:
    """Air only warms on its way in, so the coolest of a host's inlet sensors reads the room."""
    parts_c = [c for name, c in values.items() if name.startswith(f"{channels.INLET}/")]
    if parts_c:
        values[channels.INLET] = min(parts_c)


def next_page(collection: Json) -> str:
    """The path of the rest of a collection, or "". No document can name another server."""
    path = text(collection, "Members@odata.nextLink")
    return path if re.fullmatch(r"/redfish/[!-~]*", path) else ""


def sensors_in(document: object) -> list[Sensor]:
    if not isinstance(document, dict):
        return []
    sensors = [
        sensor
        for resource in (document, *objects(document, "Members"))
        for sensor in _sensors_of(resource)
        if sensor
    ]
    if sum(sensor.context == "Intake" for sensor in sensors) <= MAX_BELIEVABLE_INTAKES:
        return sensors
    return [replace(found, context="") if found.context == "Intake" else found for found in sensors]


def objects(parent: Json, key: str) -> list[Json]:
    items = parent.get(key)
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []


def child(parent: Json, key: str) -> Json:
    found = parent.get(key)
    return found if isinstance(found, dict) else {}


def text(parent: Json, *keys: str) -> str:
    """The first of these properties that holds text."""
    return next(
        (parent[key] for key in keys if isinstance(parent.get(key), str) and parent[key]), ""
    )


def _sensors_of(resource: Json) -> Iterator[Sensor | None]:
    for item in objects(resource, "Temperatures"):
        yield _sensor(item, text(item, "Name", "MemberId"), "temperature", "ReadingCelsius")
    for item in objects(resource, "Fans"):
        is_percent = item.get("ReadingUnits") == "Percent"
        yield _sensor(item, text(item, "Name"), "fan_pct" if is_percent else "fan_rpm", "Reading")
    for item in objects(resource, "TemperatureReadingsCelsius"):
        # Several sensors may share a DeviceName, and the margin is told apart by its own name.
        name = _last_segment(text(item, "DataSourceUri"))
        if not re.search("[A-Za-z]", name):
            name = text(item, "DeviceName") or name
        yield _sensor(item, name, "temperature", "Reading")
    for item in objects(resource, "MetricValues"):
        yield _metric_value(item)
    if quantity := _UNITS.get(text(resource, "ReadingUnits")):
        yield _sensor(resource, text(resource, "Name", "Id"), quantity, "Reading")
    if supply := child(resource, "SupplyTemperatureCelsius"):
        name = f"coolant_supply_{text(resource, 'Id')}"
        yield _sensor(supply | {"Status": resource.get("Status")}, name, "temperature", "Reading")


def _sensor(item: Json, name: str, quantity: Quantity, key: str) -> Sensor | None:
    value = _number(item.get(key))
    is_relative = item.get("ReadingBasis") in ("Headroom", "Delta")
    if value is None or is_relative or child(item, "Status").get("State") in _NO_READING:
        return None
    return Sensor(name[:MAX_NAME_LENGTH], quantity, value, text(item, "PhysicalContext"))


def _metric_value(item: Json) -> Sensor | None:
    """A metric report gives no units, so only a name can say what a value is."""
    name = _last_segment(text(item, "MetricProperty")) or text(item, "MetricId")
    quantity: Quantity | None = None
    if "temp" in name.lower():
        quantity = "temperature"
    elif re.search(r"_Power_\d+$", name):
        quantity = "power"
    sensor = quantity and _sensor(item, name, quantity, "MetricValue")
    if not sensor:
        return None
    is_stale = child(child(item, "Oem"), "Nvidia").get("MetricValueStale") is True
    return replace(sensor, time_s=_time_s(text(item, "Timestamp")), is_stale=is_stale)


def _last_segment(uri: str) -> str:
    return uri.removesuffix("#/Reading").removesuffix("/Reading").rstrip("/").rpartition("/")[2]


def _number(value: object) -> float | None:
    if isinstance(value, bool) or not isinstance(value, int | float | str):
        return None
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return None
    return number if math.isfinite(number) else None


def _time_s(stamp: str) -> float | None:
    try:
        moment = datetime.fromisoformat(stamp)
    except ValueError:
        return None
    # A BMC that has not set its clock is in 1970.
    return moment.timestamp() if moment.tzinfo and moment.year >= 2010 else None
