"""Figures as a table, JSON or CSV."""

import argparse
import csv
import json
import sys
from collections.abc import Iterator

from thermoledger.history.figures import Figures, is_coarse

_CSV_DEVICE_COLUMNS = (
    "id",
    "host",
    "index",
    "name",
    "resolution_s",
    "covered_s",
    "gap_s",
    "energy_wh",
    "debt_minutes",
    "thermal_throttle_s",
    "power_throttle_s",
)
_CSV_SENSOR_COLUMNS = (
    "peak_c",
    "mean_c",
    "threshold_c",
    "minutes_above",
    "degree_minutes",
    "crossings",
    "cycles",
    "reference_cycles",
    "package_reference_cycles",
    "wear_hours",
)


def add_formats(parser: argparse.ArgumentParser) -> None:
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print every figure as JSON")
    formats.add_argument("--csv", action="store_true", help="print a CSV row for each sensor")


def print_figures(fleet: Figures, args: argparse.Namespace) -> None:
    if args.json:
        print(json.dumps(fleet, indent=2, allow_nan=False))
    elif args.csv:
        csv.writer(sys.stdout, lineterminator="\n").writerows(_csv_rows(fleet))
    else:
        from thermoledger.cli.render.tables import print_fleet

        print_fleet(fleet)
    for caveat in _caveats(fleet):
        warn(caveat)


def warn(message: str) -> None:
    print(f"note: {printable(message)}", file=sys.stderr)


def printable(text: str) -> str:
    """Names come from logs and exporters, and must not steer the terminal."""
    return "".join(letter if letter.isprintable() else "?" for letter in text)


def _caveats(fleet: Figures) -> Iterator[str]:
    coarse = [d["resolution_s"] for d in fleet["devices"] + fleet["hosts"] if is_coarse(d)]
    if coarse:
        yield (
            f"readings are up to {max(coarse):g} s apart, which is too coarse for short spikes: "
            "peaks and cycles are lower bounds. Sample every 5 s or faster."
        )
    if any(device["identity"] == "position" for device in fleet["devices"]):
        yield "GPUs without a UUID are known by host and index, which does not follow a swap."


def _csv_rows(fleet: Figures) -> Iterator[list[object]]:
    yield [*_CSV_DEVICE_COLUMNS, "sensor", *_CSV_SENSOR_COLUMNS, "findings"]
    for device in fleet["devices"] + fleet["hosts"]:
        findings = " ".join(finding["kind"] for finding in device["findings"])
        for name, sensor in (device["sensors"] or {None: {}}).items():
            row = [
                *map(device.get, _CSV_DEVICE_COLUMNS),
                name,
                *map(sensor.get, _CSV_SENSOR_COLUMNS),
            ]
            yield [_as_text(cell) for cell in (*row, findings)]


def _as_text(cell: object) -> object:
    """A spreadsheet would run a name that looks like a formula."""
    if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{cell}"
    return cell
