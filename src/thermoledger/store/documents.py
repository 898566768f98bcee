"""Small dated JSON records by kind and key: daily observations, maintenance, cooldowns."""

from collections.abc import Iterable
from typing import Any, Generic, NamedTuple, TypeVar

import msgspec

from thermoledger.store import damage
from thermoledger.store.database import Connection
from thermoledger.store.schema import documents

T = TypeVar("T")


class Document(NamedTuple, Generic[T]):
    key: str
    time_s: float
    body: T


def put(connection: Connection, kind: str, new: Iterable[Document[Any]]) -> None:
    """Replaces any document of the same kind, key and time."""
    rows = [(kind, key, time_s, msgspec.json.encode(body).decode()) for key, time_s, body in new]
    documents.upsert(connection, rows)


def find(
    connection: Connection,
    kind: str,
    shape: type[T],
    *,
    key: str | None = None,
    since_s: float | None = None,
    before_s: float | None = None,
) -> list[Document[T]]:
    """By key, then oldest first."""
    where, values = _matching(kind, key, since_s, before_s)
    query = f"SELECT key, time_s, body FROM documents WHERE {where} ORDER BY key, time_s"
    rows, decode = connection.execute(query, values), msgspec.json.Decoder(shape).decode
    found = []
    for own_key, time_s, body in rows:
        try:
            found.append(Document(own_key, time_s, decode(body)))
        except (msgspec.DecodeError, UnicodeDecodeError):
            damage.note(documents, kind, own_key, time_s)
    return found


def remove(
    connection: Connection,
    kind: str,
    *,
    key: str | None = None,
    since_s: float | None = None,
    before_s: float | None = None,
) -> None:
    where, values = _matching(kind, key, since_s, before_s)
    connection.execute(f"DELETE FROM documents WHERE {where}", values)


def _matching(
    kind: str, key: str | None, since_s: float | None, before_s: float | None
) -> tuple[str, list[object]]:
    offered = {"kind = ?": kind, "key = ?": key, "time_s >= ?": since_s, "time_s < ?": before_s}
    given = {condition: value for condition, value in offered.items() if value is not None}
    return " AND ".join(given), list(given.values())
