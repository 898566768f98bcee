"""Adds the readings that a live source's parser gives for a saved scrape or document."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from thermoledger.logs.columns.identity import is_masked
from thermoledger.logs.dates import EARLIEST_S, LATEST_S
from thermoledger.logs.gathering.recording import LogFile
from thermoledger.model.devices import Device, gpu_device, host_device
from thermoledger.model.readings import Reading

# The time given to a parser for answers that carry none.
UNTIMED = -1.0
READINGS_PER_BATCH = 20_000


class Snapshots:
    def __init__(self, file: LogFile) -> None:
        self._file = file
        self._batch: list[Reading] = []

    def add(self, readings: Iterable[Reading]) -> None:
        for reading in readings:
            self._batch.append(reading)
            if len(self._batch) == READINGS_PER_BATCH:
                self.flush()

    def flush(self) -> None:
        by_device = defaultdict(list)
        for reading in self._batch:
            if reading.values:
                by_device[reading.device.id, reading.time_s == UNTIMED].append(reading)
        self._batch = []
        for (_, untimed), readings in by_device.items():
            channels = dict.fromkeys(name for reading in readings for name in reading.values)
            values = {
                name: np.array([reading.values.get(name, np.nan) for reading in readings], float)
                for name in channels
            }
            device = self._identified(readings[-1].device)
            time_s = np.array([reading.time_s for reading in readings], float)
            plausible = (time_s >= EARLIEST_S) & (time_s <= LATEST_S)
            if untimed:
                self._file.add(device, None, values, dated=False)
                continue
            if not plausible.all():
                self._file.warn("readings dated before 2000 or after 2100 are left out")
            if plausible.any():
                values = {name: column[plausible] for name, column in values.items()}
                self._file.add(device, np.round(time_s[plausible], 6), values, dated=True)

    def _identified(self, device: Device) -> Device:
        if device.kind == "host":
            return device if device.host else host_device(self._file.options.host)
        if not is_masked(device.id):
            return device
        placed = gpu_device(host=device.host, index=device.index)
        return replace(device, id=placed.id, identity=placed.identity)
