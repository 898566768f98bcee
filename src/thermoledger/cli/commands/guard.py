"""`thermoledger guard`."""

import argparse
import contextlib
import ctypes
import json
import signal
import sys

from thermoledger.cli.options.common import add_state_dir
from thermoledger.cli.options.guard import add_guard_options, guard_settings
from thermoledger.cli.options.logs import add_reading_options, log_options
from thermoledger.guard.acting.restore import restore
from thermoledger.guard.process import Guard
from thermoledger.guard.reporting import log
from thermoledger.guard.settings import GuardSettings
from thermoledger.guard.state.locks import node_paths
from thermoledger.logs.options import LogNotes
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.settings import SettingsFile
from thermoledger.sources.registry import open_sources
from thermoledger.sources.settings import SourcesSettings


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
    file = SettingsFile(args.config)
    settings = guard_settings(args, file)
    if args.replay is not None:
        _replay(args, settings)
    elif any((args.json, args.host, args.start, args.column, args.timezone, args.date_order)):
        raise ThermoledgerError("--json and the flags about a log go with --replay")
    else:
        _guard(args, file, settings)
    return 0


def _guard(args: argparse.Namespace, file: SettingsFile, settings: GuardSettings) -> None:
    _return_spare_memory()
    sources = open_sources(settings.sources, file)
    if not sources:
        raise ThermoledgerError(
            "this machine shows no temperature sensor; see `thermoledger doctor`, or give --source"
        )
    guard = Guard(
        settings,
        sources,
        args.state_dir,
        host=file.section("sources", SourcesSettings).local_host(),
        node_locks=node_paths(
            settings.sources, armed=settings.armed, drives_gpus=settings.needs_nvml
        ),
    )
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:  # as by nohup
            signal.signal(number, lambda *_: guard.stop())
    # Ctrl-Z would leave fans and the published zone frozen, with nobody to notice.
    signal.signal(signal.SIGTSTP, signal.SIG_IGN)
    with log.in_background(), guard:
        _return_spare_memory()
        guard.run()


def _return_spare_memory() -> None:
    """Compiling modules that have no cached bytecode leaves over 10 MB in glibc's heap."""
    with contextlib.suppress(AttributeError):
        ctypes.CDLL(None).malloc_trim(0)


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
