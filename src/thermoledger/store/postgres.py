"""The ledger in PostgreSQL, for fleets and for several servers."""

import logging
import re
from collections.abc import Iterable, Sequence
from urllib.parse import parse_qsl, unquote

import psycopg

from thermoledger.model.errors import ThermoledgerError
from thermoledger.store import partitions, schema
from thermoledger.store.database import Connection, Database, Result, Row, StoreError, first_column

log = logging.getLogger(__name__)

# A database that cannot be reached must fail within seconds, so that readings go to the spool.
_CONNECTION_DEFAULTS = {
    "application_name": "thermoledger",
    "connect_timeout": "4",
    "tcp_user_timeout": "4000",
    "keepalives_idle": "2",
    "keepalives_interval": "1",
}
# The time-outs end the transaction of a server that froze or was cut off, and so free its locks.
_BEGIN_READING = (
    "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;"
    "SET LOCAL idle_in_transaction_session_timeout = '5min'"
)
_BEGIN_WRITING = (
    "BEGIN ISOLATION LEVEL READ COMMITTED;"
    "SET LOCAL idle_in_transaction_session_timeout = '10s'; SET LOCAL lock_timeout = '30s'"
)
# Unlike libpq's own parser, this takes a password with a slash in it, and never quotes one back.
_URL = re.compile(
    r"(?P<scheme>postgres(?:ql)?)(?:\+\w+)?://(?:(?P<user>[^:/]*)(?::(?P<password>[^@]*))?@)?"
    r"(?P<place>(?:\[(?P<ipv6>[^/?]+)\]|(?P<host>[^/:?]+))?(?::(?P<port>\d+))?"
    r"(?:/(?P<dbname>[^?]*))?)(?:\?(?P<query>.*))?"
)


class _PostgresConnection:
    """Gives psycopg's connection the methods and the placeholders of sqlite3's."""

    def __init__(self, connection: psycopg.Connection) -> None:
        self._connection = connection

    def execute(self, sql: str, values: Row = (), /) -> Result:
        if not values:
            return self._connection.execute(sql)
        return self._connection.execute(_with_placeholders(sql), values)

    def executemany(self, sql: str, rows: Iterable[Row], /) -> None:
        self._connection.cursor().executemany(_with_placeholders(sql), rows)

    def commit(self) -> None:
        self._connection.commit()

    def rollback(self) -> None:
        self._connection.rollback()

    def close(self) -> None:
        self._connection.close()


def _with_placeholders(sql: str) -> str:
    return sql.replace("%", "%%").replace("?", "%s")


class PostgresDatabase(Database):
    shared = True
    _driver_error = psycopg.Error

    def __init__(self, url: str) -> None:
        given = _URL.fullmatch(url)
        if given is None:
            raise ThermoledgerError("the store must be a URL like postgresql://USER@HOST/DATABASE")
        parts = {key: given[key] for key in ("user", "password", "port", "dbname")}
        parts["host"] = given["ipv6"] or given["host"]
        self._parameters = (
            _CONNECTION_DEFAULTS
            | {key: unquote(part) for key, part in parts.items() if part}
            | dict(parse_qsl(given["query"] or ""))
        )
        login = f"{given['user']}{':***' if given['password'] else ''}@" if given["user"] else ""
        super().__init__(f"{given['scheme']}://{login}{given['place']}")
        schema.prepare(self)

    def drop_expired(self, now_s: float, keep_readings_s: int, keep_hours_s: int) -> None:
        for table, keep_s in (("readings", keep_readings_s), ("hour_summaries", keep_hours_s)):
            try:
                with self.writing("partitions") as connection:
                    partitions.rotate(connection, table, now_s, keep_s)
            except StoreError as error:
                # Rows still expire one by one, and the default partition takes any new ones.
                log.warning("left the partitions of %s as they are for now: %s", table, error)

    def table_names(self, connection: Connection) -> set[str]:
        query = (
            "SELECT relname FROM pg_class WHERE relkind IN ('r', 'p') AND pg_table_is_visible(oid)"
        )
        return set(first_column(connection.execute(query)))

    def _connect(self) -> Connection:
        target = psycopg.conninfo.make_conninfo("", **self._parameters)
        connection = psycopg.connect(target, autocommit=True)
        # A pooler, such as PgBouncer, makes up the process id that it announces. It may run each
        # transaction on another server connection, where a prepared statement would be unknown.
        if connection.execute("SELECT pg_backend_pid()").fetchone() != (
            connection.info.backend_pid,
        ):
            connection.prepare_threshold = None
        return _PostgresConnection(connection)

    def _begin_reading(self, connection: Connection) -> None:
        connection.execute(_BEGIN_READING)

    def _begin_writing(self, connection: Connection, locks: Sequence[str]) -> None:
        connection.execute(_BEGIN_WRITING)
        for lock in locks:
            connection.execute(
                "SELECT pg_advisory_xact_lock(hashtextextended(?, 0))", (f"thermoledger {lock}",)
            )
