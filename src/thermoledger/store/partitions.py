"""PostgreSQL's daily partitions, which expire by being dropped and so leave nothing to vacuum.

A default partition takes every other row: old imports, and the last days of retired devices.
"""

from thermoledger.store.blocks import DAY_S, block_start_s
from thermoledger.store.database import Connection, first_column

_DAYS_AHEAD = 3


def rotate(connection: Connection, table: str, now_s: float, keep_s: int) -> None:
    """Add the coming days' partitions, and drop those that have expired."""
    run = connection.execute
    # Waiting for a lock here would hold up every query behind it.
    run("SET LOCAL lock_timeout = '2s'")
    children = run(
        "SELECT relname FROM pg_class JOIN pg_inherits ON oid = inhrelid "
        "WHERE inhparent = ?::regclass",
        (table,),
    )
    suffixes = [name.rpartition("_")[2] for name in first_column(children)]
    days_s = {int(suffix) for suffix in suffixes if suffix.isdigit()}
    for day_s in sorted(days_s):
        if day_s < block_start_s(now_s - keep_s, DAY_S):
            _drop(connection, table, day_s, keep_s)
    today_s = block_start_s(now_s, DAY_S)
    for day_s in range(today_s, today_s + (_DAYS_AHEAD + 1) * DAY_S, DAY_S):
        if day_s not in days_s:
            _add(connection, table, day_s)


def _add(connection: Connection, table: str, day_s: int) -> None:
    """A day that already has rows stays in the default partition.

    Moving a large fleet's would lock the table for minutes.
    """
    run, end_s = connection.execute, day_s + DAY_S
    query = f"SELECT 1 FROM {table}_other WHERE start_s >= ? AND start_s < ? LIMIT 1"
    if run(query, (day_s, end_s)).fetchone() is None:
        bounds = f"FOR VALUES FROM ({day_s}) TO ({end_s})"
        run(f"CREATE TABLE {table}_{day_s} PARTITION OF {table} {bounds}")


def _drop(connection: Connection, table: str, day_s: int, keep_s: int) -> None:
    run, name = connection.execute, f"{table}_{day_s}"
    run(f"ALTER TABLE {table} DETACH PARTITION {name}")
    # Age counts from a device's own last reading.
    run(
        f"INSERT INTO {table} SELECT old.* FROM {name} old JOIN devices ON devices.id = device_id "
        f"WHERE devices.last_s < {day_s + DAY_S + keep_s}"
    )
    run(f"DROP TABLE {name}")
