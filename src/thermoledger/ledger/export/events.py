"""Events as a table, oldest first."""

import json
import math

import polars as pl

from thermoledger.ledger.export.selection import UTC_TIME, Selection
from thermoledger.ledger.ledger import Ledger
from thermoledger.model.events import Event
from thermoledger.store import events

_SCHEMA = {
    "time": pl.Int64(),
    **dict.fromkeys(("kind", "code", "host", "device_ids", "subject"), pl.String()),
    "duration_s": pl.Float64(),
    "reason": pl.String(),
    "numbers": pl.String(),
}


def stored_events(ledger: Ledger, selection: Selection) -> pl.DataFrame:
    """Of chosen devices: those that name one of them, and those of their hosts as a whole."""
    until_s = selection.end_s if math.isfinite(selection.end_s) else None
    with ledger.database.reading() as connection:
        found = events.find(connection, since_s=selection.start_s, until_s=until_s)
    ids = {device.id for device in selection.devices}
    hosts = {device.host for device in selection.devices} - {None}

    def is_chosen(event: Event) -> bool:
        is_theirs = ids.intersection(event.device_ids) if event.device_ids else event.host in hosts
        return event.time_s < selection.end_s and (selection.is_whole_fleet or bool(is_theirs))

    rows = [
        (
            *(round(event.time_s * 1e6), event.kind, event.code, event.host),
            *(" ".join(event.device_ids) or None, event.subject, event.duration_s, event.reason),
            json.dumps(event.numbers) if event.numbers else None,
        )
        for event in filter(is_chosen, reversed(found))
    ]
    return pl.DataFrame(rows, _SCHEMA, orient="row").cast({"time": UTC_TIME})
