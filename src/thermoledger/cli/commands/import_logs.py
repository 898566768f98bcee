"""`thermoledger import`"""

import argparse
import itertools
import time

from thermoledger.cli.options.inputs import add_inputs, print_notes, read_inputs
from thermoledger.cli.options.ledger import add_ledger_options, open_chosen_ledger
from thermoledger.cli.render.output import warn
from thermoledger.ledger.correction.doubts import doubled_slots
from thermoledger.ledger.recording.folding import Folded
from thermoledger.ledger.recording.identities import Identities
from thermoledger.ledger.recording.importing import import_series
from thermoledger.ledger.records.workloads import storing_runs
from thermoledger.logs.options import LogNotes
from thermoledger.model.series import Series


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_inputs(parser)
    parser.add_argument(
        "--replace",
        action="store_true",
        help="where the ledger has other readings for the same time, put these in their place",
    )
    add_ledger_options(parser)


def run(args: argparse.Namespace) -> int:
    notes = LogNotes()
    pieces = read_inputs(args, notes, for_storage=True)
    # A log is refused before its first piece, and then leaves no empty ledger behind.
    first = list(itertools.islice(pieces, 1))
    with open_chosen_ledger(args, create=True) as ledger:
        identities = Identities(ledger)
        identities.settle(notes.devices)
        identified = (
            Series(identities.device_for(each.device, each.first_s, each.last_s), each.tracks)
            for each in storing_runs(ledger.database, itertools.chain(first, pieces), notes.runs)
        )
        counts = import_series(ledger, identified, time.time(), replace=args.replace)
        replaced = f", in place of {counts.replaced:,}" if counts.replaced else ""
        print(
            f"Added {counts.added:,} values to {ledger.database.name}{replaced}; "
            f"it already had {counts.known:,}."
        )
        doubled = doubled_slots(known.device for known in ledger.devices())
    if joined := identities.joined:
        slot_id, card_id = next(iter(joined.items()))
        more = f", and likewise {len(joined) - 1} more" if len(joined) > 1 else ""
        warn(f"the log has no UUIDs: {slot_id} is taken to be {card_id}, seen in that slot{more}")
    if doubled:
        warn(doubled)
    _warn_of_what_was_left_out(counts, args.replace)
    print_notes(notes)
    return 0


def _warn_of_what_was_left_out(counts: Folded, replacing: bool) -> None:
    if counts.differing:
        peak = f", among them a peak of {counts.lost_peak_c:g} °C" if counts.lost_peak_c else ""
        warn(
            f"left out {counts.differing:,} values for times at which the ledger has other "
            f"readings{peak}; --replace stores these in their place"
        )
    if counts.summarised:
        advice = "`forget` that period first" if replacing else "--replace takes whole ones"
        warn(
            f"left out {counts.summarised:,} values that fall within hours or days of which only "
            f"the summary is kept. If they are not the values that it was made from, {advice}"
        )
