"""Live readings in the order of their arrival: cheap to append, and replayed after a crash.

A row holds one flush, and can be read without any other row.
"""

import heapq
import time
from collections.abc import Iterator, Mapping, Sequence
from itertools import compress

import msgspec
import numpy as np

from thermoledger.model.batches import Batch
from thermoledger.model.devices import Device
from thermoledger.store import codec, damage, documents, schema, verifying
from thermoledger.store.batching import BatchBuilder
from thermoledger.store.database import Connection
from thermoledger.store.documents import Document
from thermoledger.store.revisions import Forgotten

TRIMMED_KIND = "journal_trimmed"
_ROWS_AT_A_TIME = 32
_MAX_REMEMBERED_DEVICES = 250_000

_PAGE = "SELECT id, data FROM journal WHERE writer = ? AND id > ? ORDER BY id LIMIT ?"


class _Columns(msgspec.Struct, array_like=True, gc=False):
    channels: tuple[str, ...]
    devices: list[bytes]  # each encoded alone, so that a reader decodes a device only once
    numbers: bytes  # float64 columns: time, interval, then each channel


class _Flush(msgspec.Struct):
    batches: list[_Columns]


# Devices, and for each reading its device's place, time, values and interval.
_Format1Flush = tuple[list[Device], list[tuple[int, float, dict[str, float], float]]]


class _DecodedDevices(dict[bytes, Device]):
    def __missing__(self, data: bytes) -> Device:
        if len(self) >= _MAX_REMEMBERED_DEVICES:
            self.clear()
        device = self[data] = msgspec.msgpack.decode(data, type=Device)
        return device


_decoded = _DecodedDevices()


def append(connection: Connection, writer: str, batches: Sequence[Batch]) -> int:
    """Returns the new row's position."""
    data = _packed(batches)
    added = "INSERT INTO journal (writer, data) VALUES (?, ?) RETURNING id"
    position: int = connection.execute(added, (writer, data)).fetchall()[0][0]
    return position


def read(connection: Connection, writer: str, after: int = 0) -> Iterator[tuple[int, list[Batch]]]:
    """Each of a writer's rows after a position, oldest first, with its own position.

    A damaged row has no batches.
    """
    while True:
        page = connection.execute(_PAGE, (writer, after, _ROWS_AT_A_TIME)).fetchall()
        for after, data in page:
            try:
                batches = _batches(data)
            except codec.DamagedError:
                damage.note(schema.journal, after)
                batches = []
            yield after, batches
        if len(page) < _ROWS_AT_A_TIME:
            return


def read_all(
    connection: Connection, latest: Mapping[str, int], after: Mapping[str, int]
) -> Iterator[tuple[str, int, list[Batch]]]:
    """The rows of the writers in `latest`, past their positions in `after`, as they were added."""

    def rows_of(writer: str) -> Iterator[tuple[str, int, list[Batch]]]:
        return ((writer, *row) for row in read(connection, writer, after.get(writer, 0)))

    ahead = [writer for writer, position in latest.items() if position > after.get(writer, 0)]
    return heapq.merge(*map(rows_of, ahead), key=lambda row: row[1])


def positions(connection: Connection) -> dict[str, int]:
    """The latest position of each writer that has rows."""
    return dict(connection.execute("SELECT writer, max(id) FROM journal GROUP BY writer"))


def trim(connection: Connection, writer: str, up_to: int) -> None:
    """Remove rows that are folded, and leave word of it for those who follow this writer."""
    for record in [each for each in damage.met.copy() if each.table is schema.journal]:
        row = schema.journal.row(connection, record.key)
        if row and row[1] == writer and row[0] <= up_to and not codec.is_whole(row[2]):
            verifying.set_aside(connection, record, time.time())
    folded = "DELETE FROM journal WHERE writer = ? AND id <= ?"
    if connection.execute(folded, (writer, up_to)).rowcount:
        documents.put(connection, TRIMMED_KIND, [Document(writer, 0.0, up_to)])


def forget(connection: Connection, forgotten: Forgotten) -> None:
    """Rewrite the rows that hold any of these readings. Each keeps its position."""
    for writer in positions(connection):
        for position, batches in read(connection, writer):
            left = [_without(batch, forgotten) for batch in batches]
            if any(new is not old for new, old in zip(left, batches, strict=True)):
                data = _packed([batch for batch in left if batch.devices])
                connection.execute("UPDATE journal SET data = ? WHERE id = ?", (data, position))


def trimmed(connection: Connection) -> dict[str, int]:
    """The position up to which each writer's rows were folded and removed."""
    return {found.key: found.body for found in documents.find(connection, TRIMMED_KIND, int)}


def _without(batch: Batch, forgotten: Forgotten) -> Batch:
    gone = np.array([device.id in forgotten.device_ids for device in batch.devices])
    gone &= (batch.time_s >= forgotten.since_s) & (batch.time_s < forgotten.until_s)
    if not gone.any():
        return batch
    kept = ~gone
    devices = list(compress(batch.devices, kept))
    return Batch(
        batch.channels, devices, batch.time_s[kept], batch.interval_s[kept], batch.values[kept]
    )


def _packed(batches: Sequence[Batch]) -> bytes:
    return codec.pack(_Flush([_columns(batch) for batch in batches]))


def _columns(batch: Batch) -> _Columns:
    numbers = np.vstack([batch.time_s, batch.interval_s, batch.values.T]).astype("<f8", copy=False)
    devices = list(map(msgspec.msgpack.Encoder().encode, batch.devices))
    return _Columns(batch.channels, devices, numbers.tobytes())


def _batches(data: bytes) -> list[Batch]:
    flush: _Flush | _Format1Flush = codec.unpack(data, _Flush | _Format1Flush)  # type: ignore[arg-type]
    if isinstance(flush, _Flush):
        return [_batch(columns) for columns in flush.batches]
    devices, rows = flush
    builder = BatchBuilder()
    for place, time_s, values, interval_s in rows:
        builder.add(devices[place], time_s, values, interval_s)
    return builder.batches()


def _batch(columns: _Columns) -> Batch:
    numbers = np.frombuffer(columns.numbers, "<f8").reshape(-1, len(columns.devices))
    devices = list(map(_decoded.__getitem__, columns.devices))
    return Batch(columns.channels, devices, numbers[0], numbers[1], numbers[2:].T)
