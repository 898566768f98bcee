"""`thermoledger migrate`"""

import argparse

from thermoledger.cli.options.ledger import add_ledger_options, ledger_settings
from thermoledger.cli.render.progress import Progress
from thermoledger.ledger.ledger import open_ledger
from thermoledger.ledger.settings import LedgerSettings
from thermoledger.ledger.state_dir import sole_server
from thermoledger.model.errors import ThermoledgerError
from thermoledger.store.copying import copy_ledger


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_ledger_options(parser)


def run(args: argparse.Namespace) -> int:
    settings = ledger_settings(args)
    if not settings.store:
        raise ThermoledgerError("say where to: --store postgresql://USER@HOST/DATABASE")
    with (
        open_ledger(args.state_dir, LedgerSettings(), create=False) as old,
        # A server that went on writing to the file would leave its readings behind.
        sole_server(args.state_dir),
        open_ledger(args.state_dir, settings) as new,
        Progress("copying") as progress,
    ):
        copy_ledger(old.database, new.database, progress)
        print(f"Copied {old.database.name} into {new.database.name}. The file is unchanged.")
    return 0
