"""NVIDIA Jetson's `tegrastats`: a line for each moment, with every zone and power rail."""

import re
from collections.abc import Iterator

from thermoledger.logs.dates import parse_stamp
from thermoledger.logs.files.lines import Block, numbered_lines
from thermoledger.logs.formats.delimited.header import holds_table
from thermoledger.logs.gathering.recording import LogFile
from thermoledger.logs.options import quoted
from thermoledger.logs.rows.snapshots import UNTIMED, Snapshots
from thermoledger.model import channels
from thermoledger.model.devices import gpu_device, host_device
from thermoledger.model.readings import Reading
from thermoledger.sources.validation import add_with_family

_START = re.compile(r"\bRAM \d+/\d+MB ")
_DATE = re.compile(r"(\d\d)-(\d\d)-(\d{4}) (\d\d:\d\d:\d\d)")
_ZONE = re.compile(r"\b([A-Za-z][\w-]{0,30})@(-?\d{1,4}(?:\.\d+)?)C")
_RAIL = re.compile(r"\b([A-Z][A-Z\d_]{1,30}) (\d{1,7})(?:mW|/\d+\b)")
_LOAD = re.compile(r"\bGR3D_FREQ (\d{1,3})%(?:@\[?(\d{1,5}))?")
# PMIC is a constant stand-in, often 100 °C. The Wi-Fi card is not on the module.
_NOT_THE_BOARD = ("pmic", "iwlwifi")
_GPU_ALONE = ("GPU", "VDD_GPU", "VDD_SYS_GPU", "POM_5V_GPU")


def recognises(first: Block) -> bool:
    """A table that only keeps the raw line in a column is read as a table."""
    lines = first.opening_lines()
    has_one = any(_START.search(line) and _ZONE.search(line) for line in lines)
    return has_one and not holds_table(lines)


def read(file: LogFile, first: Block, others: Iterator[Block]) -> None:
    snapshots = Snapshots(file)
    gpu, host = gpu_device(host=file.options.host, index=0), host_device(file.options.host)
    for number, line in numbered_lines(first, others):
        starts = list(_START.finditer(line))
        time_s = _time_s(file, line[: starts[0].start()]) if len(starts) == 1 else None
        if time_s is not None:
            gpu_values, host_values = _values(file, line)
            snapshots.add([Reading(gpu, time_s, gpu_values), Reading(host, time_s, host_values)])
        elif re.search(r"\d", line) and not parse_stamp(line.strip(), file.options):
            file.skip(number, f"{quoted(line)} is not a line of tegrastats")
    snapshots.flush()


def _time_s(file: LogFile, prefix: str) -> float | None:
    """JetPack 5 and later print the date, month first. Before that, scripts add their own."""
    if not re.search(r"\d", prefix):
        return UNTIMED
    return parse_stamp(_DATE.sub(r"\3-\1-\2 \4", prefix).strip(" [],:-"), file.options)


def _values(file: LogFile, line: str) -> tuple[dict[str, float], dict[str, float]]:
    """The GPU's and the host's. A zone that is switched off reads -256 °C, which is no reading."""
    gpu: dict[str, float] = {}
    host: dict[str, float] = {}
    for zone, value in _ZONE.findall(line):
        if zone.lower() == "gpu":
            add_with_family(gpu, channels.DIE, float(value))
        elif zone.lower() in _NOT_THE_BOARD:
            file.warn(f"the zone {zone} says nothing of the module's heat, and is left out")
        else:
            add_with_family(host, f"{channels.BOARD}/{zone}", float(value))
    for rail, milliwatts in _RAIL.findall(line):
        if "GPU" in rail:
            gpu[channels.POWER_W] = int(milliwatts) / 1000
            if rail not in _GPU_ALONE:
                file.warn(f"its power is that of the rail {rail}, which feeds more than the GPU")
    if load := _LOAD.search(line):
        add_with_family(gpu, channels.UTILIZATION_PCT, float(load[1]))
        if load[2]:
            add_with_family(gpu, channels.SM_CLOCK_MHZ, float(load[2]))
    return gpu, host
