"""Read a topology file: TOML, or CSV with a header row."""

import csv
import io
import re
import tomllib
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path

from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.topology import (
    NAME_KEYS,
    NUMBER_KEYS,
    Position,
    Topology,
    parse_step,
    position_from_labels,
)
from thermoledger.sources.files.text import read_text

MAX_TOPOLOGY_MIB = 16
KEYS = ("host", "index", "id", *NAME_KEYS, *NUMBER_KEYS)
_OTHER_NAMES = {"hostname": "host", "gpu": "index", "uuid": "id", "cooling_zone": "zone"}
_LINES_BEFORE_HEADER = 20
# Taken as names, these would put every air-cooled host on one loop.
_BLANKS = {"-", "–", "—", "?", "n/a", "#n/a", "none", "null", "unknown"}

_Rows = Iterator[tuple[str, Mapping[str, str]]]  # where each is, for messages, and its cells


def read_topology(path: Path) -> Topology:
    text = read_text(path, "a topology file", MAX_TOPOLOGY_MIB)
    # One rack must not become two by how its accents or spaces were typed.
    text = unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")
    rows = _toml_rows(path, text) if path.suffix.lower() == ".toml" else _csv_rows(path, text)
    hosts: dict[str, Position] = {}
    slots: dict[tuple[str, int], Position] = {}
    devices: dict[str, Position] = {}
    for where, row in rows:
        position = _position(where, row)
        if row.get("id"):
            known = devices.setdefault(row["id"], position)
        elif not row.get("host"):
            raise ThermoledgerError(f"{where}: it needs a `host` or an `id`")
        elif row.get("index"):
            known = slots.setdefault((row["host"], _index(where, row["index"])), position)
        else:
            known = hosts.setdefault(row["host"], position)
        if known != position:
            raise ThermoledgerError(f"{where}: {row.get('id') or row['host']} is placed twice")
    if not (hosts or slots or devices):
        raise ThermoledgerError(f"{path}: it gives no positions")
    return Topology(hosts, slots, devices)


def _toml_rows(path: Path, text: str) -> _Rows:
    try:
        tables = tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ThermoledgerError(f"{path}: {error}") from None
    entries = tables.pop("position", [])
    if tables or not isinstance(entries, list) or not all(isinstance(e, dict) for e in entries):
        raise ThermoledgerError(f"{path}: it may hold only [[position]] tables")
    for number, entry in enumerate(entries, 1):
        where = f"{path}: position {number}"
        for key, value in entry.items():
            if key not in KEYS:
                raise ThermoledgerError(f"{where}: `{key}` is not one of {', '.join(KEYS)}")
            if type(value) not in (str, int, float):
                raise ThermoledgerError(f"{where}: `{key}` must be a name or a number")
        yield where, {key: str(value).strip() for key, value in entry.items()}


def _csv_rows(path: Path, text: str) -> _Rows:
    lines = io.StringIO(text, newline=None).readlines()
    start, delimiter, header = _find_header(path, lines)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for cells in reader:
            where = f"{path}: line {start + reader.line_num}"
            cells = ["" if cell.strip().lower() in _BLANKS else cell.strip() for cell in cells]
            if not any(cells) or cells[0].startswith(("#", "```")) or _names(cells) == header:
                continue
            if any(cells[len(header) :]):
                raise ThermoledgerError(f"{where}: it has more cells than the header")
            row = dict(zip(header, cells, strict=False))
            if delimiter != ",":  # where semicolons part the cells, commas mark the decimals
                row |= {key: row[key].replace(",", ".") for key in NUMBER_KEYS if key in row}
            yield where, row
    except csv.Error as error:
        raise ThermoledgerError(f"{path}: line {start + reader.line_num}: {error}") from None


def _find_header(path: Path, lines: list[str]) -> tuple[int, str, list[str]]:
    """The first line that names whose position it is and a part of one. Other columns are notes."""
    for number, line in enumerate(lines[:_LINES_BEFORE_HEADER], 1):
        for delimiter in ",;\t|":
            header = _names(line.split(delimiter))
            if {"host", "id"} & set(header) and {*NAME_KEYS, *NUMBER_KEYS} & set(header):
                if twice := [key for key in KEYS if header.count(key) > 1]:
                    raise ThermoledgerError(f"{path}: line {number}: two columns mean `{twice[0]}`")
                return number, delimiter, header
    raise ThermoledgerError(
        f"{path}: no header row was found; it takes `host` or `id`, "
        f"and some of {', '.join((*NAME_KEYS, *NUMBER_KEYS))}"
    )


def _names(cells: list[str]) -> list[str]:
    names = ("_".join(re.findall(r"[^\W_]+", cell.lower())) for cell in cells)
    return [_OTHER_NAMES.get(name, name) for name in names]


def _position(where: str, row: Mapping[str, str]) -> Position:
    for key in NUMBER_KEYS:
        if row.get(key) and parse_step(row[key]) is None:
            raise ThermoledgerError(f"{where}: `{key}` must be a number, not {row[key][:40]!r}")
    return position_from_labels(row)


def _index(where: str, text: str) -> int:
    if not re.fullmatch(r"\d{1,6}([.,]0*)?", text):
        raise ThermoledgerError(f"{where}: `index` must be a whole number, not {text[:40]!r}")
    return int(re.split("[.,]", text)[0])
