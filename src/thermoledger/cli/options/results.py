"""Keeping the result of `tune` or `accept` in the ledger, where the dashboard shows it."""

import argparse
import shlex
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from thermoledger.cli.options.ledger import add_ledger_options, ledger_settings, open_chosen_ledger
from thermoledger.cli.options.runs import tell
from thermoledger.cli.render.output import warn
from thermoledger.guard.systemd import units
from thermoledger.model.devices import Device
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.settings import STATE_IN_HOME
from thermoledger.pages.sheets.sheet import Sheet


def add_result_options(parser: argparse.ArgumentParser) -> None:
    add_ledger_options(parser)
    parser.add_argument(
        "--no-save",
        action="store_true",
        help="do not keep the result for the dashboard (default: keep it if there is a ledger)",
    )


def save_result(
    args: argparse.Namespace, name: str, make_sheet: Callable[[], Sheet], gpus: Sequence[Device]
) -> None:
    """It starts no ledger, and a ledger that cannot be written does not change the exit status."""
    from thermoledger.ledger.state_dir import LEDGER_FILE
    from thermoledger.pages.sheets.kept import keep_result

    if args.state_dir == Path.home() / STATE_IN_HOME:  # under sudo, that is not the server's
        args.state_dir = units.installed_state_dir(units.SERVER_UNIT) or args.state_dir
    try:
        has_ledger = ledger_settings(args).store or (args.state_dir / LEDGER_FILE).exists()
        if args.no_save or not has_ledger:
            return
        sheet = make_sheet()
        if args.command:
            # Its arguments may hold a secret, and viewers can read what is kept.
            shown = {shlex.join(args.command): args.command[0]}
            sheet = replace(sheet, facts=[(key, shown.get(v, v)) for key, v in sheet.facts])
        with open_chosen_ledger(args, create=True) as ledger:
            keep_result(ledger.database, name, sheet, gpus, time.time())
            tell(f"Kept this result in {ledger.database.name}, for the dashboard's Tests.")
    except (ThermoledgerError, OSError) as error:
        warn(f"the result was not kept in the ledger: {error}")
