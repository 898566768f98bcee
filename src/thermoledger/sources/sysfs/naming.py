"""What a Linux thermal zone or hwmon input measures, judged by its names.

A Jetson's `PMIC-Die` always reads 100 °C, and Grace's zones described as `TLimit` appear to be
margins, so neither counts as the board.
"""

import re
from collections import Counter

from thermoledger.model import channels
from thermoledger.model.host_sensors import zone_holds_temperature

MAX_PART_LENGTH = 48
# What monitoring chips report for an input with nothing wired to it.
OPEN_INPUT_C = 127.0
AMDGPU_LABELS = {"edge": channels.DIE, "junction": channels.HOTSPOT, "mem": channels.MEMORY}

# Parts with limits of their own. Their heat says nothing of the board's.
_PERIPHERAL = re.compile(
    r"nvme|drivetemp|wifi|wlan|iwl|ath\d|mt7\d|rtw|phy\d|mdio|^bat|battery|charger|ucsi|^adp|psu"
    r"|mlx|bnxt|ixgbe|i350|r8169|^en[opsx]|^eth|sfp|jc42|spd5118|dimm|nouveau|radeon|i915|^xe$"
    r"|amdgpu|int3400",
    re.IGNORECASE,
)
# Not temperatures, spare inputs that float, or a package's reading over again.
_NOT_A_SENSOR = re.compile(
    r"power|current|volt|margin|t_?limit|tjmax|tcontrol|tthrottle|^dts$|auxtin|^core.?\d|^tccd",
    re.IGNORECASE,
)
_SUPER_IO = re.compile(r"it8\d|nct\d|w83\d|f71\d", re.IGNORECASE)
_FAMILIES = (
    (channels.COOLANT, re.compile(r"coolant|water|liquid", re.IGNORECASE)),
    (channels.INLET, re.compile(r"inlet|intake|ambient", re.IGNORECASE)),
    (channels.VRM, re.compile(r"vrm|(?<![a-z])vr(?![a-z])|vreg", re.IGNORECASE)),
)


def part_name(text: str) -> str:
    """A name that is safe in a channel, a metric label and a terminal."""
    return re.sub(r"[^A-Za-z0-9.-]+", "_", text).strip("_")[:MAX_PART_LENGTH] or "unnamed"


def zone_channel(zone_type: str, name: str, description: str = "") -> str | None:
    if not zone_holds_temperature(zone_type, description):
        return None
    if _PERIPHERAL.search(zone_type) or _NOT_A_SENSOR.search(zone_type):
        return None
    return f"{_family(name)}/{part_name(name)}"


def hwmon_channel(chip: str, label: str | None, input_name: str) -> str | None:
    if is_peripheral(chip) or (not label and _SUPER_IO.match(chip)):
        return None
    if label and (_NOT_A_SENSOR.search(label) or _PERIPHERAL.search(label)):
        return None
    return f"{_family(label or '')}/{part_name(f'{chip}_{label or input_name}')}"


def numbered(channel: str, seen: Counter[str]) -> str:
    """Tells the second and later sensors of one name apart, counting them in `seen`."""
    seen[channel] += 1
    return f"{channel}.{seen[channel]}" if seen[channel] > 1 and "/" in channel else channel


def is_peripheral(chip: str) -> bool:
    return bool(_PERIPHERAL.search(chip))


def mirrors_zone(chip: str, zone_types: set[str]) -> bool:
    """The kernel lists most thermal zones again as a hwmon chip named for their type."""
    return any(chip == zone_type.replace("-", "_") for zone_type in zone_types)


def _family(name: str) -> str:
    return next((family for family, words in _FAMILIES if words.search(name)), channels.BOARD)
