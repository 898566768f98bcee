"""MSI Afterburner's hardware monitoring log (.hml).

Each line starts with its kind and the date, day first: 01 names the GPUs, 02 the columns, 03 one
column's unit, and 80 has the readings. Every session repeats the first three.
"""

import re
from collections.abc import Iterator

from thermoledger.logs.columns import names as co
from thermoledger.logs.files.lines import Block, numbered_lines
from thermoledger.logs.gathering.recording import LogFile
from thermoledger.logs.options import quoted
from thermoledger.logs.rows.records import Record, Records
from thermoledger.model.text import printable

_LINE = re.compile(r"\s*(\d\d), *(\d\d)-(\d\d)-(\d{4}) (\d\d:\d\d:\d\d) *,(.*)")
_NUMBERED = re.compile(r"GPU(\d{0,2}) (.*)", re.IGNORECASE)
# Its own names, which differ from what they mean elsewhere: a "limit" is 1 while it holds.
_COLUMNS = {
    "temperature": "gpu temperature",
    "usage": "utilization",
    "core clock": "core clock",
    "fan speed": "fan speed",
    "fan tachometer": "fan rpm",
    "temp limit": "thermal throttle",
    "power limit": "power throttle",
    "power": "power",
}
_Place = tuple[int, str]  # a column's position, and the unit that its cells need


def recognises(first: Block) -> bool:
    return b"Hardware monitoring log v" in first.opening().data


def read(file: LogFile, first: Block, others: Iterator[Block]) -> None:
    records = Records(file)
    models: list[str] = []
    names: list[str] = []
    units: dict[str, str] = {}  # by position, or in old logs by name
    columns: dict[int, dict[str, _Place]] | None = None
    for number, line in numbered_lines(first, others):
        found = _LINE.fullmatch(line)
        kind = found[1] if found else ""
        cells = [cell.strip() for cell in found[6].split(",")] if found else []
        if kind == "01":
            models = cells
        elif kind == "02":
            names, units, columns = list(filter(None, cells)), {}, None
        elif kind == "03" and len(cells) > 1:
            units[cells[0]] = cells[1]
        elif found and kind == "80" and names and len(list(filter(None, cells))) == len(names):
            columns = _columns(file, names, units) if columns is None else columns
            for index, positions in columns.items():
                record: Record = {
                    name: cells[place] + unit for name, (place, unit) in positions.items()
                }
                record["timestamp"] = f"{found[4]}-{found[3]}-{found[2]} {found[5]}"
                record["name"] = models[index] if index < len(models) else None
                records.add(number, record | {"index": str(index)})
        elif kind != "00" and re.search(r"\d", line):
            file.skip(number, f"{quoted(line)} is not a whole row")
    records.finish()


def _columns(
    file: LogFile, names: list[str], units: dict[str, str]
) -> dict[int, dict[str, _Place]]:
    """The position of each column that is read, by GPU. Afterburner counts GPUs from 1."""
    columns: dict[int, dict[str, _Place]] = {}
    for position, name in enumerate(map(printable, names)):
        numbered = _NUMBERED.fullmatch(name)
        index = max(0, int(numbered[1] or 1) - 1) if numbered else 0
        own = (numbered[2] if numbered else name).lower()
        unit = units.get(str(position)) or units.get(name, "")
        if column := name if file.roles.stated(name) else _column(own, unit, bool(numbered)):
            columns.setdefault(index, {}).setdefault(column, (position, " F" * unit.endswith("F")))
        elif co.looks_important(f"{name} [{unit}]") or own == "power":
            file.leave_out(f"{name} [{unit}]" if unit == "%" else name)
    return columns


def _column(name: str, unit: str, names_gpu: bool) -> str | None:
    if name == "power" and unit != "W":
        return None  # NVIDIA's cards give a share of their power limit
    if re.fullmatch(r"(memory|vrm|hot ?spot) temperature( \d)?", name):
        return f"gpu {name}"
    if name == "temperature" and not names_gpu:
        return None
    return _COLUMNS.get(name)
