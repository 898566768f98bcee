"""Finds the sensor files under a sysfs root, and gives them names that survive a reboot."""

import os
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

from thermoledger.model import channels
from thermoledger.model.devices import Device, Limits, gpu_device, host_device
from thermoledger.sources.sysfs import host_sensors
from thermoledger.sources.sysfs.reader import read_bytes


@dataclass(frozen=True, slots=True)
class Input:
    path: str
    channel: str
    divisor: float = 1000.0
    may_float: bool = False


@dataclass(slots=True)
class SensorGroup:
    """A device and its sensor files."""

    device: Device
    inputs: list[Input] = field(default_factory=list)
    gpu_metrics_path: str | None = None


class SensorNumbering:
    """Numbers sensors of one name. A file keeps its number, so that a cool sensor never takes
    the place of a hot one that has vanished.
    """

    def __init__(self) -> None:
        self._given: dict[Input, str] = {}

    def numbered(self, inputs: list[Input]) -> list[Input]:
        self._given = {found: self._given[found] for found in inputs if found in self._given}
        seen: Counter[str] = Counter()
        taken = {name for name in self._given.values() if "/" in name}
        for found in inputs:
            while found not in self._given:
                name = host_sensors.numbered(found.channel, seen)
                if name not in taken:
                    self._given[found] = name
        return [replace(found, channel=self._given[found]) for found in inputs]


def scan(root: Path, host: str, names: SensorNumbering) -> list[SensorGroup]:
    """The host, then each AMD GPU. Raises OSError if a class cannot be listed."""
    zones = _numbered(root / "class/thermal", r"thermal_zone\d+")
    zone_types = {zone: _text(zone / "type") or "zone" for zone in zones}
    inputs = [found for zone in zones if (found := _zone_input(zone, zone_types[zone]))]
    gpus = []
    # Which chip gets which number varies from boot to boot; its place on the bus does not.
    for folder in sorted(_numbered(root / "class/hwmon", r"hwmon\d+"), key=_bus_address):
        chip = _text(folder / "name") or "hwmon"
        if chip == "amdgpu":
            gpus.append(folder)
        elif not host_sensors.mirrors_zone(chip, set(zone_types.values())):
            inputs += _chip_inputs(folder, chip)
    owners = [_amdgpu(folder, host, index) for index, folder in enumerate(gpus)]
    return [SensorGroup(host_device(host), names.numbered(inputs)), *_with_unique_ids(owners)]


def _numbered(folder: Path, pattern: str) -> list[Path]:
    try:
        names = [name for name in os.listdir(folder) if re.fullmatch(pattern, name)]
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [folder / name for name in sorted(names, key=lambda name: (len(name), name))]


def _text(path: Path) -> str | None:
    try:
        return read_bytes(path).decode(errors="replace").strip() or None
    except OSError:
        return None


def _number(path: Path, divisor: float) -> float | None:
    text = _text(path) or ""
    return int(text) / divisor or None if text.isdecimal() else None


def _bus_address(folder: Path) -> str:
    link = folder / "device"
    return os.path.basename(os.path.realpath(link)) if link.is_symlink() else ""


def _zone_input(zone: Path, zone_type: str) -> Input | None:
    acpi_path = _text(zone / "device/path")  # such as \_TZ_.TSOC
    name = acpi_path.rpartition(".")[2] if acpi_path else zone_type
    channel = host_sensors.zone_channel(zone_type, name)
    return Input(str(zone / "temp"), channel) if channel else None


def _chip_inputs(folder: Path, chip: str) -> list[Input]:
    if host_sensors.is_peripheral(chip):
        return []
    inputs = [
        Input(str(path), channels.FAN_RPM, divisor=1) for path in _numbered(folder, r"fan\d+_input")
    ]
    for path in _numbered(folder, r"temp\d+_input"):
        name = path.name.removesuffix("_input")
        channel = host_sensors.hwmon_channel(chip, _text(folder / f"{name}_label"), name)
        if channel and _text(folder / f"{name}_fault") != "1":
            inputs.append(Input(str(path), channel, may_float=True))
    return inputs


def _amdgpu(folder: Path, host: str, index: int) -> SensorGroup:
    card = folder / "device"
    sensors = {}
    for path in _numbered(folder, r"temp\d+_input"):
        name = path.name.removesuffix("_input")
        if channel := host_sensors.AMDGPU_LABELS.get(_text(folder / f"{name}_label") or "edge"):
            sensors[channel] = name
    inputs = [Input(str(folder / f"{name}_input"), channel) for channel, name in sensors.items()]
    power = "power1_average" if (folder / "power1_average").exists() else "power1_input"
    gauges = (
        Input(str(folder / power), channels.POWER_W, 1e6),
        Input(str(folder / "freq1_input"), channels.SM_CLOCK_MHZ, 1e6),
        Input(str(folder / "fan1_input"), channels.FAN_RPM, 1),
        Input(str(card / "gpu_busy_percent"), channels.UTILIZATION_PCT, 1),
    )
    inputs += [gauge for gauge in gauges if os.path.exists(gauge.path)]
    die = sensors.get(channels.DIE) or sensors.get(channels.HOTSPOT)
    limits = Limits(
        slowdown_c=_number(folder / f"{die}_crit", 1e3),
        shutdown_c=_number(folder / f"{die}_emergency", 1e3),
        memory_max_c=_number(folder / f"{sensors.get(channels.MEMORY)}_crit", 1e3),
        power_limit_w=_number(folder / "power1_cap", 1e6),
    )
    serials = (_text(card / name) or "" for name in ("serial_number", "unique_id"))
    serial = next((serial for serial in serials if serial.strip("0")), None)
    device = gpu_device(
        uuid=serial and f"AMD-{serial}",
        host=host,
        index=index,
        name=_text(card / "product_name") or "AMD GPU",
        limits=limits,
    )
    metrics = card / "gpu_metrics"
    return SensorGroup(device, inputs, str(metrics) if metrics.exists() else None)


def _with_unique_ids(gpus: list[SensorGroup]) -> list[SensorGroup]:
    """The two dies of one module, as on an MI250, share its serial number."""
    seen: Counter[str] = Counter()
    for gpu in gpus:
        serial = gpu.device.id
        if seen[serial]:
            gpu.device = replace(gpu.device, id=f"{serial}-{seen[serial]}")
        seen[serial] += 1
    return gpus
