"""Flags of the commands that work with the ledger's figures."""

import argparse
import os
from typing import TYPE_CHECKING

from thermoledger.cli.options.common import add_config, add_state_dir
from thermoledger.ledger.settings import LedgerSettings, with_options
from thermoledger.model.settings import SettingsFile

if TYPE_CHECKING:
    from thermoledger.ledger.ledger import Ledger


def add_threshold(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threshold",
        type=_threshold,
        action="append",
        default=[],
        metavar="[SENSOR=]C",
        help="count time above this temperature; repeatable (default: die=75)",
    )


def add_ledger_options(parser: argparse.ArgumentParser) -> None:
    add_state_dir(parser)
    parser.add_argument(
        "--store",
        default=os.environ.get("THERMOLEDGER_STORE") or None,
        metavar="URL",
        help="a PostgreSQL ledger in place of the state directory's (default: $THERMOLEDGER_STORE)",
    )
    add_config(parser)


def ledger_settings(args: argparse.Namespace) -> LedgerSettings:
    return with_options(SettingsFile(args.config), args.store, dict(getattr(args, "threshold", [])))


def open_chosen_ledger(args: argparse.Namespace, *, create: bool = False) -> "Ledger":
    # Imported here, so that `report` does not wait for the database library.
    from thermoledger.ledger.ledger import open_ledger

    return open_ledger(args.state_dir, ledger_settings(args), create=create)


def _threshold(text: str) -> tuple[str | None, float]:
    sensor, _, value = text.rpartition("=")
    try:
        return sensor or None, float(value)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 75 or memory=85") from None
