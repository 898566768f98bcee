"""node_exporter's view of sysfs, where a sensor's names are in series of their own."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from thermoledger.model import channels
from thermoledger.model.devices import AMD_GPU, gpu_device, host_device
from thermoledger.model.readings import Reading
from thermoledger.sources.exporters.identity import Identifier, Labels
from thermoledger.sources.sysfs import naming
from thermoledger.sources.validation import add_with_family

ZONE = "node_thermal_zone_temp"
TEMPERATURE = "node_hwmon_temp_celsius"
SENSOR_LABEL = "node_hwmon_sensor_label"
CHIP_NAME = "node_hwmon_chip_names"
FAN = "node_hwmon_fan_rpm"
POWERS = ("node_hwmon_power_average_watt", "node_hwmon_power_watt")
FREE_MEMORY = "node_memory_MemAvailable_bytes"
UNAME = "node_uname_info"
METRICS = frozenset((ZONE, TEMPERATURE, SENSOR_LABEL, CHIP_NAME, FAN, *POWERS, FREE_MEMORY, UNAME))

Samples = list[tuple[Labels, float]]


class NodeScrape:
    """One machine's samples at one time."""

    def __init__(self) -> None:
        self.samples: dict[str, Samples] = defaultdict(list)

    def readings(self, time_s: float, identifier: Identifier) -> Iterator[Reading]:
        common = {**next(iter(self.samples.values()))[0][0]}
        for labels, _ in self.samples[UNAME]:
            common["nodename"] = labels.get("nodename", "")
        host, place = identifier.host(common), identifier.place(common)
        chips = {
            labels.get("chip", ""): labels.get("chip_name", "")
            for labels, _ in self.samples[CHIP_NAME]
        }
        yield Reading(replace(host_device(host), labels=place), time_s, self._host_values(chips))
        for index, chip in enumerate(sorted(chip for chip in chips if chips[chip] == "amdgpu")):
            device = gpu_device(host=host, index=index, name=AMD_GPU, labels=place)
            yield Reading(device, time_s, self._amdgpu_values(chip))

    def _host_values(self, chips: Mapping[str, str]) -> dict[str, float]:
        values: dict[str, float] = {}
        seen: Counter[str] = Counter()
        for channel, value_c in self._host_temperatures(chips):
            if channel:
                add_with_family(values, naming.numbered(channel, seen), value_c)
        for labels, rpm in self.samples[FAN]:
            if not naming.is_peripheral(chips.get(labels.get("chip", ""), "")):
                add_with_family(values, channels.FAN_RPM, rpm)
        for _, free_bytes in self.samples[FREE_MEMORY]:
            add_with_family(values, channels.FREE_MEMORY_MB, free_bytes / 2**20)
        return values

    def _host_temperatures(self, chips: Mapping[str, str]) -> Iterator[tuple[str | None, float]]:
        zones = [(labels.get("type", "zone"), value_c) for labels, value_c in self.samples[ZONE]]
        for zone_type, value_c in zones:
            yield naming.zone_channel(zone_type, zone_type), value_c
        zone_types = {zone_type for zone_type, _ in zones}
        for chip, sensor, label, value_c in self._hwmon_temperatures():
            name = chips.get(chip, chip.removeprefix("platform_"))
            is_open = value_c == naming.OPEN_INPUT_C
            if not is_open and not naming.mirrors_zone(name, zone_types):
                yield naming.hwmon_channel(name, label, sensor), value_c

    def _amdgpu_values(self, wanted_chip: str) -> dict[str, float]:
        values: dict[str, float] = {}
        for chip, _, label, value_c in self._hwmon_temperatures():
            channel = naming.AMDGPU_LABELS.get(label or "edge")
            if channel and chip == wanted_chip:
                add_with_family(values, channel, value_c)
        for metric in (*POWERS, FAN):
            channel = channels.FAN_RPM if metric == FAN else channels.POWER_W
            for labels, value in self.samples[metric]:
                if labels.get("chip") == wanted_chip and channel not in values:
                    add_with_family(values, channel, value)
        return values

    def _hwmon_temperatures(self) -> Iterator[tuple[str, str, str | None, float]]:
        names = {_input(labels): labels.get("label") for labels, _ in self.samples[SENSOR_LABEL]}
        for labels, value_c in self.samples[TEMPERATURE]:
            yield *_input(labels), names.get(_input(labels)), value_c


def _input(labels: Labels) -> tuple[str, str]:
    return labels.get("chip", ""), labels.get("sensor", "")
