"""Walks a BMC to find the few documents worth polling, and its GPUs' UUIDs."""

import re
from collections.abc import Callable, Iterator

from thermoledger.model.devices import Device, gpu_device
from thermoledger.sources.redfish.documents import Json, child, objects, sensors_in, text
from thermoledger.sources.redfish.sensors import classify, gpu_slot
from thermoledger.sources.validation import is_valid

ROOT = "/redfish/v1"
MAX_MEMBERS = 512

Fetch = Callable[[str], Json]  # gives an empty document for one that is not there

_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
# Security chips and PCIe parts, of which an HGX has dozens, each slow to ask.
_NO_SENSORS = re.compile(r"RoT_|CPLD|Retimer|PCIeSwitch|NVME|Backplane", re.IGNORECASE)


def documents_to_poll(fetch: Fetch, path: str) -> list[str]:
    """Finds the documents that add a sensor, under the service root, a chassis or a document."""
    start = fetch(path)
    if sensors_in(start):
        return [path]
    chosen = []
    covered: set[tuple[int | None, str]] = set()
    for candidate in _candidates(fetch, path, start):
        places = {
            place
            for sensor in sensors_in(fetch(candidate))
            if (place := classify(sensor)) and is_valid(place[1], sensor.value)
        }
        if places - covered:
            chosen.append(candidate)
            covered |= places
    return chosen


def identify_gpus(fetch: Fetch, host: str) -> dict[int, Device]:
    """Maps slots to GPUs. Their index is left unknown: a slot's number is not the driver's."""
    gpus = {}
    for system in _members(fetch(f"{ROOT}/Systems")):
        for path in _members(_follow(fetch, fetch(system), "Processors")):
            slot = gpu_slot(path.rstrip("/").rpartition("/")[2])
            if slot is None:
                continue
            processor = fetch(path)
            uuid = text(processor, "UUID").lower()
            is_nvidia = "nvidia" in text(processor, "Manufacturer").lower()
            if is_nvidia and _UUID.fullmatch(uuid) and uuid.strip("0-") and uuid.strip("f-"):
                model = "".join(filter(str.isprintable, text(processor, "Model")[:100]))
                name = model and "NVIDIA " + model.removeprefix("NVIDIA ")
                gpus[slot] = gpu_device(uuid=f"GPU-{uuid}", host=host, name=name or None)
    return gpus


def _candidates(fetch: Fetch, path: str, start: Json) -> Iterator[str]:
    """Documents with many sensors come first, so that few requests cover them all."""
    if path.rstrip("/") == ROOT:
        reports = _follow(fetch, _follow(fetch, start, "TelemetryService"), "MetricReports")
        yield from (report for report in _members(reports) if "EnvironmentMetrics" in report)
        start = fetch(_link(start, "Chassis") or f"{ROOT}/Chassis")
    members = [member for member in _members(start) if not _NO_SENSORS.search(member)]
    yield from members  # where the URL is that of a collection of sensors
    for chassis in (start, *map(fetch, members)):
        yield from _chassis_documents(fetch, chassis)


def _chassis_documents(fetch: Fetch, chassis: Json) -> list[str]:
    subsystem = _follow(fetch, chassis, "ThermalSubsystem")
    links = (_link(chassis, "Thermal"), _link(subsystem, "ThermalMetrics"))
    # The old and the new resource list the same sensors, under names that may differ.
    summaries = [link for link in links if link and _lists_temperatures(fetch(link))][:1]
    connectors = _members(_follow(fetch, subsystem, "CoolantConnectors"))
    return (summaries or _members(_follow(fetch, chassis, "Sensors"))) + connectors


def _lists_temperatures(document: Json) -> bool:
    return any(sensor.quantity == "temperature" for sensor in sensors_in(document))


def _path(reference: Json) -> str:
    """Only a path is followed, so that no document can send the credentials elsewhere."""
    path = text(reference, "@odata.id").partition("#")[0]
    return path if re.fullmatch(r"/redfish/[!-~]*", path) else ""


def _link(parent: Json, key: str) -> str:
    return _path(child(parent, key))


def _follow(fetch: Fetch, parent: Json, key: str) -> Json:
    path = _link(parent, key)
    return fetch(path) if path else {}


def _members(collection: Json) -> list[str]:
    return [
        path for member in objects(collection, "Members")[:MAX_MEMBERS] if (path := _path(member))
    ]
