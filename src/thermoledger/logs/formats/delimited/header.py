"""Finds a text table's header below any title rows, and how its cells are separated."""

import csv
import re
from collections import Counter
from dataclasses import dataclass

from thermoledger.logs.columns import names as co
from thermoledger.logs.columns.layout import MAX_COLUMNS, Layout, Roles, no_temperature
from thermoledger.logs.formats.delimited.suggestions import suggested_flags
from thermoledger.logs.options import LogOptions, NoTemperatureError, quoted
from thermoledger.model.errors import ThermoledgerError

MAX_TITLE_LINES = 200
ROWS_TO_COMPARE = 20
SPACES = " "
SEPARATORS = (",", ";", "\t", "|", SPACES)

_STARTS_AS_NUMBER = re.compile(r"[-+]?\.?\d")

_NUMBER = re.compile(r"[-+]?[\d.,]+\D{0,4}")
_NUMBER_OR_NONE = re.compile(_NUMBER.pattern + r"|\D*")


@dataclass(frozen=True, slots=True)
class Header:
    layout: Layout
    separator: str
    fewest_cells: int  # a row with fewer is torn
    first_row: int  # the line after it, counted from 0 among those searched


def split(line: str, separator: str) -> list[str]:
    if separator == SPACES:
        # dcgmi's entity and a date with its time each count as one cell.
        return re.findall(r"(?:GPU(?:-C?I)? +(?=\d)|\d{4}[-/]\d\d[-/]\d\d +(?=\d+:))?\S+", line)
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        cells = line.split(separator)
    return [cell.strip() for cell in cells]


def find_header(name: str, lines: list[str], roles: Roles) -> Header:
    """`lines` are the first of the file."""
    searched = range(min(len(lines), MAX_TITLE_LINES))
    if len(lines[0]) > MAX_COLUMNS and max(map(lines[0].count, ",;\t|")) >= MAX_COLUMNS:
        raise ThermoledgerError(f"{name}:1: a table may have {MAX_COLUMNS:,} columns at most")
    candidates = [header for row in searched if (header := header_at(lines, row, roles))]
    if usable := [header for header in candidates if header.layout.has_temperature]:
        return max(usable, key=lambda header: _score(header, lines))
    if headless := _without_header(name, lines, roles, candidates):
        return headless
    if candidates:
        raise no_temperature(name, max(candidates, key=lambda h: _score(h, lines)).layout)
    raise NoTemperatureError(
        f"{name}: is not a temperature log: no table header in its first {MAX_TITLE_LINES} lines, "
        "and it is in no other format that can be read"
    )


def holds_table(lines: list[str]) -> bool:
    """Whether these lines have a header with a temperature, and a row that fits it."""
    roles = Roles(LogOptions())
    rows = [row for row, line in enumerate(lines) if re.search("(?i)te?mp", line)]
    return any(
        _fits(header, split(line, header.separator), _NUMBER)
        for row in rows
        if (header := header_at(lines, row, roles)) and header.layout.has_temperature
        for line in lines[row + 1 : row + 4]
    )


def header_at(lines: list[str], row: int, roles: Roles) -> Header | None:
    """The best reading of one line as a header, if it can be one."""
    line = lines[row].strip(" ").lstrip("#")
    headers = []
    for separator in SEPARATORS:
        if separator != "," and separator not in line:
            continue
        names = split(line, separator)
        if not any(names) or len(names) > MAX_COLUMNS or _is_data(names):
            continue
        if len(names) == 1 and any(other in line for other in ",;\t|"):
            continue
        below = [split(text, separator) for text in lines[row + 1 : row + 2]]
        if below and separator != SPACES and _is_units(below[0], names):
            names = [f"{name} {unit}".strip() for name, unit in zip(names, below[0], strict=False)]
        elif below and "°" in lines[row + 1] and len(below[0]) == len(names):
            names = [_with_degrees(*pair) for pair in zip(names, below[0], strict=True)]
        layout = roles.layout(names)
        headers.append(Header(layout, separator, _fewest_cells(layout), row + 1))
    return max(headers, key=lambda header: _score(header, lines), default=None)


def _with_degrees(name: str, cell: str) -> str:
    """Grafana heads a column `GPU 0`, and only its cells say that it is a temperature."""
    degrees = re.fullmatch(r"[-\d.,]+ ?(°[CF])", cell)
    return (
        f"{name} [{degrees[1]}]"
        if degrees and co.recognise(name) is None and "{" not in name
        else name
    )


def first_data_row(header: Header, lines: list[str]) -> int:
    """Rows may come before the first header, as after `tail` on a log that repeats it."""
    for row, line in enumerate(lines[: max(0, header.first_row - 1)]):
        if not line.startswith("#") and _fits(header, split(line, header.separator), _NUMBER):
            return row
    return header.first_row


def _score(header: Header, lines: list[str]) -> tuple[bool, int, int, int]:
    """A title may mention temperature too, but the rows below it do not fit it."""
    below = lines[header.first_row : header.first_row + ROWS_TO_COMPARE]
    fits = any(_fits(header, split(line, header.separator), _NUMBER_OR_NONE) for line in below)
    return fits, len(header.layout.used), -(header.separator == SPACES), -header.first_row


def _fits(header: Header, cells: list[str], temperature: re.Pattern[str]) -> bool:
    layout = header.layout
    return (
        header.fewest_cells <= len(cells) <= len(layout.names) + 1
        and _is_data(cells)
        and all(temperature.fullmatch(cells[c.position]) for c in layout.temperatures[:1])
        and not (header.separator == SPACES and re.search(r"[,;]\s|,.*,", " ".join(cells)))
    )


def _fewest_cells(layout: Layout) -> int:
    return max((position + 1 for position, name in enumerate(layout.names) if name), default=0)


def _is_data(cells: list[str]) -> bool:
    numbers = [cell for cell in cells if _STARTS_AS_NUMBER.match(cell)]
    return any(not re.search("[A-Za-z]{2}", cell) or not co.recognise(cell) for cell in numbers)


def _is_units(cells: list[str], names: list[str]) -> bool:
    units = [co.words_of(cell) for cell in cells if cell]
    known = set(co.TEMPERATURE_UNITS).union(*co.UNITS.values())
    return len(cells) == len(names) and bool(units) and known.issuperset(units)


def _without_header(
    name: str, lines: list[str], roles: Roles, candidates: list[Header]
) -> Header | None:
    """A table that begins with its rows is read by the positions that --column gives."""
    filled = [line for line in lines[:ROWS_TO_COMPARE] if line.strip()]
    if not filled:
        raise NoTemperatureError(f"{name}: is empty")
    for separator in (";", "\t", ",", "|", SPACES):
        rows = [cells for line in filled if _is_data(cells := split(line, separator))]
        width, count = (Counter(map(len, rows)).most_common(1) or [(0, 0)])[0]
        if 2 * count <= len(filled) or (width == 1 and separator != SPACES):
            continue
        if any(h.separator == separator and len(h.layout.names) == width for h in candidates):
            return None
        layout = roles.layout([""] * min(width, MAX_COLUMNS))
        if layout.has_temperature:
            return Header(layout, separator, width, 0)
        raise NoTemperatureError(
            f"{name}: has no header, so nothing says which of its {width} columns is a temperature "
            f"(it begins {quoted(filled[0])}); name them by position. "
            + suggested_flags([cells for cells in rows if len(cells) == width])
        )
    return None
