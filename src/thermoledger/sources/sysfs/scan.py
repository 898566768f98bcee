"""Finds the sensor files under a sysfs root, and gives them names that survive a reboot."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

from thermoledger.model import channels
from thermoledger.model.devices import Limits, host_device
from thermoledger.model.host_sensors import DEFAULT_CPU_LIMIT_C, is_cpu
from thermoledger.sources.sysfs import gpus, naming
from thermoledger.sources.sysfs.files import (
    Input,
    SensorGroup,
    number,
    numbered,
    temperature_inputs,
    text,
)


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
                name = naming.numbered(found.channel, seen)
                if name not in taken:
                    self._given[found] = name
        return [replace(found, channel=self._given[found]) for found in inputs]


def scan(
    root: Path, host: str, numbering: SensorNumbering, known: list[SensorGroup]
) -> list[SensorGroup]:
    """The host, then each GPU. Raises OSError if a class cannot be listed."""
    zones = numbered(root / "class/thermal", r"thermal_zone\d+")
    zone_types = {zone: text(zone / "type") or "zone" for zone in zones}
    inputs = [found for zone in zones if (found := _zone_input(zone, zone_types[zone]))]
    # Which chip gets which number varies from boot to boot; its place on the bus does not.
    folders = sorted(numbered(root / "class/hwmon", r"hwmon\d+"), key=_bus_address)
    chips = [(text(folder / "name") or "hwmon", folder) for folder in folders]
    for chip, folder in chips:
        if not naming.mirrors_zone(chip, set(zone_types.values())):
            inputs += _chip_inputs(folder, chip)
    device = replace(host_device(host), limits=Limits(cpu_max_c=_cpu_limit_c(inputs)))
    return [SensorGroup(device, numbering.numbered(inputs)), *gpus.gpu_groups(chips, host, known)]


def _bus_address(folder: Path) -> str:
    link = folder / "device"
    return os.path.basename(os.path.realpath(link)) if link.is_symlink() else ""


def _zone_input(zone: Path, zone_type: str) -> Input | None:
    acpi_path = text(zone / "device/path")  # such as \_TZ_.TSOC
    name = acpi_path.rpartition(".")[2] if acpi_path else zone_type
    channel = naming.zone_channel(zone_type, name, text(zone / "device/description") or "")
    return Input(str(zone / "temp"), channel) if channel else None


def _chip_inputs(folder: Path, chip: str) -> list[Input]:
    if naming.is_peripheral(chip):
        return []
    inputs = [
        Input(str(path), channels.FAN_RPM, divisor=1) for path in numbered(folder, r"fan\d+_input")
    ]
    for name, label in temperature_inputs(folder):
        channel = naming.hwmon_channel(chip, label, name)
        if channel and text(folder / f"{name}_fault") != "1":
            inputs.append(Input(str(folder / f"{name}_input"), channel, may_float=True))
    return inputs


def _cpu_limit_c(inputs: list[Input]) -> float | None:
    """Intel's driver states it. Other chips' `_crit` files hold whatever their firmware left."""
    cpus = [found for found in inputs if is_cpu(found.channel)]
    stated_c = [
        number(Path(found.path.removesuffix("input") + "crit"), 1e3) or DEFAULT_CPU_LIMIT_C
        for found in cpus
        if "coretemp" in found.channel
    ]
    return max(stated_c, default=DEFAULT_CPU_LIMIT_C) if cpus else None
