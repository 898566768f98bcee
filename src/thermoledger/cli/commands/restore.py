"""`thermoledger restore`"""

import argparse
import shutil
import tempfile
from contextlib import closing
from pathlib import Path

from thermoledger.cli.options.ledger import add_ledger_options, open_chosen_ledger
from thermoledger.cli.render.progress import Progress
from thermoledger.model.errors import ThermoledgerError
from thermoledger.store.copying import copy_ledger
from thermoledger.store.sqlite import SqliteDatabase


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="a file that `backup` wrote")
    add_ledger_options(parser)


def run(args: argparse.Namespace) -> int:
    if not args.file.stat().st_size:
        raise ThermoledgerError(f"{args.file} is empty")
    args.state_dir.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=args.state_dir) as folder:
        # Opening an older format migrates it, and the backup itself must stay as it is.
        copy = shutil.copyfile(args.file, Path(folder) / "backup")
        with (
            closing(SqliteDatabase(copy, name=str(args.file))) as source,
            open_chosen_ledger(args, create=True) as ledger,
            Progress("copying") as progress,
        ):
            copy_ledger(source, ledger.database, progress)
            print(f"Restored {args.file} into {ledger.database.name}.")
    return 0
