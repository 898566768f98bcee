"""Devices, counts, times and durations as people read them."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

from thermoledger.model.devices import Device

_SHORT_UUID_LENGTH = len("GPU-12345678")
# A unit, its length, and the duration from which it is used.
_UNITS = (("d", 86400, 3 * 86400), ("h", 3600, 7200), ("min", 60, 120))


def device_label(device: Device) -> str:
    """A short name that says where to look, and that every command and route accepts."""
    if device.kind == "host":
        return device.host or "host"
    if device.host and device.index is not None:
        return slot_name(device.host, device.index)
    return device.id[:_SHORT_UUID_LENGTH] if device.id.startswith("GPU-") else device.id


def slot_name(host: str, index: int) -> str:
    return f"{host}/gpu{index}"


def natural(name: str | None) -> str:
    """A sort key by which node-2 comes before node-10."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name or "")


def name_ranks(devices: Sequence[Device]) -> list[int]:
    """Each device's place when they are sorted by host and slot."""
    hosts = {host: natural(host) for host in {device.host for device in devices}}
    keys = [(hosts[d.host], d.host or "", d.kind, d.index or 0, d.id) for d in devices]
    order = sorted(range(len(keys)), key=keys.__getitem__)
    return sorted(range(len(keys)), key=order.__getitem__)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def first_few(names: Sequence[str], most: int) -> str:
    """Such as "a, b, c and 4 more"."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def cut_short(names: Sequence[str], most: int) -> str:
    """Such as "a, b, c, ...", where the count of the others says nothing."""
    return ", ".join(names[:most]) + (", ..." if names[most:] else "")


def capitalised(text: str) -> str:
    """Unlike `str.capitalize`, it leaves the rest as it is."""
    return text[:1].upper() + text[1:]


def utc_minute(time_s: float) -> str:
    try:
        return f"{datetime.fromtimestamp(time_s, UTC):%Y-%m-%d %H:%M} UTC"
    except (OverflowError, ValueError, OSError):
        return f"Unix time {time_s:g}"


def local_date(time_s: float) -> str:
    return _local(time_s, "%Y-%m-%d")


def local_minute(time_s: float) -> str:
    return _local(time_s, "%Y-%m-%d %H:%M")


def local_second(time_s: float) -> str:
    return _local(time_s, "%Y-%m-%d %H:%M:%S")


def duration(seconds: float) -> str:
    for unit, unit_s, from_s in _UNITS:
        if seconds >= from_s:
            return f"{seconds / unit_s:.1f}".removesuffix(".0") + f" {unit}"
    return "under 1 s" if 0 < seconds <= 0.5 else f"{seconds:.0f} s"


def _local(time_s: float, form: str) -> str:
    try:
        return datetime.fromtimestamp(time_s).strftime(form)
    except (OverflowError, OSError, ValueError):
        return "an impossible time"
