"""Live readings that are not folded into their hour yet, by the server that took them."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from thermoledger.history.summary import Summary, lone_reading
from thermoledger.history.tracks import Tracks, filled_in
from thermoledger.model.batches import Batch
from thermoledger.model.devices import Device
from thermoledger.model.series import CLOCK_SKEW_S, Floats, Series, Track
from thermoledger.store.codec import STEPS_PER_UNIT
from thermoledger.store.devices import KnownDevice
from thermoledger.store.revisions import Forgotten

_LARGEST_NARROW = (2**31 - 1) // STEPS_PER_UNIT

_Choice = Callable[[NDArray[Any]], NDArray[np.bool_]]  # which of these rows


class _Table:
    """Readings that have the same channels. Each device's rows are packed in one buffer.

    A narrow channel takes four bytes, as a whole number of steps. A wide one takes a float.
    """

    def __init__(self, narrow: tuple[str, ...], wide: tuple[str, ...]) -> None:
        self.channels = narrow + wide
        self.row_type = np.dtype(
            [
                ("mark", "i8"),
                ("time_s", "f8"),
                ("interval_s", "f8"),
                ("narrow", "i4", (len(narrow),)),
                ("wide", "f8", (len(wide),)),
            ]
        )
        self.buffers: dict[str, bytearray] = defaultdict(bytearray)

    def rows(self, device_id: str) -> NDArray[Any]:
        return np.frombuffer(bytes(self.buffers[device_id]), self.row_type)

    def remove(self, device_id: str, chosen: _Choice) -> int:
        """Returns how many values went."""
        rows = self.rows(device_id)
        left = rows[~chosen(rows)]
        if len(left):
            self.buffers[device_id] = bytearray(left.tobytes())
        else:
            del self.buffers[device_id]
        return (len(rows) - len(left)) * len(self.channels)


class _Piece(NamedTuple):
    channels: tuple[str, ...]
    rows: NDArray[Any]


class Pending:
    def __init__(self, revision: int = 0) -> None:
        self.revision = revision  # of the ledger; what was forgotten up to it is not in here
        self.newest_s = -math.inf  # of all that it has ever held
        self.value_count = 0
        self.mark = 0  # rises with each batch, so that what came up to a moment can be discarded
        self._lock = threading.Lock()
        self._devices: dict[str, Device] = {}
        self._tables: dict[str, dict[tuple[tuple[str, ...], ...], _Table]] = {}  # by writer
        self._wide: set[str] = set()  # channels that have held a large value

    def add(self, writer: str, batches: Iterable[Batch]) -> None:
        with self._lock:
            for batch in batches:
                self._add(writer, batch)

    def _add(self, writer: str, batch: Batch) -> None:
        names = np.array(batch.channels, object)
        self._wide.update(names[~(np.abs(batch.values).max(axis=0) < _LARGEST_NARROW)])
        wide = np.array([name in self._wide for name in batch.channels])
        layout = tuple(names[~wide]), tuple(names[wide])
        tables = self._tables.setdefault(writer, {})
        table = tables.get(layout) or tables.setdefault(layout, _Table(*layout))
        rows = np.empty(len(batch.devices), table.row_type)
        rows["mark"] = self.mark + 1
        rows["time_s"], rows["interval_s"] = batch.time_s, batch.interval_s
        rows["narrow"] = np.rint(batch.values[:, ~wide] * STEPS_PER_UNIT)
        rows["wide"] = batch.values[:, wide]
        device_ids = list(map(attrgetter("id"), batch.devices))
        self._devices.update(zip(device_ids, batch.devices, strict=True))
        buffers = map(table.buffers.__getitem__, device_ids)
        for buffer, row in zip(buffers, rows.view(f"V{rows.itemsize}").tolist(), strict=True):
            buffer += row  # in place
        self.value_count += batch.values.size
        self.newest_s = max(self.newest_s, float(batch.time_s.max()))
        self.mark += 1

    def device_ids(self, writer: str | None = None) -> list[str]:
        with self._lock:
            return sorted(set[str]().union(*(table.buffers for table in self._tables_of(writer))))

    def devices(self) -> list[KnownDevice]:
        found = []
        for device_id in self.device_ids():
            if times_s := [piece.rows["time_s"] for piece in self._pieces(device_id, None)]:
                first_s, last_s = min(t.min() for t in times_s), max(t.max() for t in times_s)
                found.append(KnownDevice(self._devices[device_id], float(first_s), float(last_s)))
        return found

    def runs(self, device_id: str, writer: str | None = None) -> list[Series]:
        """One writer's readings, or all. A new run begins where the clock has stepped back."""
        writers = list(self._tables) if writer is None else [writer]
        found = [pieces for name in writers if (pieces := self._pieces(device_id, name))]
        found.sort(key=lambda pieces: min(piece.rows["time_s"][0] for piece in pieces))
        return [Series(self._devices[device_id], run) for pieces in found for run in _runs(pieces)]

    def series(self, device_id: str) -> Series | None:
        """Where two runs overlap, the first stands, as it will in the store."""
        tracks: Tracks = {}
        for run in self.runs(device_id):
            tracks = filled_in(tracks, run.tracks)
        return Series(self._devices[device_id], tracks) if tracks else None

    def last_arrived(self, device_id: str) -> Summary:
        """Each channel's reading that came last, whatever the clock has done."""
        pieces = sorted(self._pieces(device_id, None), key=lambda piece: piece.rows["mark"][-1])
        return {
            channel: lone_reading(channel, float(row["time_s"]), value, float(row["interval_s"]))
            for channels, rows in pieces
            for row in [rows[-1]]
            for channel, value in zip(channels, _columns(rows[-1:])[:, 0].tolist(), strict=True)
        }

    def discard(self, writer: str, up_to_mark: int, device_ids: Iterable[str]) -> None:
        """Let go of these devices' readings, and keep any that have come since the mark."""
        self._remove(writer, device_ids, lambda rows: rows["mark"] <= up_to_mark)

    def forget(self, forgotten: Forgotten, revision: int) -> None:
        def chosen(rows: NDArray[Any]) -> NDArray[np.bool_]:
            return (rows["time_s"] >= forgotten.since_s) & (rows["time_s"] < forgotten.until_s)

        for writer in list(self._tables):
            self._remove(writer, forgotten.device_ids, chosen)
        self.revision = max(self.revision, revision)

    def _remove(self, writer: str, device_ids: Iterable[str], chosen: _Choice) -> None:
        for device_id in device_ids:
            with self._lock:
                tables = self._tables.get(writer, {})
                for layout, table in list(tables.items()):
                    if device_id in table.buffers:
                        self.value_count -= table.remove(device_id, chosen)
                        if not table.buffers:
                            del tables[layout]
                if not tables:
                    self._tables.pop(writer, None)

    def _tables_of(self, writer: str | None) -> Iterator[_Table]:
        for name, tables in self._tables.items():
            if writer is None or name == writer:
                yield from tables.values()

    def _pieces(self, device_id: str, writer: str | None) -> list[_Piece]:
        with self._lock:
            tables = (table for table in self._tables_of(writer) if device_id in table.buffers)
            return [_Piece(table.channels, table.rows(device_id)) for table in tables]


