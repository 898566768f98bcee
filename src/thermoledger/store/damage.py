"""Naming the stored records that cannot be read. Readers pass over them, and say so once."""

import logging
from typing import Any, NamedTuple

from thermoledger.model.words import utc_minute
from thermoledger.store import schema
from thermoledger.store.schema import Table

log = logging.getLogger(__name__)

ADVICE = "`thermoledger check --repair` mends what it can"
_MOST_LOGGED = 20
_SPAN_NAMES = {3600: "hour", 86400: "day"}


class Record(NamedTuple):
    table: Table
    key: tuple[Any, ...]

    def __str__(self) -> str:
        first, last = self.key[0], self.key[-1]
        match self.table:
            case schema.readings:
                return f"the readings of {first} for the hour from {utc_minute(last)}"
            case schema.summaries:
                span = _SPAN_NAMES.get(self.key[1], "32 days")
                return f"the summary of {first} for the {span} from {utc_minute(last)}"
            case schema.journal:
                return f"journal row {first}"
            case schema.devices:
                return f"the description of {first}"
            case schema.events:
                return f"event {first}"
        return f"the {first} record of {self.key[1]!r}" + (f", {utc_minute(last)}" if last else "")


met: set[Record] = set()  # by this process


def note(table: Table, *key: object) -> None:
    if (record := Record(table, key)) not in met:
        met.add(record)
        if len(met) <= _MOST_LOGGED:
            log.warning("passing over a damaged record: %s. %s", record, ADVICE)
