"""`thermoledger guard`."""

import argparse
import json
import sys

from thermoledger.cli.options.common import add_state_dir
from thermoledger.cli.options.guard import add_guard_options, guard_settings
from thermoledger.cli.options.logs import add_reading_options, log_options
from thermoledger.guard.acting.restore import restore
from thermoledger.guard.lifecycle import Lifecycle, Setup
from thermoledger.guard.reporting import log
from thermoledger.guard.settings import GuardSettings
from thermoledger.logs.options import LogNotes
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.settings import SettingsFile


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_state_dir(parser)
    add_guard_options(parser)
    group = parser.add_argument_group("instead of guarding")
    instead = group.add_mutually_exclusive_group()
    instead.add_argument(
        "--replay", metavar="LOG", help="show what it would have done; act on nothing"
    )
    instead.add_argument(
        "--restore",
        nargs="?",
        const="all",
        choices=("all", "hardware"),
        help="undo what a dead guard left; `hardware` keeps its episode and any fixed cap",
    )
    group.add_argument("--json", action="store_true", help="print the replay as JSON")
    add_reading_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.restore:
        # Before the settings are read: a broken file must not keep a fan pinned.
        if not restore(args.state_dir, everything=args.restore == "all"):
            raise ThermoledgerError("not everything could be restored; it stays in the journal")
        return 0
    setup = _read_setup(args)
    if args.replay is not None:
        _replay(args, setup.settings)
    elif any((args.json, args.host, args.start, args.column, args.timezone, args.date_order)):
        raise ThermoledgerError("--json and the flags about a log go with --replay")
    else:
        lifecycle = Lifecycle(setup, lambda: _read_setup(args), args.state_dir)
        with log.in_background():
            return 0 if lifecycle.run() else 1
    return 0


def _read_setup(args: argparse.Namespace) -> Setup:
    file = SettingsFile(args.config)
    return Setup(guard_settings(args, file), file)


def _replay(args: argparse.Namespace, settings: GuardSettings) -> None:
    # These load numpy and polars, which a running guard must not carry.
    from thermoledger.guard import replay
    from thermoledger.logs.reader import read_logs

    notes = LogNotes()
    pieces = read_logs([args.replay], log_options(args), notes)
    replays = replay.replay(pieces, settings, settings.interval_s)
    if notes.skipped_rows:
        notes.warn(f"skipped {notes.skipped_rows} rows, such as {notes.skipped[0]}")
    for warning in notes.warnings:
        print(f"thermoledger: {warning}", file=sys.stderr)
    if args.json:
        print(json.dumps(replay.as_document(replays, settings), indent=2))
    else:
        print("\n\n".join("\n".join(replay.as_lines(each, settings)) for each in replays))
