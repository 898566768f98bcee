"""Dropping old detail, by a clock that may be wrong."""

import logging
import math
from collections.abc import Sequence
from itertools import pairwise

from thermoledger.ledger.records import workloads
from thermoledger.ledger.settings import LedgerSettings
from thermoledger.model.events import Event
from thermoledger.model.words import duration, utc_minute
from thermoledger.store import devices, documents, events
from thermoledger.store.blocks import DAY_S, HOUR_S, Blocks, block_start_s
from thermoledger.store.database import Connection, Database
from thermoledger.store.devices import KnownDevice

log = logging.getLogger(__name__)

# A longer silence may be a clock that jumped. It is believed once this many days have followed.
LONGEST_TRUSTED_GAP_DAYS = 2
DAYS_TO_BELIEVE = 7


def expire(database: Database, settings: LedgerSettings, now_s: float, vouched_s: float) -> None:
    """`vouched_s` is a time that is known to have come, such as the end of an imported log."""
    with database.reading() as connection:
        stored = devices.load_all(connection)
        doubt = doubted_jump(_last_moments_s(connection, stored, now_s))
    # Live readings are folded up to an hour late, and must not make a device look retired.
    trusted_s = now_s - HOUR_S
    if doubt and vouched_s < doubt[1]:
        trusted_s = min(trusted_s, max(doubt[0], vouched_s))
        if vouched_s == -math.inf:
            _tell(database, *doubt)
    keep_readings_s = settings.keep_readings_days * DAY_S
    keep_hours_s = settings.keep_hours_days * DAY_S
    database.drop_expired(trusted_s, keep_readings_s, keep_hours_s)
    for known in stored:
        # Age counts from a device's last reading, so an old log keeps its own.
        newest_s = min(known.last_s, trusted_s)
        if known.first_s < newest_s - keep_readings_s:
            with database.writing(f"device {known.device.id}") as connection:
                blocks = Blocks(connection, known.device.id, settings.rearm_k)
                blocks.expire(newest_s - keep_readings_s, newest_s - keep_hours_s)
                before_s = newest_s - keep_hours_s - DAY_S
                documents.remove(connection, workloads.KIND, key=known.device.id, before_s=before_s)
    with database.writing() as connection:
        events.expire(connection, trusted_s - settings.keep_events_days * DAY_S)
    database.give_back_space()


def doubted_jump(moments_s: Sequence[float]) -> tuple[float, int] | None:
    """The last moment before a jump that is not believed yet, and the day on which it landed.

    It is given moments at which the ledger was in use, the present among them.
    """
    by_day = {block_start_s(moment_s, DAY_S): moment_s for moment_s in sorted(moments_s)}
    for earlier_s, later_s in pairwise(sorted(by_day)[-DAYS_TO_BELIEVE - 1 :]):
        if later_s - earlier_s > LONGEST_TRUSTED_GAP_DAYS * DAY_S:
            return by_day[earlier_s], later_s
    return None


def _last_moments_s(connection: Connection, stored: list[KnownDevice], now_s: float) -> list[float]:
    """Of the latest days that have a reading or an event."""
    found_s = [now_s, *events.last_of_each_day_s(connection, now_s, DAYS_TO_BELIEVE + 1)]
    for known in stored:
        blocks = Blocks(connection, known.device.id)
        found_s += [known.last_s, *blocks.last_of_each_day_s(now_s, DAYS_TO_BELIEVE + 1)]
    return [moment_s for moment_s in found_s if moment_s <= now_s]


def _tell(database: Database, before_s: float, landed_s: int) -> None:
    reason = (
        f"The ledger holds nothing for the {duration(landed_s - before_s)} after "
        f"{utc_minute(before_s)}. In case the clock has jumped, history does not age from then "
        f"until {DAYS_TO_BELIEVE} more days have been recorded."
    )
    log.warning("%s", reason)
    with database.writing() as connection:
        events.add(connection, [Event(float(landed_s), "server", "clock_jump", reason)])
