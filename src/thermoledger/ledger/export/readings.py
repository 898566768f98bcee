"""Readings as a table: a row for each device and moment, and a column for each channel.

The columns are `time`, `ledger_id`, `host`, `index` and `name`; one for each channel, such as
`die_c`; `interval_s` and `identity`; and `labels` and limits where a device has them. Channels that
are read at different intervals get rows of their own. On import, `ledger_id` keeps each device's id
and `interval_s` what counts as a gap, so the figures come out the same.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from itertools import groupby

import numpy as np
import polars as pl

from thermoledger.history.tracks import concatenated
from thermoledger.ledger.export.selection import UTC_TIME, Selection
from thermoledger.ledger.ledger import Ledger
from thermoledger.logs.columns import exported
from thermoledger.logs.columns import names as co
from thermoledger.model import channels
from thermoledger.model.devices import Device
from thermoledger.model.series import Series, Track
from thermoledger.store.blocks import DAY_S, HOUR_S, block_start_s


def stored_readings(ledger: Ledger, selection: Selection) -> Iterator[pl.DataFrame]:
    """A device's day at a time, all with the same columns. The first has no rows."""
    names: set[str] = set()
    for device in selection.devices:
        with ledger.history(device.id) as history:
            names.update(history.summary(selection.start_s, selection.end_s))
    schema = schema_of(selection.devices, names)
    yield pl.DataFrame(schema=schema)
    for device in selection.devices:
        for hours in _days(ledger, device, selection):
            # Hours are joined only where that changes no channel's usual interval.
            for _, alike in groupby(hours, _intervals_s):
                yield table_of(Series(device, concatenated(alike)), schema)


def all_readings(pieces: Iterable[Series]) -> pl.DataFrame:
    held = list(pieces)
    names = {name for series in held for name in series.tracks}
    schema = schema_of([series.device for series in held], names)
    return pl.concat([pl.DataFrame(schema=schema), *(table_of(each, schema) for each in held)])


def schema_of(devices: Sequence[Device], names: Iterable[str]) -> pl.Schema:
    """Labels and limits have columns only where a device has them."""
    described = [_description(device) for device in set(devices)]
    details = [key for key in (co.LABELS, *co.LIMITS) if any(each[key] for each in described)]
    return pl.Schema(
        {
            co.TIME: UTC_TIME,
            co.LEDGER_ID: pl.String(),
            co.HOST: pl.String(),
            co.INDEX: pl.Int64(),
            co.NAME: pl.String(),
            **{
                exported.column_of(name): pl.Float64() for name in sorted(names, key=channels.order)
            },
            co.INTERVAL: pl.Float64(),
            co.IDENTIFIED_BY: pl.String(),
            **{key: pl.String() if key == co.LABELS else pl.Float64() for key in details},
        }
    )


def table_of(series: Series, schema: pl.Schema) -> pl.DataFrame:
    """Channels that are read at different intervals get rows of their own."""
    by_interval: dict[float, dict[str, Track]] = {}
    for name, track in series.tracks.items():
        by_interval.setdefault(track.interval_s, {})[name] = track
    parts = []
    for interval_s, tracks in by_interval.items():
        measured = _aligned(tracks)
        same = _description(series.device) | {co.INTERVAL: interval_s}
        parts.append(
            measured.select(
                measured[name]
                if name in measured.columns
                else pl.lit(same.get(name), kind).alias(name)
                for name, kind in schema.items()
            )
        )
    return parts[0] if len(parts) == 1 else pl.concat(parts).sort(co.TIME, maintain_order=True)


def _aligned(tracks: dict[str, Track]) -> pl.DataFrame:
    time_s = np.unique(np.concatenate([track.time_s for track in tracks.values()]))
    columns = [pl.Series(co.TIME, np.rint(time_s * 1e6).astype(np.int64)).cast(UTC_TIME)]
    for name, track in tracks.items():
        values = np.full(len(time_s), np.nan)
        values[time_s.searchsorted(track.time_s)] = track.values
        columns.append(pl.Series(exported.column_of(name), values, nan_to_null=True))
    return pl.DataFrame(columns)


def _description(device: Device) -> dict[str, object]:
    return {
        co.LEDGER_ID: device.id,
        co.HOST: device.host,
        co.INDEX: device.index,
        co.NAME: device.name,
        co.IDENTIFIED_BY: device.identity,
        co.LABELS: exported.labels_cell(device),
        **asdict(device.limits),
    }


def _days(ledger: Ledger, device: Device, selection: Selection) -> Iterator[list[dict[str, Track]]]:
    """Each day's hours that have readings. No transaction stays open while they are written."""
    with ledger.history(device.id) as history:
        start_s = max(selection.start_s, history.first_s)
        end_s = min(selection.end_s, history.last_s + 1)
        days_s = list(history.by_block(DAY_S, start_s, end_s))
    for day_s in days_s:
        first_s, stop_s = max(start_s, day_s), min(end_s, day_s + DAY_S)
        with ledger.history(device.id) as history:
            hours = [
                history.readings(max(first_s, hour_s), min(stop_s, hour_s + HOUR_S - 1e-4)).tracks
                for hour_s in range(block_start_s(first_s, HOUR_S), int(stop_s) + 1, HOUR_S)
            ]
            if not any(hours) and history.summary(first_s, stop_s):
                selection.has_expired_readings = True
        yield list(filter(None, hours))


def _intervals_s(tracks: dict[str, Track]) -> dict[str, float]:
    return {name: track.interval_s for name, track in tracks.items()}
