"""Listing damaged records."""

from collections.abc import Sequence

from thermoledger.model.text import printable
from thermoledger.store.damage import Record

_MOST_LISTED = 50


def print_damage(records: Sequence[Record]) -> None:
    for record in records[:_MOST_LISTED]:
        print(printable(f"Damaged: {record}"))
    if records[_MOST_LISTED:]:
        print(f"... and {len(records) - _MOST_LISTED:,} more")
