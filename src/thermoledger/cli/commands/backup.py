"""`thermoledger backup`"""

import argparse
from contextlib import closing
from pathlib import Path

from thermoledger.cli.options.ledger import add_ledger_options, open_chosen_ledger
from thermoledger.cli.render.damage import print_damage
from thermoledger.cli.render.progress import Progress
from thermoledger.ledger.correction.repairing import find_damage
from thermoledger.model.errors import ThermoledgerError
from thermoledger.store.copying import copy_ledger
from thermoledger.store.damage import ADVICE
from thermoledger.store.drafts import drafting
from thermoledger.store.sqlite import SqliteDatabase


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a file that does not exist yet")
    add_ledger_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.file.exists():
        raise ThermoledgerError(f"{args.file} already exists; it was not changed")
    if not args.file.parent.is_dir():
        raise ThermoledgerError(f"{args.file.parent} is not a directory")
    with (
        open_chosen_ledger(args) as ledger,
        drafting(args.file) as draft,
        closing(SqliteDatabase(draft, name=str(args.file))) as target,
    ):
        with Progress("copying") as progress:
            copy_ledger(ledger.database, target, progress)
        with Progress("checking") as progress:
            damaged = find_damage(target, progress)
    print(f"Saved {ledger.database.name} to {args.file}.")
    if damaged:
        print_damage(damaged)
        raise ThermoledgerError(
            f"the backup holds {len(damaged):,} damaged record(s); the rest of it is good. "
            f"{ADVICE}; then back up again."
        )
    return 0
