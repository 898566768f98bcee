"""The log of what was done, and why."""

import hashlib
import re
from collections.abc import Iterable, Sequence

import msgspec

from thermoledger.model.events import Event
from thermoledger.store import damage
from thermoledger.store.database import Connection, Row, first_column, placeholders
from thermoledger.store.schema import events

MAX_EVENTS_PER_KIND = 200_000


def digest_of(body: bytes) -> str:
    return hashlib.blake2b(body, digest_size=12).hexdigest()


def add(connection: Connection, new: Iterable[Event]) -> None:
    """An event that is sent again, as after a lost reply, is kept once."""
    rows = {}
    for event in new:
        body = msgspec.json.encode(event, order="deterministic")
        digest = digest_of(body)
        device_ids = msgspec.json.encode(event.device_ids).decode()
        rows[digest] = digest, event.time_s, event.kind, event.host, device_ids, body.decode()
    events.upsert(connection, list(rows.values()))


def find(
    connection: Connection,
    *,
    since_s: float | None = None,
    until_s: float | None = None,
    kinds: Sequence[str] = (),
    codes: Sequence[str] = (),
    other_than: Sequence[str] = (),
    device_id: str | None = None,
    host: str | None = None,
    limit: int | None = None,
) -> list[Event]:
    """Newest first. With a device and a host: the device's events, and those of the whole host."""
    conditions: dict[str, Row] = {"TRUE": ()}
    if since_s is not None:
        conditions["time_s >= ?"] = [since_s]
    if until_s is not None:
        conditions["time_s <= ?"] = [until_s]
    if kinds:
        conditions[f"kind IN ({placeholders(kinds)})"] = kinds
    for negation, given_codes in (("", codes), ("NOT ", other_than)):
        if given_codes:
            has_one = " OR ".join(["body LIKE ?"] * len(given_codes))
            conditions[f"{negation}({has_one})"] = [f'%"code":"{code}"%' for code in given_codes]
    if device_id is not None:
        quoted_id = re.sub("[%_/]", r"/\g<0>", msgspec.json.encode(device_id).decode())
        named_or_host_wide = "(device_ids LIKE ? ESCAPE '/' OR (host = ? AND device_ids = '[]'))"
        conditions[named_or_host_wide] = [f"%{quoted_id}%", host or None]
    elif host is not None:
        conditions["host = ?"] = [host]
    query = f"SELECT digest, body FROM events WHERE {' AND '.join(conditions)} ORDER BY time_s DESC"
    values = [value for given in conditions.values() for value in given]
    if limit is not None:
        query, values = f"{query} LIMIT ?", [*values, limit]
    found = []
    for digest, body in connection.execute(query, values):
        try:
            found.append(msgspec.json.decode(body, type=Event))
        except (msgspec.DecodeError, UnicodeDecodeError):
            damage.note(events, digest)
    return found


def last_of_each_day_s(connection: Connection, until_s: float, count: int) -> list[float]:
    """For the latest UTC days that have an event."""
    found_s: list[float] = []
    query = "SELECT max(time_s) FROM events WHERE time_s < ?"
    while len(found_s) < count and (time_s := connection.execute(query, (until_s,)).fetchone()[0]):
        found_s.append(time_s)
        until_s = time_s // 86400 * 86400
    return found_s


def expire(connection: Connection, before_s: float) -> None:
    """Each kind has its own cap, so that a chatty one cannot push out the rare ones."""
    connection.execute("DELETE FROM events WHERE time_s < ?", (before_s,))
    for kind in first_column(connection.execute("SELECT DISTINCT kind FROM events")):
        connection.execute(
            "DELETE FROM events WHERE kind = ? AND time_s <= "
            "(SELECT time_s FROM events WHERE kind = ? ORDER BY time_s DESC LIMIT 1 OFFSET ?)",
            (kind, kind, MAX_EVENTS_PER_KIND),
        )
