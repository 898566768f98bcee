"""Transactions and plain SQL, in the form that both SQLite and PostgreSQL give them."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from thermoledger.model.errors import ThermoledgerError

Row = Sequence[Any]

_MAX_IDLE_CONNECTIONS = 8


class StoreError(ThermoledgerError):
    """The store cannot be used right now: a full disk, say. What it held is intact."""


class Result(Protocol):
    @property
    def rowcount(self) -> int: ...

    def fetchone(self) -> Any: ...

    def fetchall(self) -> list[Any]: ...

    def __iter__(self) -> Iterator[Any]: ...


class Connection(Protocol):
    """A connection as sqlite3 defines it. Values go in as `?`, never as text."""

    def execute(self, sql: str, values: Row = (), /) -> Result: ...

    def executemany(self, sql: str, rows: Iterable[Row], /) -> object: ...

    def commit(self) -> None: ...

    def rollback(self) -> None: ...

    def close(self) -> None: ...


class Database(ABC):
    shared: bool  # whether several servers may use it at once
    _driver_error: type[Exception]

    def __init__(self, name: str) -> None:
        self.name = name
        self._idle: list[Connection] = []
        self._idle_lock = threading.Lock()

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        """A consistent view, which blocks no writer."""
        with self._connection() as connection:
            self._begin_reading(connection)
            yield connection
            connection.commit()

    @contextmanager
    def writing(self, *locks: str) -> Iterator[Connection]:
        """All or nothing. Writers that name the same lock take turns, across processes too."""
        with self._connection() as connection:
            self._begin_writing(connection, sorted(locks))
            yield connection
            connection.commit()

    def close(self) -> None:
        """Close the idle connections. A later transaction opens a new one."""
        with self._idle_lock:
            idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()

    def drop_expired(self, now_s: float, keep_readings_s: int, keep_hours_s: int) -> None:  # noqa: B027
        """Remove in bulk whatever can be, before each device's rows are deleted one by one."""

    def give_back_space(self) -> None:  # noqa: B027
        """Return the space of deleted rows to the file system, where that takes asking."""

    def before_first_write(self) -> None:  # noqa: B027
        """Set whatever must be set outside a transaction, before any table is made."""

    def structural_faults(self) -> list[str]:
        """Damage to the database itself, where it has a way to look for that."""
        return []

    def _explained(self, error: Exception) -> str:
        return str(error).partition("\n")[0]

    @abstractmethod
    def table_names(self, connection: Connection) -> set[str]: ...

    @abstractmethod
    def _connect(self) -> Connection: ...

    @abstractmethod
    def _begin_reading(self, connection: Connection) -> None: ...

    @abstractmethod
    def _begin_writing(self, connection: Connection, locks: Sequence[str]) -> None: ...

    @contextmanager
    def _connection(self) -> Iterator[Connection]:
        try:
            with self._idle_lock:
                idle = self._idle.pop() if self._idle else None
            connection = idle or self._connect()
            try:
                yield connection
            except BaseException:
                self._abandon(connection)
                raise
            self._keep(connection)
        except self._driver_error as error:
            raise StoreError(f"{self.name}: {self._explained(error)}") from error

    def _abandon(self, connection: Connection) -> None:
        try:
            connection.rollback()
        except self._driver_error:
            # The server has gone, so the idle connections to it are dead too.
            with suppress(self._driver_error):
                connection.close()
            self.close()
        else:
            self._keep(connection)

    def _keep(self, connection: Connection) -> None:
        with self._idle_lock:
            if len(self._idle) < _MAX_IDLE_CONNECTIONS:
                self._idle.append(connection)
                return
        connection.close()


def first_column(result: Result) -> list[Any]:
    return [row[0] for row in result]


def placeholders(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))
