"""Which servers are alive, and which targets each could read. PostgreSQL's clock decides."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass

from thermoledger.store import codec
from thermoledger.store.database import Connection
from thermoledger.store.schema import leases

_NOW_S = "CAST(EXTRACT(epoch FROM clock_timestamp()) AS DOUBLE PRECISION)"
_FORGET_AFTER_S = 86400


@dataclass(frozen=True, slots=True)
class Lease:
    server: str
    offer: str  # changes whenever its targets do
    silent_s: float


def database_now_s(connection: Connection) -> float:
    return float(connection.execute(f"SELECT {_NOW_S}").fetchone()[0])


def renew(connection: Connection, server: str, targets: Iterable[str]) -> None:
    names = sorted(targets)
    offer = hashlib.blake2b("\n".join(names).encode(), digest_size=12).hexdigest()
    unchanged = f"UPDATE leases SET renewed_s = {_NOW_S} WHERE server = ? AND offer = ?"
    if not connection.execute(unchanged, (server, offer)).rowcount:
        now_s = database_now_s(connection)
        leases.upsert(connection, [(server, now_s, offer, codec.pack(names))])
        connection.execute("DELETE FROM leases WHERE renewed_s < ?", (now_s - _FORGET_AFTER_S,))


def release(connection: Connection, server: str) -> None:
    connection.execute("DELETE FROM leases WHERE server = ?", (server,))


def load_all(connection: Connection) -> list[Lease]:
    query = f"SELECT server, offer, {_NOW_S} - renewed_s FROM leases ORDER BY server"
    return [Lease(*row) for row in connection.execute(query)]


def targets(connection: Connection, server: str) -> set[str]:
    row = connection.execute("SELECT targets FROM leases WHERE server = ?", (server,)).fetchone()
    return codec.unpack(row[0], set[str]) if row else set()
