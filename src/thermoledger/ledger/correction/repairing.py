"""Finding damaged records, rebuilding them from finer ones, and leaving a gap where none is.

The damaged bytes are kept in `documents` under the kind `set_aside`. Readings, summaries, journal
rows and events have checksums. Small JSON records, such as devices, do not, so only damage that
makes them unreadable is found.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

from thermoledger.diagnosis.daily.observation import Observation
from thermoledger.ledger.correction.rebuilding import rebuild, summarise_again
from thermoledger.ledger.diagnosis import days
from thermoledger.ledger.ledger import Ledger
from thermoledger.ledger.recording import slots
from thermoledger.model.events import Event
from thermoledger.store import damage, devices, events, revisions, schema, verifying
from thermoledger.store.blocks import DAY_S, HOUR_S, MONTH_S, block_start_s
from thermoledger.store.damage import Record
from thermoledger.store.database import Connection, Database

_SHAPES = {days.KIND: Observation, slots.KIND: slots.Slot}
_REBUILT = "rebuilt from finer data"
_GAP = "set aside; its time is now a gap"
_REMOVED = "set aside; what it held is lost"


def find_damage(
    database: Database, progress: Callable[[float], None] = lambda _: None
) -> list[Record]:
    with database.reading() as connection:
        return list(verifying.damaged_records(connection, _SHAPES, progress))


def damage_met(database: Database) -> list[Record]:
    """The records that this process has had to pass over, and that are still damaged."""
    if not (met := damage.met.copy()):
        return []
    with database.reading() as connection:
        left = {record for record in met if verifying.is_damaged(connection, record, _SHAPES)}
    damage.met.difference_update(met - left)
    return sorted(left, key=str)


def repair(ledger: Ledger, records: Sequence[Record], now_s: float) -> dict[Record, str]:
    """Returns what became of each record. Each is its own transaction, and leaves an event."""
    damage.met.update(records)  # they have been named already
    outcomes = {}
    for record in sorted(records, key=_finest_first):
        device_id = _device_of(record)
        with ledger.database.writing(f"device {device_id}") as connection:
            if not verifying.is_damaged(connection, record, _SHAPES):
                outcomes[record] = _REBUILT  # along with an earlier one
                continue
            outcomes[record] = _repair(ledger, connection, record, now_s)
            reason = f"A damaged record, {record}, was {outcomes[record]}."
            named = (device_id,) if device_id else ()
            events.add(connection, [Event(now_s, "server", "repaired", reason, device_ids=named)])
            revisions.note(connection, named)
        if (
            device_id
            and record.key[0] == days.KIND
            and _observe_again(ledger, device_id, record.key[-1])
        ):
            outcomes[record] = _REBUILT
        elif device_id and outcomes[record] == _GAP:
            _observe_again(ledger, device_id, record.key[-1])
    return outcomes


def _repair(ledger: Ledger, connection: Connection, record: Record, now_s: float) -> str:
    is_history = record.table in (schema.devices, schema.readings, schema.summaries)
    known = devices.load(connection, record.key[0]) if is_history else None
    verifying.set_aside(connection, record, now_s)
    if known is None:
        return _REMOVED
    if record.table is schema.readings:
        return "set aside; totals still come from the hour's summary, if that is whole"
    if record.table is schema.devices:
        for stay in slots.slots(connection, known.device.id)[-1:]:
            placed = replace(known.device, host=stay.body.host, index=stay.body.index)
            known = replace(known, device=placed)
        devices.save(connection, known)
        return "rebuilt without its model and limits, which its next reading brings back"
    _, span_s, start_s = record.key
    blocks, day_s = ledger.blocks(connection, known.device.id), block_start_s(start_s, DAY_S)
    summary = blocks.from_finer(span_s, start_s)
    blocks.save_summaries(span_s, {start_s: summary})
    days_s = {day_s}
    if span_s == HOUR_S:
        blocks.remove_summaries(DAY_S, day_s, day_s)
        days_s |= summarise_again(blocks, [start_s])
    if span_s != MONTH_S:
        rebuild(connection, blocks, known, days_s)
    if not summary:
        days.forget_observations(connection, known.device.id, day_s, day_s + DAY_S)
    return _REBUILT if summary else _GAP


def _observe_again(ledger: Ledger, device_id: str, time_s: float) -> bool:
    with ledger.database.reading() as connection:
        is_known = devices.load(connection, device_id) is not None
    return is_known and bool(days.observe_again(ledger, device_id, [days.day_of(time_s)], ()))


def _device_of(record: Record) -> str | None:
    if record.table is schema.documents:
        return record.key[1] if record.key[0] in _SHAPES else None
    return None if record.table in (schema.events, schema.journal) else record.key[0]


def _finest_first(record: Record) -> tuple[int, int]:
    span_s = record.key[1] if record.table is schema.summaries else 0
    return schema.HISTORY.index(record.table), span_s
