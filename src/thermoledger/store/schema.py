"""The tables, and the steps that bring an older format up to date."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from thermoledger.model.errors import ThermoledgerError
from thermoledger.store.database import Connection, Database, Row, placeholders

_ROWS_AT_A_TIME = 200
_TEXT = "TEXT NOT NULL"
_TIME = "DOUBLE PRECISION NOT NULL"
_WHOLE = "INTEGER NOT NULL"
_BIG_WHOLE = "BIGINT NOT NULL"
# The two databases spell these differently.
_BYTES = "{bytes} NOT NULL"
_SERIAL_KEY = "{serial_key}"
_SQLITE_WORDS = {"bytes": "BLOB", "serial_key": "INTEGER NOT NULL PRIMARY KEY AUTOINCREMENT"}
_POSTGRES_WORDS = {"bytes": "BYTEA", "serial_key": "BIGSERIAL PRIMARY KEY"}


class Table:
    """The first `key_length` columns are the primary key."""

    def __init__(self, name: str, key_length: int, /, **columns: str) -> None:
        self.name = name
        self.columns = tuple(columns)
        self.key = self.columns[:key_length]
        self._types = columns
        self._select = f"SELECT {', '.join(columns)} FROM {name}"
        self._by_key = "WHERE " + " AND ".join(f"{column} = ?" for column in self.key)

    def upsert(self, connection: Connection, rows: Sequence[Row]) -> None:
        """Add rows, each with every column in order. One with a known key replaces the old one."""
        if rows:
            connection.executemany(self._upsert_sql, rows)

    def row(self, connection: Connection, key: Row) -> Row | None:
        found: Row | None = connection.execute(f"{self._select} {self._by_key}", key).fetchone()
        return found

    def delete(self, connection: Connection, key: Row) -> None:
        connection.execute(f"DELETE FROM {self.name} {self._by_key}", key)

    def pages(self, connection: Connection) -> Iterator[list[Row]]:
        """Every row, in the order of the key, a few at a time."""
        key = ", ".join(self.key)
        one_page = f"ORDER BY {key} LIMIT {_ROWS_AT_A_TIME}"
        next_page = f"{self._select} WHERE ({key}) > ({placeholders(self.key)}) {one_page}"
        rows = connection.execute(f"{self._select} {one_page}").fetchall()
        while rows:
            yield rows
            rows = connection.execute(next_page, rows[-1][: len(self.key)]).fetchall()

    def definition(self, words: dict[str, str]) -> str:
        parts = [f"{name} {kind.format_map(words)}" for name, kind in self._types.items()]
        if self.key and _SERIAL_KEY not in self._types.values():
            parts.append(f"PRIMARY KEY ({', '.join(self.key)})")
        return f"{self.name} ({', '.join(parts)})"

    @cached_property
    def _upsert_sql(self) -> str:
        changes = ", ".join(f"{name} = excluded.{name}" for name in self.columns[len(self.key) :])
        return (
            f"INSERT INTO {self.name} ({', '.join(self.columns)}) "
            f"VALUES ({placeholders(self.columns)}) "
            f"ON CONFLICT ({', '.join(self.key)}) DO UPDATE SET {changes}"
        )


ledger_format = Table("ledger_format", 0, version=_WHOLE)
devices = Table("devices", 1, id=_TEXT, description=_TEXT, first_s=_TIME, last_s=_TIME)
# Every reading of one device in one hour.
readings = Table("readings", 2, device_id=_TEXT, start_s=_BIG_WHOLE, data=_BYTES)
summaries = Table(
    "summaries",
    3,
    device_id=_TEXT,
    span_s=_WHOLE,
    start_s=_BIG_WHOLE,
    first_s=_TIME,
    last_s=_TIME,
    data=_BYTES,
)
# Live readings, from the moment they are taken until they are folded into their hour.
journal = Table("journal", 1, id=_SERIAL_KEY, writer=_TEXT, data=_BYTES)
events = Table(
    "events", 1, digest=_TEXT, time_s=_TIME, kind=_TEXT, host="TEXT", device_ids=_TEXT, body=_TEXT
)
documents = Table("documents", 3, kind=_TEXT, key=_TEXT, time_s=_TIME, body=_TEXT)
leases = Table("leases", 1, server=_TEXT, renewed_s=_TIME, offer=_TEXT, targets=_BYTES)
shared_figures = Table(
    "shared_figures", 1, device_id=_TEXT, server=_TEXT, written_s=_TIME, data=_BYTES
)

# What a backup holds. The rest belongs to the servers that are running.
HISTORY = (devices, readings, summaries, events, documents, journal)
_TABLES = (
    ledger_format,
    devices,
    readings,
    summaries,
    journal,
    events,
    documents,
    leases,
    shared_figures,
)
_INDEXES = (
    "journal_by_writer ON journal (writer, id)",
    "events_by_time ON events (time_s)",
    "events_by_kind ON events (kind, time_s)",
    "ix_shared_figures_written_s ON shared_figures (written_s)",
)
_POSTGRES_PARTITIONING = {
    readings: " PARTITION BY RANGE (start_s)",
    summaries: " PARTITION BY LIST (span_s)",
}
_POSTGRES_PARTITIONS = (
    "readings_other PARTITION OF readings DEFAULT",
    "lasting_summaries PARTITION OF summaries DEFAULT",
    "hour_summaries PARTITION OF summaries FOR VALUES IN (3600) PARTITION BY RANGE (start_s)",
    "hour_summaries_other PARTITION OF hour_summaries DEFAULT",
)


def _to_format_2(_: Connection) -> None:
    """Format 2 adds a columnar journal row, and a column of floats for very large values.

    Every record of format 1 is still read, so none is rewritten. The new number keeps out the
    releases that could not read the new records.
    """


# MIGRATIONS[n] turns format n + 1 into format n + 2.
MIGRATIONS: tuple[Callable[[Connection], None], ...] = (_to_format_2,)


def current_format() -> int:
    return len(MIGRATIONS) + 1


def all_rows(
    connection: Connection, progress: Callable[[float], None]
) -> Iterator[tuple[Table, list[Row]]]:
    counts = (connection.execute(f"SELECT count(*) FROM {t.name}").fetchone()[0] for t in HISTORY)
    total, done = sum(counts), 0
    for table in HISTORY:
        for rows in table.pages(connection):
            yield table, rows
            done += len(rows)
            progress(done / total)


def prepare(database: Database, *, read_only: bool = False) -> None:
    """Create or migrate the tables. If that is refused, the database is closed untouched."""
    try:
        with database.reading() as connection:
            version = _stored_format(database, connection)
        if read_only and version is None:
            raise ThermoledgerError(f"{database.name} holds no ledger")
        # Every format so far can be read as it is.
        if version != current_format() and not read_only:
            database.before_first_write()
            with database.writing("format") as connection:
                _bring_up_to_date(database, connection)
    except BaseException:
        database.close()
        raise


def _stored_format(database: Database, connection: Connection) -> int | None:
    """None for an empty database. Refuses one that this release must not touch."""
    names = database.table_names(connection)
    if ledger_format.name not in names:
        # A PostgreSQL database may hold other programs' tables beside ours. A file may not.
        if names & {table.name for table in _TABLES} or (names and not database.shared):
            raise ThermoledgerError(
                f"{database.name} is some other program's database; it was not changed"
            )
        return None
    version: int = connection.execute("SELECT version FROM ledger_format").fetchone()[0]
    if version > current_format():
        raise ThermoledgerError(
            f"{database.name} has format {version}, and this release reads up to "
            f"{current_format()}. It was not changed; upgrade thermoledger."
        )
    return version


def _bring_up_to_date(database: Database, connection: Connection) -> None:
    """Runs in the caller's transaction, so a failed migration leaves the old format whole."""
    version = _stored_format(database, connection)
    if version is None:
        _create_tables(connection, postgres=database.shared)
        connection.execute("INSERT INTO ledger_format VALUES (?)", (current_format(),))
        return
    for migrate in MIGRATIONS[version - 1 :]:
        migrate(connection)
    connection.execute("UPDATE ledger_format SET version = ?", (current_format(),))


def _create_tables(connection: Connection, *, postgres: bool) -> None:
    for table in _TABLES:
        definition = table.definition(_POSTGRES_WORDS if postgres else _SQLITE_WORDS)
        partitioning = _POSTGRES_PARTITIONING.get(table, "") if postgres else ""
        connection.execute(f"CREATE TABLE {definition}{partitioning}")
    for index in _INDEXES:
        connection.execute(f"CREATE INDEX {index}")
    for partition in _POSTGRES_PARTITIONS if postgres else ():
        connection.execute(f"CREATE TABLE {partition}")
