"""The journal of what is still to be undone in gateways."""

from thermoledger.control.cluster.workers import Hold
from thermoledger.store import documents
from thermoledger.store.database import Database

KIND = "gateway_undo"


def load_holds(database: Database) -> list[Hold]:
    with database.reading() as connection:
        return [found.body for found in documents.find(connection, KIND, Hold)]


def store_hold(database: Database, hold: Hold) -> None:
    with database.writing() as connection:
        documents.put(connection, KIND, [documents.Document(_key(hold), 0.0, hold)])


def remove_hold(database: Database, hold: Hold) -> None:
    with database.writing() as connection:
        documents.remove(connection, KIND, key=_key(hold))


def _key(hold: Hold) -> str:
    return f"{hold.kind} {hold.gateway_url} {hold.worker_url}"
