"""`thermoledger uninstall`."""

import argparse
import logging
import shutil
import sys
from pathlib import Path

from thermoledger.guard.acting.restore import restore
from thermoledger.guard.systemd import manager, units
from thermoledger.model.errors import ThermoledgerError, cause_of

# `install.sh` leaves this in each environment that it makes. It names the command's link.
LINK_NOTE = "command-link"

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = (
        "The units are stopped first, which undoes the guard's actions. History is kept."
    )
    parser.add_argument(
        "--unit-dir", type=Path, metavar="DIR", help="remove them from here, and stop nothing"
    )
    parser.add_argument(
        "--program", action="store_true", help="also remove the program that install.sh installed"
    )


def run(args: argparse.Namespace) -> int:
    release = Path(sys.prefix, "bin").resolve().parent
    if args.program and not ((release / LINK_NOTE).is_file() and release.parent.name == "releases"):
        raise ThermoledgerError("install.sh did not install this copy; remove it with pip")
    folder = args.unit_dir or units.default_unit_dir()
    texts = units.installed(folder)
    if not texts:
        print(f"No unit in {folder} was written by thermoledger")
    elif not args.unit_dir:
        _ask_systemd("disable", "--now", *texts)
        if units.GUARD_UNIT in texts:
            _restore(texts[units.GUARD_UNIT])
    for name in texts:
        (folder / name).unlink()
        print(f"Removed {folder / name}")
    if texts and not args.unit_dir:
        _ask_systemd("daemon-reload")
    if args.program:
        _remove_program(release)
    return 0


def _restore(guard_text: str) -> None:
    """A stopped guard leaves the start of a hot engine owed, and a crashed one leaves more."""
    manager.load_environment()
    try:
        state_dir = units.state_dir_of(guard_text)
    except ThermoledgerError:
        log.warning("The unit was changed by hand: run `guard --restore` with its --state-dir")
        return
    if not restore(state_dir, everything=True):
        raise ThermoledgerError(
            "the guard is stopped, but not all that it did could be undone; mend that, and run "
            "this again"
        )


def _remove_program(release: Path) -> None:
    """Removes only what install.sh made, since history may have been put beside it."""
    prefix, link = release.parent.parent, Path((release / LINK_NOTE).read_text().strip())
    if link.is_symlink() and link.resolve().is_relative_to(prefix):
        link.unlink()
    for part in ("bin", "lib", "pyvenv.cfg"):
        if (prefix / part).is_symlink():
            (prefix / part).unlink()
    shutil.rmtree(release.parent)
    if not any(prefix.iterdir()):
        prefix.rmdir()
    print(f"Removed the program from {prefix}")


def _ask_systemd(*words: str) -> None:
    try:
        manager.call(*words)
    except ThermoledgerError as error:
        log.warning("%s. If the units still run, stop them by hand.", cause_of(error))
