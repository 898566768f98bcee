"""The files of a sysfs device, and what each one measures."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from thermoledger.model.devices import Device
from thermoledger.sources.sysfs.reader import read_bytes

PADDING = b"\0\n\t\r "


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
    runtime_status_path: str | None = None  # of a GPU that may be put to sleep


def numbered(folder: Path, pattern: str) -> list[Path]:
    """The entries that match, with 2 before 10."""
    try:
        names = [name for name in os.listdir(folder) if re.fullmatch(pattern, name)]
    except (FileNotFoundError, NotADirectoryError):
        return []
    return [folder / name for name in sorted(names, key=lambda name: (len(name), name))]


def text(path: Path) -> str | None:
    try:
        return read_bytes(path).strip(PADDING).decode(errors="replace") or None
    except OSError:
        return None


def number(path: Path, divisor: float) -> float | None:
    """None also for 0, which drivers use for a limit that is not set."""
    digits = text(path) or ""
    return int(digits) / divisor or None if digits.isdecimal() else None


def temperature_inputs(chip: Path) -> list[tuple[str, str | None]]:
    """Each temperature of a hwmon chip, such as `temp1`, with its label."""
    names = [path.name.removesuffix("_input") for path in numbered(chip, r"temp\d+_input")]
    return [(name, text(chip / f"{name}_label")) for name in names]
