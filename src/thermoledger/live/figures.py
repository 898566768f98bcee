"""The window's totals as figures: columns for the whole fleet, and records for single devices.

`history.figures` makes the same figures from one summary, and a test holds the two equal.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import msgspec
import numpy as np

from thermoledger.history.figures import (
    COUNTER_COVERAGE,
    DECIMALS,
    GAUGE_OF_COUNTER,
    SIGNIFICANT_DIGITS,
    PeriodFigures,
    SensorFigures,
)
from thermoledger.live.accrual import ABOVE, AMOUNT, COVERED, EXCESS, WEAR
from thermoledger.live.table import Array, Rows
from thermoledger.live.totals import COUNTED, LIFETIME, WINDOW, ChannelTotals
from thermoledger.live.window import Window
from thermoledger.model import channels
from thermoledger.model.sensors import main_sensor

_CYCLES_BY_RANGE = msgspec.msgpack.Decoder(dict[str, float])


@dataclass(frozen=True, slots=True)
class SensorColumns:
    devices: Rows  # rising: those that have readings of this sensor in the period
    figures: dict[str, Array]  # by the names of `SensorFigures`
    cycles_by_range: Array

    def records(self, rows: slice) -> list[SensorFigures]:
        names, columns = zip(*self.figures.items(), strict=True)
        return [
            SensorFigures(
                cycles_by_range_k=_CYCLES_BY_RANGE.decode(packed),
                **dict(zip(names, values, strict=True)),
            )
            for packed, *values in zip(
                self.cycles_by_range[rows], *(_listed(c[rows]) for c in columns), strict=True
            )
        ]


@dataclass(frozen=True)
class PeriodColumns:
    """`PeriodFigures` for every device. NaN is unknown."""

    figures: dict[str, Array]
    errors: dict[str, Array]
    sensors: dict[str, SensorColumns]

    @cached_property
    def all_records(self) -> list[PeriodFigures]:
        return self._records(0, len(self.figures["covered_s"]))

    def record(self, device: int) -> PeriodFigures:
        if "all_records" in vars(self):
            return self.all_records[device]
        return self._records(device, device + 1)[0]

    def _records(self, first: int, stop: int) -> list[PeriodFigures]:
        names, columns = zip(*self.figures.items(), strict=True)
        records = [
            PeriodFigures(**dict(zip(names, values, strict=True)))
            for values in zip(*(_listed(column[first:stop]) for column in columns), strict=True)
        ]
        for name, counts in self.errors.items():
            for record, count in zip(records, _listed(counts[first:stop]), strict=True):
                if count is not None:
                    record.errors[name] = int(count)
        for name, sensor in self.sensors.items():
            rows = slice(*sensor.devices.searchsorted((first, stop)).tolist())
            for device, own in zip(
                sensor.devices[rows].tolist(), sensor.records(rows), strict=True
            ):
                records[device - first].sensors[name] = own
        return records


@dataclass(frozen=True, slots=True)
class FigureColumns:
    """Every device's figures as of one step. They never change, so any thread may read them."""

    figures_at_s: Array  # NaN for a device whose history has not been read
    window: PeriodColumns
    lifetime: PeriodColumns


def figure_columns(window: Window) -> FigureColumns:
    at_ms = window.figures_at_ms()
    return FigureColumns(at_ms / 1000, *(_period(window, at_ms, p) for p in (WINDOW, LIFETIME)))


class _Channel:
    """One channel's totals over one period, for the devices that have readings in it."""

    def __init__(self, totals: ChannelTotals, period: int, start_ms: Array, step: Rows) -> None:
        table = totals.table
        rows = np.flatnonzero(table["last_ms"] >= start_ms[table["device"]])
        self._rows = rows = rows[table["device"][rows].argsort(kind="stable")]
        self._table, self._period = table, period
        self.accrual = totals.accrual
        self.devices: Rows = table["device"][rows]
        self.totals: Array = table["totals"][rows, period]
        self.oldest: Array | None = None
        if period == WINDOW:
            self.oldest = table["remaining"][rows, step[self.devices]].astype(np.float64)
            self.totals += self.oldest[:, : totals.accrual.width]

    def __getitem__(self, name: str) -> Array:
        column = self._table[name]
        return column[self._rows] if column.ndim == 1 else column[self._rows, self._period]

    def by_device(self, total: int, device_count: int, otherwise: float = np.nan) -> Array:
        column = np.full(device_count, otherwise)
        column[self.devices] = self.totals[:, total]
        return column


