"""AMD's and Intel's GPUs, from their hwmon chips."""

import os
from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from thermoledger.model import channels
from thermoledger.model.devices import AMD_GPU, AMD_INTEGRATED_GPU, INTEL_GPU, Limits, gpu_device
from thermoledger.sources.sysfs.files import Input, SensorGroup, number, temperature_inputs, text
from thermoledger.sources.sysfs.naming import AMDGPU_LABELS

# By driver, what each label measures. They are numbered in this order.
LABELS: dict[str, Mapping[str, str]] = {
    "amdgpu": AMDGPU_LABELS,
    "radeon": {},
    "xe": {"pkg": channels.DIE, "vram": channels.MEMORY},
    "i915": {},
}
_NOT_AWAKE = ("suspended", "suspending", "resuming")


def is_asleep(runtime_status: str | None) -> bool:
    return runtime_status in _NOT_AWAKE


def gpu_groups(
    chips: list[tuple[str, Path]], host: str, known: list[SensorGroup]
) -> list[SensorGroup]:
    """A sleeping GPU answers no question about itself, so it stays as it is in `known`."""
    by_path = {group.runtime_status_path: group for group in known}
    groups = []
    in_order = [(name, folder) for driver in LABELS for name, folder in chips if name == driver]
    for index, (driver, folder) in enumerate(in_order):
        status = folder / "device/power/runtime_status"
        if str(status) in by_path and is_asleep(text(status)):
            groups.append(by_path[str(status)])
        else:
            group = _group(driver, folder, host, index)
            group.runtime_status_path = str(status) if status.exists() else None
            groups.append(group)
    return _with_unique_ids(groups)


def _group(driver: str, folder: Path, host: str, index: int) -> SensorGroup:
    card = folder / "device"
    sensors = {
        channel: name
        for name, label in temperature_inputs(folder)
        if (channel := LABELS[driver].get(label) if label else channels.DIE)
    }
    inputs = [Input(str(folder / f"{name}_input"), channel) for channel, name in sensors.items()]
    inputs += [gauge for gauge in _gauges(folder) if os.path.exists(gauge.path)]
    die = sensors.get(channels.DIE) or sensors.get(channels.HOTSPOT)
    hotspot = sensors.get(channels.HOTSPOT) if channels.DIE in sensors else None
    # Intel's `temp2_max` is a fan's target, so only `_crit` and `_emergency` are limits.
    limits = Limits(
        slowdown_c=number(folder / f"{die}_crit", 1e3),
        shutdown_c=number(folder / f"{die}_emergency", 1e3),
        memory_max_c=number(folder / f"{sensors.get(channels.MEMORY)}_crit", 1e3),
        hotspot_max_c=number(folder / f"{hotspot}_crit", 1e3),
        power_limit_w=number(folder / "power1_cap", 1e6) or number(folder / "power1_max", 1e6),
    )
    serials = (text(card / name) or "" for name in ("serial_number", "unique_id"))
    serial = next((serial for serial in serials if serial.strip("0")), None)
    if driver in ("xe", "i915"):
        name = INTEL_GPU
    else:  # Only server cards have a product name, and only the GPU inside a CPU has no limit.
        has_limit = (folder / f"{die}_crit").exists()
        name = text(card / "product_name") or (AMD_GPU if has_limit else AMD_INTEGRATED_GPU)
    device = gpu_device(
        uuid=serial and f"AMD-{serial}", host=host, index=index, name=name, limits=limits
    )
    metrics = card / "gpu_metrics"
    return SensorGroup(device, inputs, str(metrics) if metrics.exists() else None)


def _gauges(folder: Path) -> list[Input]:
    power = "power1_average" if (folder / "power1_average").exists() else "power1_input"
    # Intel counts energy instead: the card's, or where that stays at 0, the package's.
    energy = "energy1_input" if number(folder / "energy1_input", 1) else "energy2_input"
    return [
        Input(str(folder / power), channels.POWER_W, 1e6),
        Input(str(folder / energy), channels.ENERGY_J, 1e6),
        Input(str(folder / "freq1_input"), channels.SM_CLOCK_MHZ, 1e6),
        Input(str(folder / "fan1_input"), channels.FAN_RPM, 1),
        Input(str(folder / "device/gpu_busy_percent"), channels.UTILIZATION_PCT, 1),
    ]


def _with_unique_ids(gpus: list[SensorGroup]) -> list[SensorGroup]:
    """The two dies of one module, as on an MI250, share its serial number."""
    seen: Counter[str] = Counter()
    for gpu in gpus:
        serial = gpu.device.id
        if seen[serial]:
            gpu.device = replace(gpu.device, id=f"{serial}-{seen[serial]}")
        seen[serial] += 1
    return gpus


class PowerMeter:
    """Works out power from a counter of energy, over a second or more."""

    SPAN_S = 0.9
    MAX_SPAN_S = 120.0

    def __init__(self) -> None:
        self._from: tuple[float, float] | None = None
        self._power_w: float | None = None

    def power_w(self, now_s: float, energy_j: float) -> float | None:
        from_s, from_j = self._from or (-self.MAX_SPAN_S, 0.0)
        span_s = now_s - from_s
        if self._from is None or not 0 <= span_s < self.MAX_SPAN_S or energy_j < from_j:
            self._from, self._power_w = (now_s, energy_j), None
        elif span_s >= self.SPAN_S:
            self._from, self._power_w = (now_s, energy_j), (energy_j - from_j) / span_s
        return self._power_w
