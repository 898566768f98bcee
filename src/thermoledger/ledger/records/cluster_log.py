"""What was done to a cluster, and where an operator has paused it."""

import logging
from collections.abc import Sequence

from thermoledger.control.cluster.marks import EVENT_KIND
from thermoledger.model.events import Event
from thermoledger.store import documents, events
from thermoledger.store.database import Database

log = logging.getLogger(__name__)

KIND = EVENT_KIND
EVERYWHERE = "*"
_PAUSE = "cluster_pause"


def record(database: Database, new: Sequence[Event]) -> None:
    for event in new:
        log.info("%s: %r", event.code, event.reason)
    if new:
        with database.writing() as connection:
            events.add(connection, new)


def latest(database: Database, limit: int) -> list[Event]:
    with database.reading() as connection:
        return events.find(connection, kinds=[KIND], limit=limit)


def paused(database: Database) -> set[str]:
    """The names of nodes, or EVERYWHERE."""
    with database.reading() as connection:
        return {found.key for found in documents.find(connection, _PAUSE, bool)}


def pause(database: Database, names: Sequence[str]) -> None:
    """With no names, everywhere."""
    new = [documents.Document(name, 0.0, True) for name in set(names) or [EVERYWHERE]]
    with database.writing() as connection:
        documents.put(connection, _PAUSE, new)


def resume(database: Database, names: Sequence[str]) -> None:
    """With no names, everywhere."""
    with database.writing() as connection:
        if not names:
            documents.remove(connection, _PAUSE)
        for name in names:
            documents.remove(connection, _PAUSE, key=name)
