"""What is drawn with a GPU's temperatures: the jobs that it ran, and the ceilings that it had."""

from typing import Any

from thermoledger.ledger.records.workloads import load_runs
from thermoledger.model.devices import Device
from thermoledger.store import events
from thermoledger.store.database import Database

MAX_JOBS = 300
_MAX_GUARD_EVENTS = 2000


def jobs(database: Database, device: Device, start_s: float, end_s: float) -> dict[str, Any]:
    """The longest runs in the period, oldest first, and how many there were."""
    stored = load_runs(database, start_s, end_s, device.id).get(device.id, [])
    runs = [run for run in stored if run.last_s > start_s and run.first_s < end_s]
    longest = sorted(runs, key=lambda run: run.first_s - run.last_s)[:MAX_JOBS]
    return {
        "count": len(runs),
        "runs": [
            {"name": run.workload.name, "start_s": run.first_s, "end_s": run.last_s}
            for run in sorted(longest, key=lambda run: run.first_s)
        ],
    }


def ceilings(
    database: Database, device: Device, start_s: float, end_s: float
) -> list[dict[str, float]]:
    """Those that its guard said it held, in order. One that the ledger only offered is not here."""
    with database.reading() as connection:
        told = events.find(
            connection,
            until_s=end_s,
            kinds=["guard"],
            device_id=device.id,
            host=device.host,
            limit=_MAX_GUARD_EVENTS,
        )
    spans, until_s = [], end_s
    for event in told:  # newest first
        if event.code == "ceiling_leased" and "ceiling_c" in event.numbers:
            if until_s > max(start_s, event.time_s):
                span = {"start_s": max(start_s, event.time_s), "end_s": until_s}
                spans.append(span | {"ceiling_c": event.numbers["ceiling_c"]})
            until_s = min(until_s, event.time_s)
        elif event.code in ("ceiling_lapsed", "unclean_shutdown"):
            until_s = min(until_s, event.numbers.get("last_reading_s", event.time_s))
    return spans[::-1]
