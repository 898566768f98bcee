"""Looking for damaged records, and setting them aside."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec

from thermoledger.store import codec, devices, documents, events, schema
from thermoledger.store.damage import Record
from thermoledger.store.database import Connection, Row
from thermoledger.store.documents import Document

SET_ASIDE_KIND = "set_aside"

Shapes = Mapping[str, type]  # of documents, by kind. Any other kind only has to be JSON.


def damaged_records(
    connection: Connection, shapes: Shapes, progress: Callable[[float], None]
) -> Iterator[Record]:
    for table, rows in schema.all_rows(connection, progress):
        for row in rows:
            if not _is_whole(table, row, shapes):
                yield Record(table, tuple(row[: len(table.key)]))


def is_damaged(connection: Connection, record: Record, shapes: Shapes) -> bool:
    """False once it has been mended, rewritten or removed."""
    row = record.table.row(connection, record.key)
    return row is not None and not _is_whole(record.table, row, shapes)


def set_aside(connection: Connection, record: Record, now_s: float) -> None:
    """Move it to where no figure reads it, in case someone wants to salvage it by hand."""
    if row := record.table.row(connection, record.key):
        kept = {"table": record.table.name, **dict(zip(record.table.columns, row, strict=True))}
        documents.put(connection, SET_ASIDE_KIND, [Document(str(record), now_s, kept)])
        record.table.delete(connection, record.key)


def _is_whole(table: schema.Table, row: Row, shapes: Shapes) -> bool:
    match table:
        case schema.devices:
            return devices.described(row[0], row[1]) is not None
        case schema.events:
            return events.digest_of(str(row[-1]).encode()) == str(row[0])
        case schema.documents:
            try:
                msgspec.json.decode(row[-1], type=shapes.get(row[0], Any))
            except (msgspec.DecodeError, UnicodeDecodeError):
                return False
            return True
    return codec.is_whole(row[-1])
