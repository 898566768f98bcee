"""Which devices' stored history has changed other than by live readings, so that servers follow.

One counter numbers the changes. Each device keeps the number of its latest.
"""

from collections.abc import Iterable

from thermoledger.store import documents
from thermoledger.store.database import Connection
from thermoledger.store.documents import Document

KINDS = _COUNTER, _LATEST = "revision_count", "revision"

# The row stays locked until the commit, so numbers become visible in their order.
_NEXT_NUMBER = (
    f"INSERT INTO documents (kind, key, time_s, body) VALUES ('{_COUNTER}', '', 0, '1') "
    "ON CONFLICT (kind, key, time_s) "
    "DO UPDATE SET body = CAST(CAST(documents.body AS BIGINT) + 1 AS TEXT) RETURNING body"
)


def note(connection: Connection, device_ids: Iterable[str]) -> None:
    """Call it last in the transaction that makes the change."""
    if changed := sorted(set(device_ids)):
        number = int(connection.execute(_NEXT_NUMBER).fetchall()[0][0])
        documents.put(connection, _LATEST, [Document(each, 0.0, number) for each in changed])


def since(connection: Connection, number: int) -> tuple[set[str], int]:
    """The devices changed after that number, and the number to ask with next time."""
    latest = sum(found.body for found in documents.find(connection, _COUNTER, int))
    if latest == number:
        return set(), latest
    if latest < number:  # the ledger was put back to an earlier state
        number = 0
    return {d.key for d in documents.find(connection, _LATEST, int) if d.body > number}, latest
