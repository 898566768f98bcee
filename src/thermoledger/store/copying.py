"""Copying a whole ledger from one database to another: backups, restores and moves."""

from collections.abc import Callable

from thermoledger.model.errors import ThermoledgerError
from thermoledger.store import journal, revisions, schema
from thermoledger.store.database import Connection, Database, Row, first_column
from thermoledger.store.schema import Table

_KINDS_OF_ONE_DATABASE = (*revisions.KINDS, journal.TRIMMED_KIND)
# No server has this name, so the first to run folds these readings in.
_COPIED_WRITER = "copied"


def copy_ledger(source: Database, target: Database, progress: Callable[[float], None]) -> int:
    """One moment of the source, all or nothing. Returns the number of devices.

    The target may hold other devices, so that the ledgers of several hosts can be put together.
    """
    with source.reading() as old, target.writing("copy") as new:
        device_ids = _device_ids(old)
        if common := device_ids & _device_ids(new):
            raise ThermoledgerError(
                f"{target.name} already has {len(common)} of these devices, such as "
                f"{min(common)}; nothing was changed. Copy into an empty ledger."
            )
        for table, rows in schema.all_rows(old, progress):
            _insert(new, table, rows)
        revisions.note(new, device_ids)
    return len(device_ids)


def _device_ids(connection: Connection) -> set[str]:
    return set(first_column(connection.execute("SELECT id FROM devices")))


def _insert(connection: Connection, table: Table, rows: list[Row]) -> None:
    if table is schema.journal:
        connection.executemany(
            "INSERT INTO journal (writer, data) VALUES (?, ?)",
            [(f"{_COPIED_WRITER} {writer}", data) for _, writer, data in rows],
        )
    elif table is schema.documents:
        table.upsert(connection, [row for row in rows if row[0] not in _KINDS_OF_ONE_DATABASE])
    else:
        table.upsert(connection, rows)
