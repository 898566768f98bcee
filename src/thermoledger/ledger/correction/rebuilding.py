"""Bringing a device's coarser summaries into line after finer records have changed."""

from collections.abc import Iterable
from dataclasses import replace

from thermoledger.store import devices
from thermoledger.store.blocks import DAY_S, HOUR_S, MONTH_S, Blocks, block_start_s
from thermoledger.store.database import Connection
from thermoledger.store.devices import KnownDevice


def rebuild(
    connection: Connection, blocks: Blocks, known: KnownDevice, changed_days_s: Iterable[int]
) -> KnownDevice | None:
    """Returns the device as it now is, or None if nothing is left of it.

    A changed day whose hours are all gone must have had its own summary removed.
    """
    days_s = set(changed_days_s)
    for day_s in days_s:
        if blocks.has_hours(day_s):
            blocks.remove_summaries(DAY_S, day_s, day_s)
    extent_s = blocks.extent_s()
    if extent_s is None:
        blocks.remove_summaries(MONTH_S, known.first_s, known.last_s)
        devices.remove(connection, known.device.id)
        return None
    first_s, last_s = extent_s
    # The day and the month of the last reading have not ended, so they have no summary.
    if blocks.has_hours(open_s := block_start_s(last_s, DAY_S)):
        blocks.remove_summaries(DAY_S, open_s, open_s)
    for day_s in {open_s, *days_s}:
        blocks.remove_summaries(MONTH_S, day_s, day_s)
    blocks.roll_up(days_s, last_s)
    known = replace(known, first_s=first_s, last_s=last_s)
    devices.save(connection, known)
    return known


def summarise_again(blocks: Blocks, hours_s: Iterable[int]) -> set[int]:
    """From their readings, where those are kept. Returns the days that changed."""
    days_s = set()
    # The package's temperature carries over, so the hour after a change is redone too.
    for hour_s in sorted({each_s + step_s for each_s in hours_s for step_s in (0, HOUR_S)}):
        if summary := blocks.from_finer(HOUR_S, hour_s):
            blocks.save_summaries(HOUR_S, {hour_s: summary})
            days_s.add(block_start_s(hour_s, DAY_S))
    return days_s
