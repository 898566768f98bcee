"""`thermoledger restore`"""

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
from thermoledger.store.sqlite import SqliteDatabase


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a file that `backup` wrote")
    add_ledger_options(parser)


def run(args: argparse.Namespace) -> int:
    if not args.file.stat().st_size:
        raise ThermoledgerError(f"{args.file} is empty")
    with closing(SqliteDatabase(args.file, read_only=True)) as source:
        with Progress("checking") as progress:
            damaged = find_damage(source, progress)
        with open_chosen_ledger(args, create=True) as ledger, Progress("copying") as progress:
            copy_ledger(source, ledger.database, progress)
    print(f"Restored {args.file} into {ledger.database.name}.")
    if damaged:
        print_damage(damaged)
        raise ThermoledgerError(f"{len(damaged):,} of its records are damaged. {ADVICE}.")
    return 0
