"""`thermoledger export`"""

import argparse
import sys
import time
from collections.abc import Iterable
from pathlib import Path

import polars as pl

from thermoledger.cli.options.ledger import add_ledger_options, add_threshold, open_chosen_ledger
from thermoledger.cli.render.output import warn
from thermoledger.ledger.export import files
from thermoledger.ledger.export.events import stored_events
from thermoledger.ledger.export.figures import stored_summaries
from thermoledger.ledger.export.readings import stored_readings
from thermoledger.ledger.export.selection import Selection, select
from thermoledger.ledger.ledger import Ledger
from thermoledger.logs.times import time_or_age
from thermoledger.store.blocks import DAY_S, HOUR_S

_SPANS_S = {"day": DAY_S, "hour": HOUR_S}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "file", metavar="FILE", help="ends in .csv or .parquet; - is CSV on standard output"
    )
    parser.add_argument(
        "--device",
        action="append",
        default=[],
        metavar="NAME",
        help="only this GPU or host, such as node-1/gpu3; repeatable",
    )
    parser.add_argument("--since", metavar="TIME", help="a date, or an age such as 12h or 14d")
    parser.add_argument("--until", metavar="TIME", help="likewise; it is not included")
    content = parser.add_mutually_exclusive_group()
    content.add_argument(
        "--summaries",
        nargs="?",
        const="day",
        choices=_SPANS_S,
        help="each device's figures by UTC day (the default) or hour, in place of its readings",
    )
    content.add_argument("--events", action="store_true", help="events, in place of readings")
    add_threshold(parser)
    add_ledger_options(parser)


def run(args: argparse.Namespace) -> int:
    if args.file != "-":
        files.check_destination(Path(args.file))
    now_s = time.time()
    start_s, end_s = (
        None if text is None else time_or_age(text, now_s) for text in (args.since, args.until)
    )
    with open_chosen_ledger(args) as ledger:
        selection = select(ledger, args.device, start_s, end_s)
        tables = _tables(ledger, selection, args)
        if args.file == "-":
            rows = files.write_csv(tables, sys.stdout.buffer)
        else:
            rows = files.write_file(tables, Path(args.file))
            print(f"Wrote {rows:,} {'row' if rows == 1 else 'rows'} to {args.file}.")
    if selection.has_expired_readings:
        warn("the readings of some days in this period have expired; --summaries has their figures")
    elif not rows:
        warn("the ledger has nothing for these devices in this period")
    return 0


def _tables(
    ledger: Ledger, selection: Selection, args: argparse.Namespace
) -> Iterable[pl.DataFrame]:
    if args.events:
        return [stored_events(ledger, selection)]
    if args.summaries:
        return stored_summaries(ledger, selection, _SPANS_S[args.summaries])
    return stored_readings(ledger, selection)
