"""Live readings in the order of their arrival: cheap to append, and replayed after a crash."""

import sys
from collections.abc import Iterator

import msgspec

from thermoledger.model.devices import Device
from thermoledger.store import codec
from thermoledger.store.database import Connection


class Entry(msgspec.Struct, array_like=True, gc=False):
    device: Device
    time_s: float
    values: dict[str, float]
    interval_s: float


class _Batch(msgspec.Struct, array_like=True):
    devices: list[Device]
    rows: list[tuple[int, float, dict[str, float], float]]


def append(connection: Connection, writer: str, entries: list[Entry]) -> None:
    devices = {entry.device.id: entry.device for entry in entries}
    places = {device_id: place for place, device_id in enumerate(devices)}
    rows = [(places[e.device.id], e.time_s, e.values, e.interval_s) for e in entries]
    data = codec.pack(_Batch(list(devices.values()), rows))
    connection.execute("INSERT INTO journal (writer, data) VALUES (?, ?)", (writer, data))


def batches(
    connection: Connection, writer: str, after: int = 0, limit: int | None = None
) -> Iterator[tuple[int, list[Entry]]]:
    """Each of a writer's batches after a position, oldest first, with its own position."""
    query = "SELECT id, data FROM journal WHERE writer = ? AND id > ? ORDER BY id LIMIT ?"
    for place, data in connection.execute(query, (writer, after, limit or sys.maxsize)):
        batch = codec.unpack(data, _Batch)
        yield place, [Entry(batch.devices[row[0]], *row[1:]) for row in batch.rows]


def positions(connection: Connection) -> dict[str, int]:
    """Each writer's latest position."""
    return dict(connection.execute("SELECT writer, max(id) FROM journal GROUP BY writer"))


def discard(connection: Connection, writer: str, up_to: int) -> None:
    connection.execute("DELETE FROM journal WHERE writer = ? AND id <= ?", (writer, up_to))
