"""Figures as a table: a row for each device, or for each of its days or hours."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
import polars as pl

from thermoledger.history.figures import period_figures
from thermoledger.history.periods import Period
from thermoledger.ledger.export.selection import UTC_TIME, Selection
from thermoledger.ledger.ledger import Ledger
from thermoledger.ledger.queries.device_history import DeviceHistory
from thermoledger.model import channels
from thermoledger.store.blocks import DAY_S

Json = Mapping[str, Any]

_DEVICE_COLUMNS = {"id": pl.String(), "host": pl.String(), "index": pl.Int64(), "name": pl.String()}
_PERIOD_FIGURES = (
    *("resolution_s", "covered_s", "gap_s", "energy_wh", "debt_minutes"),
    *("thermal_throttle_s", "power_throttle_s"),
)
_SENSOR_FIGURES = (
    *("peak_c", "low_c", "mean_c", "threshold_c", "minutes_above", "degree_minutes", "wear_hours"),
    *("crossings", "cycles", "reference_cycles", "package_reference_cycles"),
)


def device_table(result: Json) -> pl.DataFrame:
    """From the JSON of `report` or `status`, in its order: GPUs and then hosts, worst first."""
    devices = [*result["devices"], *result["hosts"]]
    rows = [
        _flattened(device)
        | {
            "verdict": device["verdict"]["level"],
            "reason": device["verdict"]["reason"],
            "findings": " ".join(finding["kind"] for finding in device["findings"]),
            "resistance_k_per_w": (device["model"] or {}).get("resistance_k_per_w"),
        }
        for device in devices
    ]
    names = {name for device in devices for name in (*device["sensors"], *device["errors"])}
    judged = dict.fromkeys(("verdict", "reason", "findings"), pl.String())
    schema = _DEVICE_COLUMNS | judged | _columns(names) | {"resistance_k_per_w": pl.Float64()}
    return pl.DataFrame(rows, schema)


def stored_summaries(ledger: Ledger, selection: Selection, span_s: int) -> Iterator[pl.DataFrame]:
    """Each whole UTC day or hour that overlaps the period. The first table has no rows."""
    names: set[str] = set()
    for device in selection.devices:
        with ledger.history(device.id) as history:
            names.update(history.summary())
    schema = {"start": pl.Int64()} | _DEVICE_COLUMNS | _columns(names)
    dated = (pl.col("start") * 1_000_000).cast(UTC_TIME)
    yield pl.DataFrame(schema=schema).with_columns(dated)
    for device in selection.devices:
        with ledger.history(device.id) as history:
            periods = _periods(history, selection, span_s)
        whose = {key: getattr(device, key) for key in _DEVICE_COLUMNS}
        rows = [
            {"start": start_s}
            | _flattened(whose | msgspec.to_builtins(period_figures(period, ledger.thresholds)))
            for start_s, period in periods.items()
        ]
        yield pl.DataFrame(rows, schema).with_columns(dated)


def _periods(history: DeviceHistory, selection: Selection, span_s: int) -> dict[int, Period]:
    if span_s == DAY_S:
        return history.days(selection.start_s, selection.end_s)
    starts_s = history.by_block(span_s, selection.start_s, selection.end_s)
    return {start_s: history.period(start_s, start_s + span_s) for start_s in starts_s}


def _columns(names: Iterable[str]) -> dict[str, pl.DataType]:
    """The figures of a device with these channels, such as `die_peak_c`."""
    ordered = sorted(names, key=channels.order)
    sensors = [name for name in ordered if channels.kind(name) == "temperature"]
    errors = dict.fromkeys(map(channels.family, ordered))
    figures = [
        *_PERIOD_FIGURES,
        *(f"{sensor}_{figure}" for sensor in sensors for figure in _SENSOR_FIGURES),
        *(name for name in errors if name in channels.ERROR_COUNTERS),
    ]
    return dict.fromkeys(figures, pl.Float64())


def _flattened(device: Json) -> dict[str, Any]:
    row = {key: device[key] for key in (*_DEVICE_COLUMNS, *_PERIOD_FIGURES)}
    for sensor, figures in device["sensors"].items():
        row.update({f"{sensor}_{figure}": figures[figure] for figure in _SENSOR_FIGURES})
    return row | {name: count for name, count in device["errors"].items() if "/" not in name}
