"""Live readings that are not folded into their hour yet."""

import threading
from array import array
from collections.abc import Container, Iterable

import numpy as np

from thermoledger.model.devices import Device
from thermoledger.model.series import Series, Track
from thermoledger.store.codec import as_stored
from thermoledger.store.devices import KnownDevice
from thermoledger.store.journal import Entry


class _Column:
    __slots__ = ("interval_s", "last_s", "pairs")

    def __init__(self) -> None:
        self.pairs = array("d")  # time, value, time, value, ...
        self.last_s = float("-inf")
        self.interval_s = 0.0

    def track(self) -> Track:
        pairs = np.array(self.pairs)
        return Track(pairs[0::2], pairs[1::2], self.interval_s)


class Pending:
    def __init__(self) -> None:
        self.value_count = 0
        self._lock = threading.Lock()
        self._devices: dict[str, Device] = {}
        self._columns: dict[str, dict[str, _Column]] = {}

    def add(self, entries: Iterable[Entry]) -> None:
        with self._lock:
            for entry in entries:
                self._add(entry)

    def _add(self, entry: Entry) -> None:
        self._devices[entry.device.id] = entry.device
        columns = self._columns.setdefault(entry.device.id, {})
        time_s, interval_s = entry.time_s, entry.interval_s
        for channel, value in entry.values.items():
            column = columns.get(channel)
            if column is None:
                column = columns[channel] = _Column()
            # After the clock steps back, the time that it repeats is already accounted for.
            if time_s > column.last_s:
                column.pairs.fromlist([time_s, value])
                column.last_s, column.interval_s = time_s, interval_s
                self.value_count += 1

    def devices(self) -> list[KnownDevice]:
        with self._lock:
            return [
                KnownDevice(
                    self._devices[device_id],
                    round(min(column.pairs[0] for column in columns.values()), 3),
                    round(max(column.last_s for column in columns.values()), 3),
                )
                for device_id, columns in self._columns.items()
                if columns
            ]

    def devices_besides(self, ids: Container[str]) -> list[Device]:
        with self._lock:
            waiting = self._columns.items()
            return [self._devices[key] for key, columns in waiting if columns and key not in ids]

    def series(self, device_id: str) -> Series | None:
        with self._lock:
            tracks = {name: c.track() for name, c in self._columns.get(device_id, {}).items()}
            device = self._devices.get(device_id)
        return Series(device, as_stored(tracks)) if device and tracks else None

    def discard(self, folded: Series) -> None:
        """Forget these readings, and keep any that have come since."""
        with self._lock:
            columns = self._columns[folded.device.id]
            for channel, track in folded.tracks.items():
                if (column := columns.get(channel)) is None:
                    continue
                waiting_s = np.round(column.track().time_s, 3)
                count = int(waiting_s.searchsorted(track.time_s[-1], "right"))
                del column.pairs[: 2 * count]
                self.value_count -= count
                if not column.pairs:
                    del columns[channel]
