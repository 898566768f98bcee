"""What a BMC's sensor measures.

Names decide, since `PhysicalContext` is often wrong: a DGX H100 calls every sensor an intake,
its GPUs included, and some servers call their optics the system board.

`inlet` is the coolest inlet sensor, since the others sit behind something warm. `coolant` is the
supply, since exhaust and return follow the load. A GPU sensor with no number belongs to the host.
"""

import re
from dataclasses import dataclass
from typing import Literal

from thermoledger.model import channels
from thermoledger.sources.sysfs.naming import part_name

Quantity = Literal["temperature", "power", "fan_rpm", "fan_pct"]


@dataclass(frozen=True, slots=True)
class Sensor:
    name: str
    quantity: Quantity
    value: float
    context: str = ""
    time_s: float | None = None
    is_stale: bool = False  # by the BMC's own account


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


_GPU = _words(r"(SXM|GPU)[ _-]?(\d{1,2})(?!\d)")
# An HGX GPU's TEMP_1 counts down to its limit.
_MARGIN = _words(r"limit|margin|headroom|tjmax|tcontrol|(?<![a-z])dts|HGX_GPU_(SXM_)?\d+_TEMP_1$")
# Supermicro gives one sensor for the hottest of all GPUs, and one for their memory.
_ALL_GPUS = _words(r"^(gpu|hbm)[ _-]?temp(erature)?$")
_MEMORY = _words(r"hbm|dram|mem|_M$")
_REGULATOR = _words(r"vrm|vreg|regulator|(?<![a-z])vr(?![a-z])")
_COOLANT = _words(r"coolant|liquid|water")
_OUTGOING = _words(r"outlet|exhaust|return")
_INLET = _words(r"inlet|intake|ambient")
_BOARD = _words(r"pcb|board|(?<![a-z])(hsc|nvs)")
_OTHER_PART = _words(
    r"psu|(?<![a-z])ps ?\d|p/s|power.?supply|nvme|ssd|hdd|dimm|nic|[oq]sfp|cx\d|rot_"
)
_CONTEXTS = {
    "LiquidInlet": channels.COOLANT,
    "Intake": channels.INLET,
    "Room": channels.INLET,
    "VoltageRegulator": channels.VRM,
}


def gpu_slot(name: str) -> int | None:
    """The GPU's place on the board. SXM modules count from 1; all else is as the BMC counts."""
    found = _GPU.search(name)
    if not found:
        return None
    return max(0, int(found[2]) - (found[1].upper() == "SXM"))


def classify(sensor: Sensor) -> tuple[int | None, str] | None:
    """The GPU's slot (None for the host) and the channel, or None for a sensor of no interest."""
    name = sensor.name
    slot = gpu_slot(name)
    if sensor.quantity in ("fan_rpm", "fan_pct"):
        return None, sensor.quantity
    if _MARGIN.search(name) or _OTHER_PART.search(name):
        return None
    if sensor.quantity == "power":
        is_whole_gpu = slot is not None and not (_MEMORY.search(name) or _REGULATOR.search(name))
        return (slot, channels.POWER_W) if is_whole_gpu else None
    # Exhaust air and return coolant follow the load, so they say little about the cooling.
    if _OUTGOING.search(name) or sensor.context in ("LiquidOutlet", "Exhaust"):
        return None
    family = _family(sensor, of_gpu=slot is not None or bool(_ALL_GPUS.search(name)))
    if family is None:
        return None
    return (slot, family) if slot is not None else (None, f"{family}/{part_name(name)}")


def _family(sensor: Sensor, *, of_gpu: bool) -> str | None:
    name = sensor.name
    if _COOLANT.search(name) or sensor.context == "LiquidInlet":
        return channels.COOLANT
    if _REGULATOR.search(name) or sensor.context == "VoltageRegulator":
        return channels.VRM
    if _INLET.search(name):
        return channels.INLET
    if of_gpu and (_MEMORY.search(name) or sensor.context == "Memory"):
        return channels.MEMORY
    # Some makers begin every name with these words, a GPU's die included.
    if _BOARD.search(re.sub(r"(?i)^system ?board(?=.*gpu)", "", name)):
        return channels.BOARD
    return channels.DIE if of_gpu else _CONTEXTS.get(sensor.context)
