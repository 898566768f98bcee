"""Removing a device's history, or a period of it, from every place that holds it.

Events and maintenance records stay. Readings that wait in a cut-off server's spool are not reached.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from thermoledger.history.tracks import concatenated
from thermoledger.ledger.correction.rebuilding import rebuild, summarise_again
from thermoledger.ledger.diagnosis import days
from thermoledger.ledger.diagnosis.fleet import SAMPLED_KIND
from thermoledger.ledger.ledger import Ledger
from thermoledger.ledger.recording import slots
from thermoledger.ledger.records import baselines, workloads
from thermoledger.model.events import MAX_IDS_IN_EVENT, Event
from thermoledger.model.series import Series
from thermoledger.model.words import utc_minute
from thermoledger.store import devices, documents, events, journal, revisions
from thermoledger.store.blocks import DAY_S, HOUR_S, Blocks, block_start_s
from thermoledger.store.database import Connection
from thermoledger.store.devices import KnownDevice
from thermoledger.store.revisions import Forgotten

_INSTANT_S = 1e-4


def forgettable_period(
    ledger: Ledger, known: KnownDevice, since_s: float, until_s: float
) -> tuple[float, float] | None:
    """What would go: the period within its history, widened to the blocks that must go whole."""
    with ledger.database.reading() as connection:
        return _widened(ledger.blocks(connection, known.device.id), known, since_s, until_s)


def forget(
    ledger: Ledger,
    device_ids: Sequence[str],
    since_s: float,
    until_s: float,
    now_s: float,
    progress: Callable[[float], None] = lambda _: None,
) -> None:
    """Each device is its own transaction, so if this is cut short it can simply be run again."""
    forgotten = Forgotten.of(device_ids, since_s, until_s)
    # Live readings go first, so that no server folds them back in afterwards.
    with ledger.database.writing() as connection:
        journal.forget(connection, forgotten)
        events.add(connection, [_event(device_ids, since_s, until_s, now_s)])
        revisions.note_forgotten(connection, forgotten)
    ledger.follow_corrections()
    for done, device_id in enumerate(device_ids, 1):
        with ledger.database.writing(f"device {device_id}") as connection:
            edge_days = _forget_stored(ledger, connection, device_id, since_s, until_s)
            revisions.note(connection, [device_id])
        if edge_days:
            days.observe_again(ledger, device_id, edge_days, ())
            with ledger.database.writing() as connection:
                revisions.note(connection, [device_id])
        progress(done / len(device_ids))
    ledger.database.give_back_space()


def _forget_stored(
    ledger: Ledger, connection: Connection, device_id: str, since_s: float, until_s: float
) -> set[int]:
    """Returns the days that may have kept a part of their readings."""
    blocks, known = ledger.blocks(connection, device_id), devices.load(connection, device_id)
    period = _widened(blocks, known, since_s, until_s) if known else None
    # These are kept by the day, and may have come from live readings that are not folded yet.
    whole_days = {"since_s": since_s, "before_s": until_s - DAY_S + _INSTANT_S}
    documents.remove(connection, workloads.KIND, key=device_id, **whole_days)
    days.forget_observations(connection, device_id, since_s, until_s)
    if known is None or period is None:
        return set()
    since_s, until_s = period
    left = rebuild(connection, blocks, known, _cut(blocks, known, since_s, until_s))
    if left is None:
        for kind in (days.KIND, slots.KIND, workloads.KIND, baselines.KIND, SAMPLED_KIND):
            documents.remove(connection, kind, key=device_id)
        return set()
    days.forget_observations(connection, device_id, block_start_s(since_s, DAY_S), until_s)
    slot = slots.forget_slots(connection, device_id, since_s, until_s, left.last_s >= until_s)
    if slot and left.last_s < known.last_s:  # the readings that went may have moved it
        moved_back = replace(left.device, host=slot.host, index=slot.index)
        devices.save(connection, replace(left, device=moved_back))
    return {days.day_of(since_s), days.day_of(until_s)}


def _widened(
    blocks: Blocks, known: KnownDevice, since_s: float, until_s: float
) -> tuple[float, float] | None:
    since_s, until_s = max(since_s, known.first_s), min(until_s, known.last_s + _INSTANT_S)
    if since_s >= until_s:
        return None
    for edge_s in (since_s, until_s):
        if blocks.readings(edge_s, edge_s):
            continue
        span_s = HOUR_S if blocks.has_hours(block_start_s(edge_s, DAY_S)) else DAY_S
        for block in blocks.summaries(span_s, edge_s, edge_s):
            if block.first_s < edge_s <= block.last_s:
                since_s = min(since_s, block.first_s)
                until_s = max(until_s, block.last_s + _INSTANT_S)
    return since_s, until_s


def _cut(blocks: Blocks, known: KnownDevice, since_s: float, until_s: float) -> set[int]:
    """Returns the days that changed."""
    edges_s = {block_start_s(since_s, HOUR_S), block_start_s(until_s, HOUR_S)}
    kept = {}
    for hour_s in edges_s:
        if tracks := blocks.readings(hour_s, hour_s).get(hour_s):
            hour = Series(known.device, tracks)
            sides = hour.between(-math.inf, since_s), hour.between(until_s, math.inf)
            kept[hour_s] = concatenated(side.tracks for side in sides)
    days_s = {block_start_s(hour_s, DAY_S) for hour_s in kept}
    for span_s in (HOUR_S, DAY_S):
        for block in blocks.summaries(span_s, since_s, until_s):
            if block.first_s < until_s and block.last_s >= since_s:
                days_s.add(block_start_s(block.start_s, DAY_S))
                # A day that only spans the period has nothing in it, or hours to be joined anew.
                blocks.remove_summaries(span_s, block.start_s, block.start_s)
                if span_s == HOUR_S:
                    blocks.remove_readings(block.start_s)
    blocks.save_readings({hour_s: tracks for hour_s, tracks in kept.items() if tracks})
    return days_s | summarise_again(blocks, edges_s)


def _event(device_ids: Sequence[str], since_s: float, until_s: float, now_s: float) -> Event:
    start = f"from {utc_minute(since_s)}" if math.isfinite(since_s) else "from its start"
    end = f"until {utc_minute(until_s)}" if math.isfinite(until_s) else "to its end"
    reason = f"The history of {len(device_ids)} device(s) was removed on request, {start} {end}."
    named = tuple(device_ids) if len(device_ids) <= MAX_IDS_IN_EVENT else ()
    return Event(now_s, "server", "forgotten", reason, device_ids=named)
