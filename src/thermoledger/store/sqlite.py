"""The ledger in one file."""

import contextlib
import shutil
import sqlite3
from collections.abc import Sequence
from pathlib import Path

from thermoledger.model.errors import ThermoledgerError
from thermoledger.store import schema
from thermoledger.store.database import Connection, Database, StoreError, first_column
from thermoledger.store.drafts import drafting

_BUSY_TIMEOUT_S = 30
_MAX_WAL_BYTES = 32 << 20
_PAGE_BYTES = 4096
_SMALLEST_DATABASE_BYTES = 512
_FULL_DISK_BYTES = 256 << 10
_CANNOT_WRITE = (
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_CANTOPEN,
)


class SqliteDatabase(Database):
    shared = False
    _driver_error = sqlite3.Error

    def __init__(
        self,
        path: Path,
        *,
        name: str | None = None,
        max_bytes: int | None = None,
        read_only: bool = False,
    ) -> None:
        """Read-only, it leaves the file in its format, and needs no room on the file's disk."""
        super().__init__(name or str(path))
        self._path = Path(path).absolute()
        self._max_bytes = max_bytes
        self._read_only = read_only
        schema.prepare(self, read_only=read_only)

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

    def structural_faults(self) -> list[str]:
        with self.reading() as connection:
            said = first_column(connection.execute("PRAGMA integrity_check(5)"))
        return [] if said == ["ok"] else [" ".join(fault.split()) for fault in said]

    def _connect(self) -> Connection:
        uri = self._path.as_uri()
        if self._read_only:
            # With no log to replay, an immutable file is read without making a file beside it.
            uri += "?mode=ro" if _size(Path(f"{self._path}-wal")) else "?immutable=1"
        connection = sqlite3.connect(
            uri, uri=True, timeout=_BUSY_TIMEOUT_S, isolation_level=None, check_same_thread=False
        )
        # Damaged text must spoil its own record only, not the whole query.
        connection.text_factory = lambda text: text.decode(errors="replace")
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

    def _explained(self, error: Exception) -> str:
        if _code(error) in _CANNOT_WRITE:
            with contextlib.suppress(OSError):
                if shutil.disk_usage(self._path.parent).free < _FULL_DISK_BYTES:
                    return "the disk is full"
        if _code(error) == sqlite3.SQLITE_CORRUPT:
            return f"{error}; restore a backup into an empty state directory"
        return str(error)

    def _begin_reading(self, connection: Connection) -> None:
        connection.execute("BEGIN")

    def _begin_writing(self, connection: Connection, locks: Sequence[str]) -> None:
        # SQLite has one lock for all writers, which covers any name.
        connection.execute("BEGIN IMMEDIATE")


def open_file(path: Path, *, must_write: bool) -> SqliteDatabase:
    """A ledger's file, made if there is none. One that cannot be written may still be read."""
    if not path.exists():
        # It appears whole, so an empty file can only be one that has lost its content.
        with drafting(path.resolve()) as draft:
            SqliteDatabase(draft, name=str(path)).close()
    if (size := _size(path)) < _SMALLEST_DATABASE_BYTES:
        raise ThermoledgerError(
            f"{path} has been cut to {size} bytes, so its history is gone. Remove it, and then "
            "`thermoledger restore` a backup or start anew."
        )
    try:
        return SqliteDatabase(path)
    except StoreError as error:
        if must_write or _code(error.__cause__) not in _CANNOT_WRITE:
            raise
    return SqliteDatabase(path, read_only=True)


def _code(error: BaseException | None) -> int:
    """SQLite's primary result code."""
    return int(getattr(error, "sqlite_errorcode", 0)) & 0xFF


def _size(path: Path) -> int:
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
