"""Records this machine's sensors during a run, and says when the run must stop."""

import threading
import time
from array import array
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from thermoledger.guard.sampler import FIRST_LOCAL_READ_S, Sampler
from thermoledger.model import channels
from thermoledger.model.devices import Device
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.readings import Reading
from thermoledger.model.series import Series, Track
from thermoledger.model.words import device_label
from thermoledger.sources.base import Source

BLIND_AFTER_S = 20.0
_WATCHED = channels.DIE, channels.HOTSPOT, channels.MEMORY, channels.VRM, channels.BOARD
# Most counters never move, and a soak test lasts days.
_STILL_COUNTER_S = 20.0

StopAt = Callable[[Device, str], float]  # the temperature at which a sensor stops the run


class HotSensor(NamedTuple):
    device: Device
    channel: str
    value_c: float

    def __str__(self) -> str:
        sensor = channels.words(self.channel)
        return f"the {sensor} of {device_label(self.device)} read {self.value_c:g} °C"


class Recorder:
    def __init__(self, sources: Sequence[Source], interval_s: float, stop_at_c: StopAt) -> None:
        if not sources:
            raise ThermoledgerError(
                "this machine shows no GPU; see `thermoledger doctor`, or give --source"
            )
        self._sampler = Sampler(sources, BLIND_AFTER_S)
        self._interval_s = interval_s
        self._stop_at_c = stop_at_c
        self._lock = threading.Lock()
        self._devices: dict[str, Device] = {}
        self._columns: dict[str, dict[str, array[float]]] = {}  # time, value, time, value, ...
        self._has_gpu, self._closed = threading.Event(), threading.Event()
        self._thread = threading.Thread(target=self._record, name="recorder", daemon=True)

    def __enter__(self) -> "Recorder":
        self._thread.start()
        if not self._has_gpu.wait(2 * FIRST_LOCAL_READ_S):
            self.__exit__()
            raise ThermoledgerError("no GPU gives a temperature; see `thermoledger doctor`")
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._thread.join()
        self._sampler.close()

    def series(self) -> list[Series]:
        with self._lock:
            return [
                Series(device, {name: self._track(c) for name, c in self._columns[key].items()})
                for key, device in self._devices.items()
                if self._columns[key]
            ]

    def too_hot(self, margin_k: float = 0.0) -> HotSensor | None:
        """A sensor whose last two readings are within this of its stop, or past it."""
        with self._lock:
            for key, device in self._devices.items():
                for name in _WATCHED:
                    column = self._columns[key].get(name, ())
                    value_c = min(column[-3::2]) if len(column) >= 4 else None
                    if value_c is not None and value_c >= self._stop_at_c(device, name) - margin_k:
                        return HotSensor(device, name, value_c)
        return None

    def hottest_die(self) -> str:
        with self._lock:
            dies = {key: columns.get(channels.DIE) for key, columns in self._columns.items()}
            value_c, key = max((die[-1], key) for key, die in dies.items() if die)
            return f"the hottest die, of {device_label(self._devices[key])}, reads {value_c:g} °C"

    def silent_gpus(self) -> list[Device]:
        """Those that have stopped giving a temperature."""
        since_s = time.time() - BLIND_AFTER_S - 3 * self._interval_s
        with self._lock:
            dies = {key: columns.get(channels.DIE) for key, columns in self._columns.items()}
            return [self._devices[key] for key, die in dies.items() if die and die[-2] < since_s]

    def _record(self) -> None:
        while not self._closed.is_set():
            due_s = time.monotonic() + self._interval_s
            for sample in self._sampler.poll(self._interval_s):
                self._add(sample.reading)
            self._closed.wait(max(0.0, due_s - time.monotonic()))

    def _add(self, reading: Reading) -> None:
        key, time_s = reading.device.id, reading.time_s
        with self._lock:
            self._devices[key] = reading.device
            columns = self._columns.setdefault(key, {})
            for name, value in reading.values.items():
                column = columns.setdefault(name, array("d"))
                is_still = column and column[-1] == value and channels.kind(name) == "counter"
                if not column or time_s > column[-2] + (_STILL_COUNTER_S if is_still else 0):
                    column.extend((time_s, value))
        if reading.device.kind == "gpu" and channels.DIE in reading.values:
            self._has_gpu.set()

    def _track(self, column: "array[float]") -> Track:
        pairs = np.array(column)
        return Track(pairs[0::2], pairs[1::2], self._interval_s)
