"""Cooldowns in the store. Every change is made under one lock, so limits hold across servers."""

import logging
from collections.abc import Callable

from thermoledger.control.cooldown.planner import Change, Cooldown
from thermoledger.store import documents, events
from thermoledger.store.database import Connection, Database

log = logging.getLogger(__name__)

KIND = "cooldown"


def load_cooldowns(database: Database) -> list[Cooldown]:
    with database.reading() as connection:
        return _find(connection)


def change_cooldowns(database: Database, decide: Callable[[list[Cooldown]], Change]) -> Change:
    """Store what `decide` makes of the stored cooldowns, with its events: all or nothing."""
    with database.writing(KIND) as connection:
        change = decide(_find(connection))
        documents.remove(connection, KIND)
        documents.put(
            connection,
            KIND,
            [documents.Document(each.device_id, each.started_s, each) for each in change.cooldowns],
        )
        events.add(connection, change.events)
    for event in change.events:
        log.info("cooldown of %r, %s: %r", event.device_ids[0], event.code, event.reason)
    return change


def _find(connection: Connection) -> list[Cooldown]:
    return [document.body for document in documents.find(connection, KIND, Cooldown)]
