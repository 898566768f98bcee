"""Which devices there are, and each one's latest value of each channel."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from thermoledger.history.summary import Summary
from thermoledger.live.accrual import hold_ms
from thermoledger.live.table import Array, Rows, Table, whole_ms
from thermoledger.live.window import Arrivals
from thermoledger.model import channels
from thermoledger.model.batches import Batch
from thermoledger.model.devices import Device, described_anew
from thermoledger.model.series import CLOCK_SKEW_S

# A value stamped further ahead than this comes from a wrong clock, and is not the present.
_MAX_AHEAD_MS = 1000 * CLOCK_SKEW_S
# After even a small step back of the clock, what arrives is newer than what is dated later.
_REPLACED_IF_AHEAD_MS = 1000
_TIME, _VALUE = 0, 2  # places in the column `latest`


class Latest:
    def __init__(self) -> None:
        # Both are replaced and never changed, so that a reader can keep them.
        self.devices: list[Device] = []
        self.rows: dict[str, int] = {}
        self.seen = Table({"first_ms": np.inf, "last_ms": -np.inf})  # a row for every device
        self.channels: dict[str, Table] = {}
        self._as_last_told: list[Device] = []

    def rows_for(self, devices: list[Device]) -> Rows:
        """Each device's place in the fleet. New devices are added, and known ones updated."""
        rows, told = self.rows, self._as_last_told
        distinct = {id(device): device for device in devices}.values()
        news = [
            device
            for device in distinct
            if (row := rows.get(device.id)) is None
            or (told[row] is not device and told[row] != device)
        ]
        if news:
            self._describe(news)
        return np.array([self.rows[device.id] for device in devices], np.intp)

    def add(self, batch: Batch, now_s: float) -> Arrivals:
        devices, time_ms = self.rows_for(batch.devices), whole_ms(batch.time_s)
        # A device's newest reading is the first that turns up from the end.
        newest_first = time_ms.argsort(kind="stable")[::-1]
        own, places = np.unique(devices[newest_first], return_index=True)
        newest = newest_first[places]
        at_ms, until_ms = time_ms[newest], time_ms[newest] + hold_ms(batch.interval_s[newest])
        distrusted_ms = 1000 * now_s + _REPLACED_IF_AHEAD_MS

        def replaces(known_ms: Array) -> Array:
            return (at_ms >= known_ms) | (known_ms > distrusted_ms)

        np.minimum.at(self.seen["first_ms"], devices, time_ms)
        newer = replaces(self.seen["last_ms"][own])
        self.seen["last_ms"][own[newer]] = at_ms[newer]
        for channel, values in zip(batch.channels, batch.values[newest].T, strict=True):
            if channels.kind(channel) != "counter":
                table = self.table_of(channel)
                rows = table.rows_for(own)
                newer = replaces(table["latest"][rows, 0])
                table["latest"][rows[newer]] = np.array([at_ms, until_ms, values]).T[newer]
        return Arrivals(batch.channels, devices, time_ms, batch.interval_s, batch.values)

    def catch_up(self, device: int, first_s: float, stored: Summary, up_to_ms: float) -> None:
        """Take the store's word for the time up to `up_to_ms`, and keep what has come since."""
        last_ms = float(whole_ms(max((part.last_s for part in stored.values()), default=-np.inf)))
        self.seen["first_ms"][device] = whole_ms(first_s)
        if self.seen["last_ms"][device] <= up_to_ms:
            self.seen["last_ms"][device] = last_ms
        for channel, part in stored.items():
            if not part.count and self.table_of(channel).row_of(device) is None:
                self.channels[channel].rows_for(np.array([device]))
        for channel, table in self.channels.items():
            row = table.row_of(device)
            if row is not None and table["latest"][row, 0] <= up_to_ms:
                table.clear(row)
                if last := stored.get(channel):
                    time_ms = whole_ms(last.last_s)
                    until_ms = time_ms + hold_ms(last.last_interval_s)
                    table["latest"][row] = time_ms, until_ms, last.last_value

    def values_of(self, device: int, now_s: float) -> Iterator[tuple[str, float, bool]]:
        """Each of a device's channels, its last value, and whether that still holds."""
        latest = {
            channel: table["latest"][row].tolist()
            for channel, table in self.channels.items()
            if (row := table.row_of(device)) is not None
        }
        lost_ms = latest[channels.LOST][_TIME] if channels.LOST in latest else np.nan
        for channel, (time_ms, until_ms, value) in latest.items():
            if time_ms > -np.inf:
                yield channel, value, bool(_holds(time_ms, until_ms, lost_ms, now_s))

    def all_values(self, now_s: float) -> Iterator[tuple[str, Rows, Array, Array]]:
        """For each channel: the devices that have it, their last values, and which still hold."""
        lost_ms = self._last(channels.LOST, _TIME)
        for channel, table in self.channels.items():
            time_ms, until_ms, values = table["latest"].T
            holds = _holds(time_ms, until_ms, lost_ms[table["device"]], now_s)
            read = time_ms > -np.inf
            yield channel, table["device"][read], values[read], holds[read]

    def holding(self, now_s: float, lost: Array) -> Mapping[str, Array]:
        """Each channel's values that hold, for every device that is not `lost`."""
        found, lost_ms = {}, self._last(channels.LOST, _TIME)
        for channel, table in self.channels.items():
            time_ms, until_ms, values = table["latest"].T
            holds = _holds(time_ms, until_ms, lost_ms[table["device"]], now_s)
            holds &= ~lost[table["device"]]
            found[channel] = table.spread(np.where(holds, values, np.nan), len(self.devices))
        return found

    def last_values(self, channel: str) -> Array:
        """Each device's last value, whether or not it still holds."""
        return self._last(channel, _VALUE)

    def _last(self, channel: str, part: int) -> Array:
        """The time or the value of each device's last reading of a channel, or NaN."""
        if (table := self.channels.get(channel)) is None:
            return np.full(len(self.devices), np.nan)
        return table.spread(table["latest"][:, part], len(self.devices))

    def table_of(self, channel: str) -> Table:
        """Its column `latest` has the time of the value, the time until which it holds, and it."""
        if channel not in self.channels:
            self.channels[channel] = Table({"latest": [-np.inf, -np.inf, np.nan]})
        return self.channels[channel]

    def restore(self, devices: list[Device]) -> None:
        self.devices, self._as_last_told = devices, devices.copy()
        self.rows = {device.id: row for row, device in enumerate(devices)}

    def _describe(self, news: list[Device]) -> None:
        devices, rows = self.devices.copy(), self.rows.copy()
        for device in news:
            if (row := rows.get(device.id)) is None:
                rows[device.id] = len(devices)
                devices.append(device)
                self._as_last_told.append(device)
            else:
                devices[row] = described_anew(devices[row], device)
                self._as_last_told[row] = device
        if devices != self.devices:
            self.seen.rows_for(np.arange(len(devices)))
            self.devices, self.rows = devices, rows


def _holds(time_ms: Any, until_ms: Any, lost_ms: Any, now_s: float) -> Any:
    """For single values and for columns alike. What was read before a GPU was lost is over."""
    is_current = (time_ms <= 1000 * now_s + _MAX_AHEAD_MS) & (1000 * now_s <= until_ms)
    return is_current & np.logical_not(time_ms < lost_ms)
