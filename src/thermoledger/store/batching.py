"""Gathering single readings into batches, rounded as the store keeps them."""

from collections.abc import Mapping

import numpy as np

from thermoledger.model.batches import Batch
from thermoledger.model.devices import Device
from thermoledger.store.codec import rounded


class _Rows:
    __slots__ = ("channels", "devices", "numbers")

    def __init__(self, channels: tuple[str, ...]) -> None:
        self.channels = channels
        self.devices: list[Device] = []
        self.numbers: list[float] = []  # row by row: time, interval, then each channel

    def batch(self) -> Batch:
        table = np.array(self.numbers, np.float64).reshape(len(self.devices), -1)
        time_s, interval_s, values = rounded(table[:, 0]), table[:, 1].copy(), rounded(table[:, 2:])
        return Batch(self.channels, self.devices, time_s, interval_s, values)


class BatchBuilder:
    """Taken batch by batch and row by row, each device's readings keep their order of arrival."""

    def __init__(self) -> None:
        self._rows: list[_Rows] = []
        self._place_of_channels: dict[tuple[str, ...], int] = {}
        self._place_of_device: dict[str, int] = {}

    def add(
        self, device: Device, time_s: float, values: Mapping[str, float], interval_s: float
    ) -> None:
        channels = tuple(values)
        place = self._place_of_channels.get(channels, -1)
        if place < self._place_of_device.get(device.id, 0):
            place = self._place_of_channels[channels] = len(self._rows)
            self._rows.append(_Rows(channels))
        self._place_of_device[device.id] = place
        rows = self._rows[place]
        rows.devices.append(device)
        rows.numbers += (time_s, interval_s, *values.values())

    def batches(self) -> list[Batch]:
        return [rows.batch() for rows in self._rows]
