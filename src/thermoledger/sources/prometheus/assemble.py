"""Turns a server's series into each GPU's valid readings."""

import functools
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator

import numpy as np

from thermoledger.model import channels
from thermoledger.model.devices import Device
from thermoledger.model.series import Floats, gap_limit_s, usual_interval_s
from thermoledger.model.words import device_label
from thermoledger.model.workloads import Run
from thermoledger.sources.exporters.identity import Identifier, numbered_job, workload_of
from thermoledger.sources.exporters.metrics import (
    ADDEND,
    ADDENDS,
    GPU_INFO,
    JOB_ID,
    Rule,
    has_die_temperature,
    rules_for,
)
from thermoledger.sources.power_spikes import IMPOSSIBLE_POWER, power_spikes
from thermoledger.sources.prometheus.client import RawSeries
from thermoledger.sources.validation import SENTINELS

Column = tuple[Floats, Floats]  # times and values
Gpus = list[tuple[Device, dict[str, Column]]]

log = logging.getLogger(__name__)

_SENTINELS = np.array(sorted(SENTINELS))


def assemble(found: Iterable[RawSeries], identifier: Identifier) -> Gpus:
    """A GPU has a new series for each pod and MIG slice; here they become one per channel."""
    devices: dict[str, Device] = {}
    parts: dict[str, dict[str, list[Column]]] = defaultdict(lambda: defaultdict(list))
    # The fullest and latest description of a device comes last, and so wins.
    for series in sorted(
        found, key=lambda one: (one.labels.get("__name__") == GPU_INFO, one.time_s[-1])
    ):
        if device := identifier.gpu(series.labels):
            devices[device.id] = device
            for rule in rules_for(series.labels.get("__name__", "")):
                column = _valid(series, rule)
                if len(column[0]):
                    parts[device.id][rule.channel].append(column)
    gpus = []
    for device_id, by_channel in parts.items():
        columns = {channel: _merged(pieces) for channel, pieces in by_channel.items()}
        if channels.DIE not in columns and channels.HOTSPOT in columns:
            columns[channels.DIE] = columns.pop(channels.HOTSPOT)
        for name in ADDENDS.intersection(columns):
            channel = name.removeprefix(ADDEND)
            columns[channel] = _summed(columns.pop(name), columns.get(channel))
        if power := columns.get(channels.POWER_W):
            real = ~power_spikes(power[1], None)
            if not real.all():
                _note_impossible_power(device_label(devices[device_id]))
            columns[channels.POWER_W] = power[0][real], power[1][real]
        _share_times(columns)
        gpus.append((devices[device_id], columns))
    return gpus


@functools.lru_cache(maxsize=4096)
def _note_impossible_power(label: str) -> None:
    """Once for each GPU, and not for each page."""
    log.warning("%s: %s", label, IMPOSSIBLE_POWER)


def runs_in(found: Iterable[RawSeries], identifier: Identifier) -> Iterator[tuple[str, Run]]:
    """What each GPU ran, with its id. A run's last sample holds for one interval."""
    for series in found:
        metric, time_s = series.labels.get("__name__", ""), series.time_s
        labelled = workload_of(series.labels) if has_die_temperature(metric) else None
        if (labelled or metric == JOB_ID) and (device := identifier.gpu(series.labels)):
            interval_s = usual_interval_s(time_s)
            ends = np.diff(time_s) > gap_limit_s(interval_s)
            if not labelled:
                ends |= np.diff(series.values) != 0
            starts = [0, *(np.flatnonzero(ends) + 1).tolist()]
            for first, stop in zip(starts, [*starts[1:], len(time_s)], strict=True):
                if workload := labelled or numbered_job(series.values[first]):
                    last_s = float(time_s[stop - 1]) + (interval_s or 1.0)
                    yield device.id, Run(workload, float(time_s[first]), last_s)


def _share_times(columns: dict[str, Column]) -> None:
    """Channels that were scraped together get one array of times, which saves work downstream."""
    first_s = next(iter(columns.values()))[0]
    for channel, (time_s, values) in columns.items():
        if np.array_equal(time_s, first_s):
            columns[channel] = first_s, values


def _valid(series: RawSeries, rule: Rule) -> Column:
    raw = series.values
    keep = (np.abs(raw) < channels.MAX_RAW_VALUE) & ((raw >= 0) | (not rule.bits))
    if not raw.max() < _SENTINELS[0]:
        keep &= ~np.isin(raw, _SENTINELS)
    raw = np.where(keep, raw, 0)
    values = (raw.astype(np.int64) & rule.bits != 0) * 1.0 if rule.bits else raw * rule.scale
    if rule.code:
        values = (raw == rule.code) * 1.0
    keep &= (rule.lowest <= values) & (values <= rule.highest) & (rule.zero_counts | (values != 0))
    return series.time_s[keep], values[keep]


def _summed(one: Column, other: Column | None) -> Column:
    """At the times of the first, with the second's latest value."""
    if other is None:
        return one
    latest = (other[0].searchsorted(one[0], side="right") - 1).clip(min=0)
    return one[0], one[1] + other[1][latest]


def _merged(columns: list[Column]) -> Column:
    """In time order, with the highest value where several share a time."""
    time_s, values = (np.concatenate(parts) for parts in zip(*columns, strict=True))
    if (time_s[1:] > time_s[:-1]).all():
        return time_s, values
    order = np.lexsort((values, time_s))
    time_s, values = time_s[order], values[order]
    is_last = np.append(time_s[1:] > time_s[:-1], True)
    return time_s[is_last], values[is_last]