def _columns(rows: NDArray[Any]) -> Floats:
    return np.concatenate([rows["narrow"].T / STEPS_PER_UNIT, rows["wide"].T])


def _runs(pieces: list[_Piece]) -> list[Tracks]:
    """Channels that were read together share one array of times, which saves work downstream."""
    places: dict[str, tuple[int, ...]] = {}
    columns: dict[str, list[Floats]] = defaultdict(list)
    for place, (channels, rows) in enumerate(pieces):
        for channel, column in zip(channels, _columns(rows), strict=True):
            places[channel] = (*places.get(channel, ()), place)
            columns[channel].append(column)
    timelines = {
        found: list(_timelines([pieces[place].rows for place in found]))
        for found in set(places.values())
    }
    runs: dict[int, Tracks] = defaultdict(dict)
    for channel, parts in columns.items():
        column = np.concatenate(parts) if len(parts) > 1 else parts[0]
        for number, (kept, time_s, interval_s) in enumerate(timelines[places[channel]]):
            runs[number][channel] = Track(time_s, column[kept], interval_s)
    return list(runs.values())


def _timelines(parts: list[NDArray[Any]]) -> Iterator[tuple[NDArray[np.intp], Floats, float]]:
    """For each run: which of these rows count, their times, and the latest interval."""
    marks, time_s, interval_s = (
        np.concatenate([rows[name] for rows in parts]) for name in ("mark", "time_s", "interval_s")
    )
    arrival = marks.argsort(kind="stable")
    (steps_back,) = (np.diff(time_s[arrival]) < -CLOCK_SKEW_S).nonzero()
    for order in np.split(arrival, steps_back + 1) if len(steps_back) else [arrival]:
        # After a small step back, the time that the clock repeats is already accounted for.
        reached_s = np.maximum.accumulate(time_s[order])
        later = np.ones(len(order), np.bool_)
        np.greater(reached_s[1:], reached_s[:-1], out=later[1:])
        yield order[later], reached_s[later], float(interval_s[order[later][-1]])
