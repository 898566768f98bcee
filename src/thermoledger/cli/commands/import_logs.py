"""`thermoledger import`"""

import argparse
import itertools
import time

from thermoledger.cli.options.inputs import add_inputs, print_notes, read_inputs
from thermoledger.cli.options.ledger import add_ledger_options, open_chosen_ledger
from thermoledger.cli.render.output import warn
from thermoledger.ledger.recording.importing import import_series
from thermoledger.logs.options import LogNotes


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_inputs(parser)
    add_ledger_options(parser)


def run(args: argparse.Namespace) -> int:
    notes = LogNotes()
    pieces = read_inputs(args, notes, for_storage=True)
    # A log is refused before its first piece, and then leaves no empty ledger behind.
    first = list(itertools.islice(pieces, 1))
    with open_chosen_ledger(args, create=True) as ledger:
        counts = import_series(ledger, itertools.chain(first, pieces), time.time())
        known = counts.offered - counts.added - counts.too_late
        print(f"Added {counts.added:,} values to {ledger.database.name}; it already had {known:,}.")
    if counts.too_late:
        warn(
            f"left out {counts.too_late:,} values that fall within an hour or day of which only "
            "the summary is kept"
        )
    print_notes(notes)
    return 0
