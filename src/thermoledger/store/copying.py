"""Copying a whole ledger from one database to another: backups, restores and moves."""

from collections.abc import Callable, Iterator

from thermoledger.model.errors import ThermoledgerError
from thermoledger.store import journal, revisions, schema
from thermoledger.store.database import Connection, Database, first_column, placeholders
from thermoledger.store.schema import Table

_HISTORY = (schema.devices, schema.readings, schema.summaries, schema.events, schema.documents)
_ROWS_AT_A_TIME = 200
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
        tables = (*_HISTORY, schema.journal)
        total = sum(old.execute(f"SELECT count(*) FROM {t.name}").fetchone()[0] for t in tables)
        done = 0
        for table in tables:
            for count in _copy_table(old, new, table):
                done += count
                progress(done / total)
        revisions.note(new, device_ids)
    return len(device_ids)


def _device_ids(connection: Connection) -> set[str]:
    return set(first_column(connection.execute("SELECT id FROM devices")))


def _copy_table(old: Connection, new: Connection, table: Table) -> Iterator[int]:
    key = ", ".join(table.key)
    every_row = f"SELECT {', '.join(table.columns)} FROM {table.name}"
    one_page = f"ORDER BY {key} LIMIT {_ROWS_AT_A_TIME}"
    next_page = f"{every_row} WHERE ({key}) > ({placeholders(table.key)}) {one_page}"
    rows = old.execute(f"{every_row} {one_page}").fetchall()
    while rows:
        if table is schema.journal:
            new.executemany(
                "INSERT INTO journal (writer, data) VALUES (?, ?)",
                [(f"{_COPIED_WRITER} {writer}", data) for _, writer, data in rows],
            )
        elif table is schema.documents:
            table.upsert(new, [row for row in rows if row[0] not in _KINDS_OF_ONE_DATABASE])
        else:
            table.upsert(new, rows)
        yield len(rows)
        rows = old.execute(next_page, rows[-1][: len(table.key)]).fetchall()
