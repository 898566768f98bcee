"""`thermoledger backup`"""

import argparse
import tempfile
from contextlib import closing
from pathlib import Path

from thermoledger.cli.options.ledger import add_ledger_options, open_chosen_ledger
from thermoledger.cli.render.progress import Progress
from thermoledger.model.errors import ThermoledgerError
from thermoledger.store.copying import copy_ledger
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
        tempfile.TemporaryDirectory(dir=args.file.parent) as folder,
    ):
        # Under its own name a backup is always complete.
        draft = Path(folder) / "draft"
        with closing(SqliteDatabase(draft)) as target, Progress("copying") as progress:
            copy_ledger(ledger.database, target, progress)
        draft.rename(args.file)
        print(f"Saved {ledger.database.name} to {args.file}.")
    return 0
