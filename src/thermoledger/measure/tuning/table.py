"""A sweep that someone already has, as the text of a CSV file."""

import csv
import io
import math
import statistics

from thermoledger.diagnosis.findings import brief
from thermoledger.measure.tuning.points import UNITS, Lever, Point, Result, Sweep, unsettled_steps
from thermoledger.model import channels
from thermoledger.model.errors import ThermoledgerError

MAX_ROWS = 10_000
_NEEDED = "tokens_per_s", "power_w"
_OPTIONAL = "die_c", "prefill_tokens_per_s", *UNITS
_UNKNOWN = "", "n/a", "na", "-"

_Row = dict[str, float]


def sweep_of_table(text: str, name: str) -> Sweep:
    """Rows with the same setting are repeats of it."""
    rows, lever = _rows(text, name)
    settings = sorted({row[lever] for row in rows}, reverse=True)
    if len(settings) < 2:
        raise ThermoledgerError(f"{name}: a sweep needs two settings or more")
    points = [_point(each, [row for row in rows if row[lever] == each]) for each in settings]
    notes = [
        f"{setting:g} {UNITS[lever]} reads cooler than the next lower setting, so it had not "
        "settled: the true temperature there is higher."
        for setting in unsettled_steps(points)
    ]
    return Sweep(lever=lever, points=points, notes=notes)


def _rows(text: str, name: str) -> tuple[list[_Row], Lever]:
    lines = io.StringIO(text, newline=None).readlines()
    if len(lines) > MAX_ROWS:
        raise ThermoledgerError(f"{name}: a sweep may have {MAX_ROWS:,} rows at most")
    numbered = [(n, line) for n, line in enumerate(lines, 1) if line.strip(" \t\n,;")]
    numbered = [(n, line) for n, line in numbered if not line.startswith("#")] or [(1, "")]
    delimiter = max(",;\t", key=numbered[0][1].count)

    def cells(number: int, line: str) -> list[str]:
        try:
            (row,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
        except csv.Error as error:
            raise ThermoledgerError(f"{name}:{number}: {error}") from None
        return [cell.strip().lower() for cell in row]

    header = cells(*numbered[0])
    lever: Lever = "power_limit_w" if "power_limit_w" in header else "clock_mhz"
    if lacking := [column for column in (*_NEEDED, lever) if column not in header]:
        raise ThermoledgerError(
            f"{name}: it has no column {lacking[0]}; a sweep has tokens_per_s, power_w, and "
            "clock_mhz or power_limit_w, and may have die_c and prefill_tokens_per_s"
        )
    if twice := [column for column in (*_NEEDED, *_OPTIONAL) if header.count(column) > 1]:
        raise ThermoledgerError(f"{name}: it has two columns named {twice[0]}")
    rows = []
    for number, line in numbered[1:]:
        row = cells(number, line)
        if len(row) != len(header):
            raise ThermoledgerError(
                f"{name}:{number}: {len(row)} cells under {len(header)} column names"
            )
        rows.append(
            {
                column: _number(cell, column, delimiter, f"{name}:{number}")
                for column, cell in zip(header, row, strict=True)
                if column in (*_NEEDED, lever) or (column in _OPTIONAL and cell not in _UNKNOWN)
            }
        )
    return rows, lever


def _number(cell: str, column: str, delimiter: str, place: str) -> float:
    try:
        # Spreadsheets that write decimal commas put semicolons between the cells.
        value = float(cell.replace(",", ".") if delimiter == ";" else cell)
    except ValueError:
        value = math.nan
    if column == "die_c" and not channels.is_possible_temperature(value):
        raise ThermoledgerError(f"{place}: die_c is {cell[:30]!r}, not a temperature in °C")
    if column != "die_c" and not 1e-9 < value < 1e12:
        raise ThermoledgerError(f"{place}: {column} is {cell[:30]!r}, not a number above 0")
    return value


def _point(setting: float, rows: list[_Row]) -> Point:
    def mean(column: str) -> float | None:
        values = [row[column] for row in rows if column in row]
        return round(statistics.fmean(values), 9) if values else None

    def error(column: str) -> float | None:
        values = [row[column] for row in rows if column in row]
        return brief(statistics.stdev(values) / math.sqrt(len(values))) if values[1:] else None

    def result(column: str) -> Result:
        return Result(
            speed=mean(column) or 0.0,
            speed_error=error(column),
            power_w=mean("power_w") or 0.0,
            power_error_w=error("power_w"),
            settled_c=mean("die_c"),
        )

    return Point(
        setting=setting,
        result=result("tokens_per_s"),
        prefill=result("prefill_tokens_per_s") if mean("prefill_tokens_per_s") else None,
        clock_mhz=mean("clock_mhz"),
        visits=len(rows),
    )
