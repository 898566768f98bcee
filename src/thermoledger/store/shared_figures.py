"""Figures that one server has worked out, for the others. A cache: nothing here is history."""

from collections.abc import Mapping
from typing import TypeVar

from thermoledger.store import codec
from thermoledger.store.database import Connection
from thermoledger.store.leases import database_now_s
from thermoledger.store.schema import shared_figures

_Entry = TypeVar("_Entry")
# A row can be dated a little before its transaction commits.
_OVERLAP_S = 3.0


def publish(connection: Connection, server: str, by_device: Mapping[str, object]) -> None:
    now_s = database_now_s(connection)
    rows = [
        (device_id, server, now_s, codec.pack(entry))
        for device_id, entry in sorted(by_device.items())
    ]
    shared_figures.upsert(connection, rows)


def from_others(
    connection: Connection, server: str, since_s: float, shape: type[_Entry]
) -> tuple[list[_Entry], float]:
    """What other servers wrote since then, and the `since_s` to ask with next time."""
    now_s = database_now_s(connection)
    query = "SELECT data FROM shared_figures WHERE server != ? AND written_s > ?"
    rows = connection.execute(query, (server, since_s - _OVERLAP_S))
    return [codec.unpack(data, shape) for (data,) in rows], now_s
