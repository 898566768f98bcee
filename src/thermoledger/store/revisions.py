"""Which devices' stored history has changed other than by live readings, so that servers follow.

One counter numbers the changes. Each device keeps the number of its latest.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

from thermoledger.store import documents
from thermoledger.store.database import Connection
from thermoledger.store.documents import Document

KINDS = _COUNTER, _LATEST, _FORGOTTEN = "revision_count", "revision", "forgotten"

# The row stays locked until the commit, so numbers become visible in their order.
_NEXT_NUMBER = (
    f"INSERT INTO documents (kind, key, time_s, body) VALUES ('{_COUNTER}', '', 0, '1') "
    "ON CONFLICT (kind, key, time_s) "
    "DO UPDATE SET body = CAST(CAST(documents.body AS BIGINT) + 1 AS TEXT) RETURNING body"
)


@dataclass(frozen=True, slots=True)
class Forgotten:
    """A period that was removed, which servers must drop from the readings that they hold."""

    device_ids: frozenset[str]
    since_s: float
    until_s: float

    @classmethod
    def of(cls, device_ids: Iterable[str], since_s: float, until_s: float) -> "Forgotten":
        # JSON has no infinity.
        largest = math.nextafter(math.inf, 0)
        return cls(frozenset(device_ids), max(since_s, -largest), min(until_s, largest))


def note(connection: Connection, device_ids: Iterable[str]) -> None:
    """Call it last in the transaction that makes the change."""
    if changed := sorted(set(device_ids)):
        number = int(connection.execute(_NEXT_NUMBER).fetchall()[0][0])
        documents.put(connection, _LATEST, [Document(each, 0.0, number) for each in changed])


def note_forgotten(connection: Connection, forgotten: Forgotten) -> None:
    note(connection, forgotten.device_ids)
    documents.put(connection, _FORGOTTEN, [Document("", float(latest(connection)), forgotten)])


def forgotten_since(connection: Connection, number: int) -> list[Document[Forgotten]]:
    """Each has its revision's number for a time."""
    return documents.find(connection, _FORGOTTEN, Forgotten, key="", since_s=number + 1)


def latest(connection: Connection) -> int:
    return sum(found.body for found in documents.find(connection, _COUNTER, int))


def since(connection: Connection, number: int) -> tuple[set[str], int]:
    """The devices changed after that number, and the number to ask with next time."""
    newest = latest(connection)
    if newest == number:
        return set(), newest
    if newest < number:  # the ledger was put back to an earlier state
        number = 0
    return {d.key for d in documents.find(connection, _LATEST, int) if d.body > number}, newest
