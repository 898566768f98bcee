"""Figures as a table, JSON or CSV."""

import argparse
import codecs
import csv
import json
import sys
from collections.abc import Iterator

import msgspec

from thermoledger.cli.render.lines import wrapped
from thermoledger.control.figures import FleetFigures
from thermoledger.control.figures_json import device_json, fleet_json
from thermoledger.control.triage import worst_first
from thermoledger.model.text import printable, to_cell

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


def print_figures(fleet: FleetFigures, args: argparse.Namespace) -> None:
    if args.json:
        print_json(fleet_json(fleet))
    elif args.csv:
        csv.writer(sys.stdout, lineterminator="\n").writerows(_csv_rows(fleet))
    else:
        from thermoledger.cli.render.tables import print_fleet

        print_fleet(fleet)
        if fleet.power_offs is not None:
            print(f"\nPower-offs: {len(fleet.power_offs) or 'none'}")
            for power_off in fleet.power_offs:
                print(*wrapped(power_off.in_words()), sep="\n")
    for caveat in _caveats(fleet):
        warn(caveat)


def print_json(value: object) -> None:
    """Escaped to ASCII, so that it is the same JSON whatever the terminal's encoding."""
    encoded = msgspec.json.encode(value).decode().encode("ascii", "json_escape")
    print(msgspec.json.format(encoded).decode())


def _json_escape(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeEncodeError)
    return json.dumps(error.object[error.start : error.end])[1:-1], error.end


codecs.register_error("json_escape", _json_escape)


def warn(message: str) -> None:
    lines = wrapped(message, "note: ") if sys.stderr.isatty() else [f"note: {printable(message)}"]
    print(*lines, sep="\n", file=sys.stderr)


def _caveats(fleet: FleetFigures) -> Iterator[str]:
    coarse = [each.period.resolution_s or 0 for each in fleet.devices if each.period.is_coarse]
    if coarse:
        yield (
            f"readings are up to {max(coarse):g} s apart, which is too coarse for short spikes: "
            "peaks and cycles are lower bounds. Sample every 5 s or faster."
        )
    if any(f.device.kind == "gpu" and f.device.identity == "position" for f in fleet.devices):
        yield "GPUs without a UUID are known by host and index, which does not follow a swap."


def _csv_rows(fleet: FleetFigures) -> Iterator[list[object]]:
    yield [*_CSV_DEVICE_COLUMNS, "sensor", *_CSV_SENSOR_COLUMNS, "findings", "verdict"]
    for figures in sorted(worst_first(fleet.devices), key=lambda each: each.device.kind == "host"):
        fields = device_json(figures)
        findings = " ".join(finding.kind for finding in figures.findings)
        for name in figures.period.sensors or [""]:
            sensor = figures.period.sensors.get(name)
            row = [
                *map(fields.get, _CSV_DEVICE_COLUMNS),
                name,
                *(getattr(sensor, column, None) for column in _CSV_SENSOR_COLUMNS),
            ]
            yield [
                to_cell(cell) if isinstance(cell, str) else cell
                for cell in (*row, findings, fields["verdict"].level)
            ]