def _period(window: Window, at_ms: Array, period: int) -> PeriodColumns:
    anchors, count = window.anchors, len(at_ms)
    known = ~np.isnan(at_ms)
    start_ms = at_ms - window.window_ms if period == WINDOW else np.where(known, 0.0, np.nan)
    step = np.where(known, (at_ms - anchors["at_ms"]) / anchors["step_ms"], 0).astype(np.intp)
    found = {
        name: _Channel(window.channels[name], period, start_ms, step)
        for name in sorted(window.channels, key=channels.order)
    }
    heat = {name: part for name, part in found.items() if part.accrual.kind == "temperature"}
    sensors = {name: _sensor(part) for name, part in heat.items()}
    opened_ms = np.where(anchors["first_ms"] < start_ms, start_ms, np.nan)
    debt_minutes = np.full(count, np.nan)
    for sensor in sensors.values():
        np.fmax.at(debt_minutes, sensor.devices, sensor.figures["minutes_above"])
    figures = {
        **_coverage([heat[name] for name in _main_first(heat)], opened_ms),
        "energy_wh": _accumulated(found, channels.ENERGY_J, count) / 3600,
        "debt_minutes": debt_minutes,
        "thermal_throttle_s": _accumulated(found, channels.THERMAL_THROTTLE_S, count),
        "power_throttle_s": _accumulated(found, channels.POWER_THROTTLE_S, count),
    }
    rounded = {name: column.round(DECIMALS) for name, column in figures.items()}
    return PeriodColumns(rounded, _errors(found, count), sensors)


def _main_first(names: Iterable[str]) -> list[str]:
    rest, ordered = list(names), []
    while main := main_sensor(rest):
        ordered.append(main)
        rest.remove(main)
    return ordered + rest


def _coverage(sensors: list[_Channel], opened_ms: Array) -> dict[str, Array]:
    """A device's time is that of its main sensor, so the first one is written last."""
    resolution_s = np.full(len(opened_ms), np.nan)
    covered_ms, span_ms = np.zeros((2, len(opened_ms)))
    for part in reversed(sensors):
        resolution_s[part.devices] = np.where(part["resolution_s"], part["resolution_s"], np.nan)
        covered_ms[part.devices] = part.totals[:, COVERED]
        opened = opened_ms[part.devices]
        first_ms = np.where(np.isnan(opened), part["first_ms"], opened)
        span_ms[part.devices] = part["last_ms"] - first_ms
    return {
        "resolution_s": resolution_s.round(3),
        "covered_s": covered_ms / 1000,
        "gap_s": np.maximum(0.0, span_ms - covered_ms) / 1000,
    }


def _sensor(part: _Channel) -> SensorColumns:
    high, low, totals = part["high"], part["low"], part.totals
    if part.oldest is not None:
        # The oldest part is kept in single precision, and readings have three decimals.
        high = np.maximum(high, part.oldest[:, -2].round(3))
        low = np.minimum(low, part.oldest[:, -1].round(3))
    covered_ms = totals[:, COVERED]
    # A lone reading covers no time, so it says nothing about exposure.
    timed = np.where(covered_ms[:, None] > 0, totals, np.nan)
    mean_c = np.where(covered_ms > 0, timed[:, AMOUNT] / timed[:, COVERED], (low + high) / 2)
    counted = dict(zip(COUNTED, part["counted"].T, strict=True))
    figures = {
        "peak_c": high,
        "low_c": low,
        "mean_c": mean_c.round(DECIMALS),
        "threshold_c": np.full(len(high), part.accrual.threshold_c),
        "covered_s": covered_ms / 1000,
        "minutes_above": (timed[:, ABOVE] / 60_000).round(DECIMALS),
        "degree_minutes": (timed[:, EXCESS] / 60_000).round(DECIMALS),
        "wear_hours": _significant(timed[:, WEAR] / 3_600_000),
        **counted,
        "crossings": counted["crossings"].astype(np.intp),
    }
    return SensorColumns(part.devices, figures, part["cycles_by_range"])


def _accumulated(found: dict[str, _Channel], counter_name: str, count: int) -> Array:
    """From the device's own counter, which misses nothing between readings, else from the gauge."""
    amount, gauge_ms = np.full(count, np.nan), np.zeros(count)
    if gauge := found.get(GAUGE_OF_COUNTER[counter_name]):
        gauge_ms = gauge.by_device(COVERED, count, 0.0)
        amount = np.where(gauge_ms > 0, gauge.by_device(AMOUNT, count) / 1000, np.nan)
    if counter := found.get(counter_name):
        trusted = counter.by_device(COVERED, count, 0.0) > COUNTER_COVERAGE * gauge_ms
        amount = np.where(trusted, counter.by_device(AMOUNT, count), amount)
    return amount


def _errors(found: dict[str, _Channel], count: int) -> dict[str, Array]:
    """New errors by counter. A total is the sum over links, unless the device gives its own."""
    errors: dict[str, Array] = {}
    for name in sorted(name for name, part in found.items() if part.accrual.kind == "errors"):
        part, family = found[name], channels.family(name)
        increase = part.by_device(AMOUNT, count).round()
        increase[part.by_device(COVERED, count) == 0] = np.nan
        if name != family:
            summed = ~np.isnan(increase)
            if family in found:
                summed[found[family].devices] = False
            total = errors.setdefault(family, np.full(count, np.nan))
            total[summed] = np.nan_to_num(total[summed]) + increase[summed]
            increase[increase == 0] = np.nan
        errors[name] = increase
    return errors


def _significant(positive: Array) -> Array:
    scale = 10.0 ** (SIGNIFICANT_DIGITS - 1 - np.floor(np.log10(positive)))
    rounded: Array = np.rint(positive * scale) / scale
    return rounded


def _listed(column: Array) -> list[float | None]:
    values: list[float | None] = column.tolist()
    return [value if value == value else None for value in values]
