"""`thermoledger doctor`"""

import argparse
import json
import os
import platform
import textwrap
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from thermoledger.cli.options.common import add_config, add_sources, add_state_dir
from thermoledger.cli.render.progress import Progress
from thermoledger.model import channels
from thermoledger.model.readings import Reading
from thermoledger.model.settings import SettingsFile
from thermoledger.model.text import printable
from thermoledger.sources.polling.checkup import Checkup, check
from thermoledger.sources.registry import local_specs, open_sources

CHECKS_AT_ONCE = 64
MAX_DEVICES_SHOWN = 16
LINE_WIDTH = 96
EXIT_FAULT = 1

# What a GPU may lack, the channels that would supply it, and dcgm-exporter's counter for it.
_WANTED = (
    ("memory temperature", (channels.MEMORY,), "DCGM_FI_DEV_MEMORY_TEMP"),
    ("power", (channels.POWER_W,), "DCGM_FI_DEV_POWER_USAGE"),
    (
        "throttling",
        (channels.THERMAL_THROTTLE, channels.THERMAL_THROTTLE_S),
        "DCGM_FI_DEV_THERMAL_VIOLATION",
    ),
    ("NVLink errors", (channels.NVLINK_CRC,), "DCGM_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL"),
)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_sources(parser)
    parser.add_argument("--json", action="store_true", help="print the findings as JSON")
    add_state_dir(parser)
    add_config(parser)


def run(args: argparse.Namespace) -> int:
    sources = open_sources(args.source or local_specs(), SettingsFile(args.config))
    checkups = []
    with ThreadPoolExecutor(CHECKS_AT_ONCE) as pool, Progress("checking") as progress:
        for checkup in pool.map(check, sources):
            checkups.append(checkup)
            progress(len(checkups) / len(sources))
    is_writable = _is_writable(args.state_dir)
    if args.json:
        state_dir = {"path": str(args.state_dir), "writable": is_writable}
        print(json.dumps({"sources": [*map(_as_json, checkups)], "state_dir": state_dir}, indent=2))
    else:
        for line in _lines(checkups, args.state_dir, is_writable):
            print(printable(line))
    # Every source that was named must work. Otherwise one is enough for `serve` to be of use.
    works = all(map(_is_sound, checkups)) if args.source else any(c.readings for c in checkups)
    return 0 if works and is_writable else EXIT_FAULT


def _is_sound(checkup: Checkup) -> bool:
    return bool(checkup.readings) and all(
        problem.fault == "absent" for problem in checkup.status.problems
    )


def _is_writable(folder: Path) -> bool:
    folder = folder.absolute()
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)


def _as_json(checkup: Checkup) -> dict[str, object]:
    devices = [
        {
            "id": reading.device.id,
            "host": reading.device.host,
            "index": reading.device.index,
            "name": reading.device.name,
            "limits": asdict(reading.device.limits),
            "now": reading.values,
        }
        for reading in checkup.readings
    ]
    return checkup.status.as_json() | {"coarse": checkup.is_coarse, "devices": devices}


def _lines(checkups: list[Checkup], state_dir: Path, is_writable: bool) -> Iterator[str]:
    yield (
        f"thermoledger {version('thermoledger')}, Python {platform.python_version()}, "
        f"{platform.system()} {platform.machine()}"
    )
    for checkup in checkups:
        yield ""
        yield f"{checkup.status.name}: {checkup.status.state}"
        yield from (f"  {line}" for line in _source_lines(checkup))
    yield ""
    yield f"state directory: {state_dir}"
    if not is_writable:
        yield "  it cannot be written"
        yield "  Fix: Choose another with --state-dir"
    if not any(checkup.readings for checkup in checkups):
        yield ""
        yield "No temperature can be read. These need no sensor on this machine:"
        yield "  thermoledger report LOG.csv"
        yield "  thermoledger serve --source scrape:http://GPU-HOST:9400/metrics"
        yield "  thermoledger demo"


def _source_lines(checkup: Checkup) -> Iterator[str]:
    status = checkup.status
    for reading in checkup.readings[:MAX_DEVICES_SHOWN]:
        yield from _device_lines(reading)
    if len(checkup.readings) > MAX_DEVICES_SHOWN:
        yield f"and {len(checkup.readings) - MAX_DEVICES_SHOWN:,} more devices"
    troubles = [(f"{problem.fault}: {problem.reason}", problem.fix) for problem in status.problems]
    if status.reason:
        troubles.append((status.reason, status.fix))
    for reason, fix in (*troubles, *_shortcomings(checkup)):
        yield reason
        if fix:
            yield f"Fix: {fix}"


def _device_lines(reading: Reading) -> Iterator[str]:
    device, values = reading.device, reading.values
    place = None if device.index is None else f"GPU {device.index}"
    about = ", ".join(filter(None, (device.host, place, device.name)))
    yield f"{device.id} ({about})" if device.kind == "gpu" else device.id
    for family in channels.TEMPERATURES:
        parts = {name: value for name, value in values.items() if name.startswith(family + "/")}
        if parts:
            listed = ", ".join(f"{name.partition('/')[2]}={parts[name]:.0f}" for name in parts)
            line = f"{family} {values.get(family, max(parts.values())):.0f} °C: {listed}"
            yield from textwrap.wrap(
                line, LINE_WIDTH, initial_indent="  ", subsequent_indent="    "
            )
    whole = [
        f"{name} {values[name]:.0f} °C"
        for name in channels.TEMPERATURES
        if name in values and not any(channel.startswith(name + "/") for channel in values)
    ]
    if channels.ASLEEP in values:
        whole.append("asleep")
    if channels.POWER_W in values:
        whole.append(f"{values[channels.POWER_W]:.0f} W")
    if device.limits.slowdown_c:
        whole.append(f"slows down at {device.limits.slowdown_c:.0f} °C")
    if whole:
        yield "  " + ", ".join(whole)


def _shortcomings(checkup: Checkup) -> Iterator[tuple[str, str | None]]:
    kind = checkup.status.name.partition(":")[0]
    gpus = [reading for reading in checkup.readings if reading.device.kind == "gpu"]
    gpus = [reading for reading in gpus if channels.ASLEEP not in reading.values]
    from_exporter = kind in ("scrape", "prometheus")
    if checkup.is_coarse:
        fix = "Start dcgm-exporter with `-c 1000`, and scrape it every 5 s or faster"
        reason = "its values change less often than every 5 s, which is too coarse for short spikes"
        yield reason, fix if from_exporter else None
    if any(reading.device.identity == "position" for reading in gpus):
        yield "it gives no UUID, so history stays with the slot when a GPU is swapped", None
    families = {channels.family(channel) for reading in gpus for channel in reading.values}
    lacking = [wanted for wanted in _WANTED if gpus and families.isdisjoint(wanted[1])]
    if lacking:
        counters = ", ".join(counter for _, _, counter in lacking)
        is_nvidia = from_exporter and gpus[0].device.id.startswith("GPU-")
        yield (
            "not reported: " + ", ".join(what for what, _, _ in lacking),
            f"If the GPU has them, add to dcgm-exporter's counters: {counters}"
            if is_nvidia
            else None,
        )
