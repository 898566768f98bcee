"""`thermoledger uninstall`."""

import argparse
import logging
from pathlib import Path

from thermoledger.actuators.system.systemctl import systemctl
from thermoledger.guard.systemd import units
from thermoledger.model.errors import ThermoledgerError

STOP_TIMEOUT_S = 200.0

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The units are stopped first, which undoes the guard's actions. History is kept."
    )
    parser.add_argument(
        "--unit-dir", type=Path, metavar="DIR", help="remove them from here, and stop nothing"
    )


def run(args: argparse.Namespace) -> int:
    folder = args.unit_dir or units.default_unit_dir()
    names = [name for name in (units.GUARD_UNIT, units.SERVER_UNIT) if units.is_ours(folder / name)]
    if not names:
        print(f"No unit in {folder} was written by thermoledger")
        return 0
    if not args.unit_dir:
        _ask_systemd("disable", "--now", *names)
    for name in names:
        (folder / name).unlink()
        print(f"Removed {folder / name}")
    if not args.unit_dir:
        _ask_systemd("daemon-reload")
    return 0


def _ask_systemd(*words: str) -> None:
    try:
        systemctl(*words, timeout_s=STOP_TIMEOUT_S, user=not units.is_system())
    except ThermoledgerError as error:
        log.warning("%s. If the units still run, stop them by hand.", str(error).rstrip("."))
