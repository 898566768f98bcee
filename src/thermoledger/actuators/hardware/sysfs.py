"""Numbers in sysfs files, and hwmon outputs by names that survive a reboot."""

import contextlib
import os
import re
from pathlib import Path

from thermoledger.model.errors import ThermoledgerError

_NUMBERED = re.compile(r"hwmon\d+")


def read_number(path: Path) -> int:
    try:
        return int(path.read_bytes())
    except OSError as error:
        raise ThermoledgerError(f"{path}: {error.strerror}") from None
    except ValueError:
        raise ThermoledgerError(f"{path} holds no number") from None


def write_number(path: Path, number: int) -> None:
    try:
        # Not `write_text`, which would create a mistyped file.
        with open(os.open(path, os.O_WRONLY | os.O_TRUNC), "w") as file:
            file.write(f"{number}\n")
    except OSError as error:
        raise ThermoledgerError(f"{path}: {error.strerror}") from None


def lasting_path(path: Path) -> Path:
    """Puts `CHIP@ADDRESS` in place of `hwmonN`, whose number changes between boots."""
    chip = present_path(path).parent
    name = _chip_name(chip) if _NUMBERED.fullmatch(chip.name) else None
    if name is None or len(_chips_named(chip.parent, name)) != 1:
        return path
    return chip.parent / name / path.name


def present_path(path: Path) -> Path:
    """Where `…/CHIP/FILE` or `…/CHIP@ADDRESS/FILE` is now. Any other path is returned as it is."""
    folder, name = path.parent.parent, path.parent.name
    if path.parent.is_dir() or _NUMBERED.fullmatch(name):
        return path
    chips = _chips_named(folder, name)
    if not chips:
        raise ThermoledgerError(f"cannot find {path}: {folder} has no chip named {name!r}")
    if len(chips) > 1:
        names = ", ".join(sorted(_chip_name(chip) or "" for chip in chips))
        raise ThermoledgerError(f"several chips are named {name!r}; choose one of {names}")
    return chips[0] / path.name


def _chips_named(folder: Path, wanted: str) -> list[Path]:
    names = {chip: _chip_name(chip) or "" for chip in folder.glob("hwmon[0-9]*")}
    return [chip for chip, name in names.items() if wanted in (name, name.partition("@")[0])]


def _chip_name(chip: Path) -> str | None:
    with contextlib.suppress(OSError):
        name, device = (chip / "name").read_text(errors="replace").strip(), chip / "device"
        return f"{name}@{device.resolve().name}" if device.is_symlink() else name
    return None
