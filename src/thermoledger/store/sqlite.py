"""The ledger in one file."""

import sqlite3
from collections.abc import Sequence
from pathlib import Path

from thermoledger.store import schema
from thermoledger.store.database import Connection, Database, first_column

_BUSY_TIMEOUT_S = 30
_MAX_WAL_BYTES = 32 << 20
_PAGE_BYTES = 4096


class SqliteDatabase(Database):
    shared = False
    _driver_error = sqlite3.Error

    def __init__(
        self, path: Path, *, name: str | None = None, max_bytes: int | None = None
    ) -> None:
        super().__init__(name or str(path))
        self._path = Path(path).absolute()
        self._max_bytes = max_bytes
        schema.prepare(self)

    def give_back_space(self) -> None:
        with self._connection() as connection:
            assert isinstance(connection, sqlite3.Connection)
            # Only a script runs this to its end: each step frees one page.
            connection.executescript("PRAGMA incremental_vacuum")

    def before_first_write(self) -> None:
        with self._connection() as connection:
            connection.execute("PRAGMA auto_vacuum=INCREMENTAL")
            connection.execute("PRAGMA journal_mode=WAL")

    def table_names(self, connection: Connection) -> set[str]:
        query = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT GLOB 'sqlite_*'"
        return set(first_column(connection.execute(query)))

    def _connect(self) -> Connection:
        connection = sqlite3.connect(
            self._path, timeout=_BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False
        )
        try:
            # FULL, because the boxes that most need their history lose power without warning.
            connection.execute("PRAGMA synchronous=FULL")
            connection.execute(f"PRAGMA journal_size_limit={_MAX_WAL_BYTES}")
            if self._max_bytes:
                connection.execute(f"PRAGMA max_page_count={self._max_bytes // _PAGE_BYTES}")
        except sqlite3.Error:
            connection.close()
            raise
        return connection

    def _begin_reading(self, connection: Connection) -> None:
        connection.execute("BEGIN")

    def _begin_writing(self, connection: Connection, locks: Sequence[str]) -> None:
        # SQLite has one lock for all writers, which covers any name.
        connection.execute("BEGIN IMMEDIATE")
