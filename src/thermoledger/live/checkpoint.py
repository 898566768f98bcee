"""The head as a stream of bytes. It is a cache: any release may change the layout or ignore it."""

from collections.abc import Iterator
from typing import IO

import msgspec
import numpy as np

from thermoledger.history.thresholds import Thresholds
from thermoledger.live.present import Latest
from thermoledger.live.table import Array, Table
from thermoledger.live.window import Arrivals, Window
from thermoledger.model.devices import Device

# Raise it with any change to a table's columns, or to what they mean.
LAYOUT = 1
_LENGTH_BYTES = 8


class Progress(msgspec.Struct):
    """How much of the store a head has taken in."""

    journal: dict[str, int] = {}  # the position by writer
    revision: int = 0


class _Header(msgspec.Struct):
    basis: str
    progress: Progress
    at_ms: float
    step_ms: int
    devices: list[Device]
    latest_channels: list[str]
    window_channels: list[str]
    waiting_channels: list[tuple[str, ...]]


class Checkpoint:
    """Copies what new readings change. The window must stand still until it is written."""

    def __init__(self, latest: Latest, window: Window, progress: Progress, ledger: str) -> None:
        waiting = list(window.waiting)
        self._header = _Header(
            _basis(ledger, window.window_ms / 1000, window.thresholds),
            progress,
            window.at_ms,
            window.step_ms,
            latest.devices,
            list(latest.channels),
            list(window.channels),
            [arrivals.channels for arrivals in waiting],
        )
        self._arrays = [
            *(c.copy() for table in _latest_tables(latest) for c in table.columns().values()),
            *(c for table in _window_tables(window) for c in table.columns().values()),
            *(c for a in waiting for c in (a.devices, a.time_ms, a.interval_s, a.values)),
        ]

    def write(self, stream: IO[bytes]) -> None:
        _write_packed(stream, self._header)
        for array in self._arrays:
            if array.dtype == object:
                _write_packed(stream, array.tolist())
            else:
                np.lib.format.write_array(stream, array, allow_pickle=False)


def read_checkpoint(
    stream: IO[bytes], ledger: str, window_s: float, thresholds: Thresholds
) -> tuple[Latest, Window, Progress]:
    """Raises ValueError if it is damaged, or was made for another ledger or other settings."""
    header = msgspec.msgpack.decode(_read_packed(stream), type=_Header)
    latest, window = Latest(), Window(window_s, thresholds, header.at_ms / 1000)
    if header.basis != _basis(ledger, window.window_ms / 1000, thresholds):
        raise ValueError("it was made with other settings")
    latest.restore(header.devices)
    window.step_ms = header.step_ms
    for channel in header.latest_channels:
        latest.table_of(channel)
    for channel in header.window_channels:
        window.totals_of(channel)
    for table in (*_latest_tables(latest), *_window_tables(window)):
        table.restore({name: _read_like(stream, c) for name, c in table.columns().items()})
    for channels in header.waiting_channels:
        arrays = (np.lib.format.read_array(stream) for _ in range(4))
        window.waiting.append(Arrivals(channels, *arrays))
    return latest, window, header.progress


def _basis(ledger: str, window_s: float, thresholds: Thresholds) -> str:
    overrides_c = sorted((name, float(c)) for name, c in thresholds.overrides_c.items())
    return repr((LAYOUT, ledger, window_s, overrides_c, float(thresholds.rearm_k)))


def _latest_tables(latest: Latest) -> Iterator[Table]:
    yield latest.seen
    yield from latest.channels.values()


def _window_tables(window: Window) -> Iterator[Table]:
    yield window.anchors
    yield from (totals.table for totals in window.channels.values())


def _write_packed(stream: IO[bytes], value: object) -> None:
    packed = msgspec.msgpack.encode(value)
    stream.write(len(packed).to_bytes(_LENGTH_BYTES, "little") + packed)


def _read_packed(stream: IO[bytes]) -> bytes:
    return stream.read(int.from_bytes(stream.read(_LENGTH_BYTES), "little"))


def _read_like(stream: IO[bytes], empty: Array) -> Array:
    if empty.dtype == object:
        rows = msgspec.msgpack.decode(_read_packed(stream))
        return np.array(rows, object).reshape(-1, *empty.shape[1:])
    return np.lib.format.read_array(stream)
