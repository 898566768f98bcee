"""The indented text of `nvidia-smi -q`, once or in a loop, whole or cut down with `-d`."""

import re
from collections.abc import Iterator

from thermoledger.logs.files.lines import Block, numbered_lines
from thermoledger.logs.formats import smi_screen
from thermoledger.logs.gathering.recording import MAX_DEVICES, LogFile
from thermoledger.logs.options import NoTemperatureError
from thermoledger.logs.rows.records import Record, Records

_BANNER = "==NVSMI LOG=="
_OUTPUTS = {
    "-q": _BANNER.encode(),
    "CSV": rb"(?m)^[\w.]+(?: \[\w+\])?, .*temperature\.gpu",
    "dmon": rb"(?m)^# ?gpu +pwr +g?temp",
}
_GPU = re.compile(r"GPU (\w+:\w+:\w+\.\w)")
# The CSV column that says the same, by section and key. Names differ between drivers.
_COLUMNS = {
    ("", "GPU UUID"): "uuid",
    ("", "Serial Number"): "serial",
    ("", "Product Name"): "name",
    ("", "Fan Speed"): "fan.speed",
    ("Temperature", "GPU Current Temp"): "temperature.gpu",
    ("Temperature", "Gpu"): "temperature.gpu",
    ("Temperature", "Memory Current Temp"): "temperature.memory",
    ("Temperature", "GPU Shutdown Temp"): "shutdown_c",
    ("Temperature", "GPU Slowdown Temp"): "slowdown_c",
    ("Temperature", "GPU Max Operating Temp"): "max_operating_c",
    ("Temperature", "Memory Max Operating Temp"): "memory_max_c",
    ("Power Readings", "Power Draw"): "power.draw",
    ("Power Readings", "Power Limit"): "power_limit_w",
    ("GPU Power Readings", "Power Draw"): "power.draw",
    ("GPU Power Readings", "Average Power Draw"): "power.draw.average",
    ("GPU Power Readings", "Instantaneous Power Draw"): "power.draw.instant",
    ("GPU Power Readings", "Current Power Limit"): "power_limit_w",
    ("Clocks", "SM"): "clocks.sm",
    ("Max Clocks", "SM"): "max_clock_mhz",
    ("Utilization", "Gpu"): "utilization.gpu",
    ("Utilization", "GPU"): "utilization.gpu",
    ("FB Memory Usage", "Free"): "memory.free",
    ("Remapped Rows", "Correctable Error"): "remapped_rows.correctable",
    ("Remapped Rows", "Uncorrectable Error"): "remapped_rows.uncorrectable",
    ("Clocks Event Reasons Counters", "SW Power Capping"): "reasons_counters.sw_power_cap",
    **{
        ("Clocks Event Reasons Counters", key): f"reasons counters {key}"
        for key in ("SW Thermal Slowdown", "HW Thermal Slowdown")
    },
    **{
        (section, key): key
        for section in ("Clocks Event Reasons", "Clocks Throttle Reasons")
        for key in (
            *("SW Thermal Slowdown", "HW Thermal Slowdown"),
            *("SW Power Cap", "HW Power Brake Slowdown"),
        )
    },
}


def recognises(first: Block) -> bool:
    """One answer that only introduces a loop of screens is passed over."""
    answers = first.data.count(_BANNER.encode())
    return answers > 1 or (answers == 1 and not smi_screen.is_looped(first))


def read(file: LogFile, first: Block, others: Iterator[Block]) -> None:
    _refuse_mixture(file.name, first)
    reader = _QueryReader(file)
    for number, line in numbered_lines(first, others):
        reader.take(number, line.expandtabs(4))
    reader.finish()


def _refuse_mixture(name: str, first: Block) -> None:
    places = [
        f"{kind} at line {first.ends.searchsorted(found.start()) + 1}"
        for kind, pattern in _OUTPUTS.items()
        if (found := re.search(pattern, first.data))
    ]
    if len(places) > 1:
        raise NoTemperatureError(
            f"{name}: mixes the output of several nvidia-smi commands ({', '.join(places)}); "
            "save one of them as a file of its own"
        )


class _QueryReader:
    def __init__(self, file: LogFile) -> None:
        self._records = Records(file)
        self._head: dict[str, str] = {}  # what stands above the first GPU
        self._gpus: dict[str, tuple[int, Record]] = {}  # of this answer, by bus id
        self._indices: dict[str, str] = {}
        self._record: Record = {}
        self._section = ""
        self._key_indent = 0

    def take(self, number: int, line: str) -> None:
        key, colon, value = (part.strip() for part in line.partition(" : "))
        indent = len(line) - len(line.lstrip())
        if _BANNER in line or (key == "Timestamp" and not indent) or len(self._gpus) > MAX_DEVICES:
            self._end_answer()
        if gpu := _GPU.fullmatch(key):
            self._record, self._section, self._key_indent = {}, "", 0
            self._gpus[gpu[1]] = number, self._record
        elif not self._gpus:
            if key in ("Timestamp", "Attached GPUs"):
                self._head[key] = value
        elif key and indent:
            self._key_indent = self._key_indent or indent
            if indent <= self._key_indent:
                self._section = "" if colon else key
            column = _COLUMNS.get((self._section, key))
            # A number without its unit was cut short.
            if column and not (self._section == "Temperature" and value.isdecimal()):
                self._record.setdefault(column, value)

    def finish(self) -> None:
        self._end_answer()
        self._records.finish()

    def _end_answer(self) -> None:
        # A GPU's place is its index only if none is left out, as `-i` or a cut would do.
        if self._head.get("Attached GPUs") == str(len(self._gpus)):
            self._indices = {bus: str(index) for index, bus in enumerate(self._gpus)}
        when: Record = {"timestamp": self._head["Timestamp"]} if "Timestamp" in self._head else {}
        for bus, (line, record) in self._gpus.items():
            self._records.add(
                line, record | when | {"bus_id": bus, "index": self._indices.get(bus)}
            )
        self._head, self._gpus = {}, {}
