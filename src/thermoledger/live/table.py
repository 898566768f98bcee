"""Columns of numbers with a row for some of the fleet's devices."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Rows = NDArray[np.intp]
Array = NDArray[Any]

_SPARE_SHARE = 0.125


class Table:
    """One channel's columns. Only the devices that have the channel take up a row."""

    def __init__(self, blank_row: Mapping[str, ArrayLike]) -> None:
        """`blank_row` gives each column's type and shape, and its value in a new row."""
        self._blank_row = {name: np.asarray(blank) for name, blank in blank_row.items()}
        self._blank_row["device"] = np.asarray(-1, dtype=np.intp)
        self._columns = {name: blank[None][:0].copy() for name, blank in self._blank_row.items()}
        self._row_of_device: Rows = np.zeros(0, np.intp)
        self._size = 0

    def __getitem__(self, column: str) -> Array:
        """A view, which is good until a row is added. `device` is each row's place in the fleet."""
        return self._columns[column][: self._size]

    def row_of(self, device: int) -> int | None:
        row = int(self._row_of_device[device]) if device < len(self._row_of_device) else -1
        return None if row < 0 else row

    def rows_for(self, devices: Rows) -> Rows:
        """Each device's row. One that has none gets a blank row."""
        self._row_of_device = grown(self._row_of_device, int(devices.max()) + 1, -1)
        rows = self._row_of_device[devices]
        if rows.min() >= 0:
            return rows
        new = np.unique(devices[rows < 0])
        first, self._size = self._size, self._size + len(new)
        for name, blank in self._blank_row.items():
            self._columns[name] = grown(self._columns[name], self._size, blank)
        self["device"][first:] = new
        self._row_of_device[new] = np.arange(first, self._size)
        return self._row_of_device[devices]

    def clear(self, row: int) -> None:
        for name, blank in self._blank_row.items():
            if name != "device":
                self._columns[name][row] = blank

    def spread(self, values: Array, device_count: int) -> Array:
        """A value for each row as a value for each device, with NaN for those that have no row."""
        by_device = np.full(device_count, np.nan)
        by_device[self["device"]] = values
        return by_device

    def columns(self) -> dict[str, Array]:
        return {name: self[name] for name in self._columns}

    def restore(self, columns: Mapping[str, Array]) -> None:
        """Take over what `columns()` gave."""
        self._columns = {name: columns[name] for name in self._blank_row}
        devices = self._columns["device"]
        self._size = len(devices)
        self._row_of_device = np.full(int(devices.max(initial=-1)) + 1, -1, np.intp)
        self._row_of_device[devices] = np.arange(self._size)


def grown(column: Array, size: int, blank: ArrayLike) -> Array:
    """The column itself if it has `size` rows, else a longer copy with some rows to spare."""
    if len(column) >= size:
        return column
    longer = np.empty((size + int(size * _SPARE_SHARE), *column.shape[1:]), column.dtype)
    longer[: len(column)] = column
    longer[len(column) :] = blank
    return longer


def whole_ms(time_s: ArrayLike) -> Array:
    """Whole milliseconds, which floats add up without drifting."""
    return np.rint(np.multiply(time_s, 1000))
