"""`status` for a process that has just started: from a server's checkpoint, or from the store."""

from pathlib import Path

from thermoledger.control.figures import FleetFigures
from thermoledger.ledger.diagnosis.fleet import LARGE_FLEET, RECENT_DIAGNOSIS_S
from thermoledger.ledger.diagnosis.inputs import Setup, diagnosed
from thermoledger.ledger.diagnosis.stored import diagnosis_time_s, load_diagnosis
from thermoledger.ledger.ledger import Ledger
from thermoledger.ledger.queries.status import fleet_status
from thermoledger.ledger.records.incidents import add_incidents
from thermoledger.store import journal


def status_now(ledger: Ledger, state_dir: Path, now_s: float, setup: Setup) -> FleetFigures:
    """The ledger's journal must not have been loaded yet."""
    if found := _from_checkpoint(ledger, state_dir, now_s):
        return found
    ledger.load_journal()
    return fleet_status(ledger, now_s, setup)


def _from_checkpoint(ledger: Ledger, state_dir: Path, now_s: float) -> FleetFigures | None:
    """A large fleet as its server has it, brought up to date from the journal."""
    diagnosed_s = diagnosis_time_s(ledger)
    if diagnosed_s is None or abs(now_s - diagnosed_s) > RECENT_DIAGNOSIS_S:
        return None
    # A small ledger that no server follows never pays for importing it.
    from thermoledger.ledger.head.head import Head

    head = Head(ledger, now_s, state_dir)
    if len(head.devices) <= LARGE_FLEET or not (stored := load_diagnosis(ledger)):
        return None
    with ledger.database.reading() as connection:
        latest = journal.positions(connection)
        for _, _, batches in journal.read_all(connection, latest, head.progress.journal):
            head.add(batches, now_s)
    head.compare_with_store()
    head.follow_revisions()
    head.advance(now_s)
    if urgent_count := head.urgent_count():
        ledger.load_journal()
        head.anchor_urgent(urgent_count)
    head.diagnosis = stored.fleet.devices
    fleet = diagnosed((), stored.fleet)
    fleet.devices = head.all_figures(now_s)
    fleet.at_s, fleet.window_s = now_s, ledger.settings.window_s
    add_incidents(ledger.database, fleet, now_s)
    return fleet
