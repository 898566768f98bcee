"""`thermoledger report`"""

import argparse
from pathlib import Path

from thermoledger.cli.options.common import positive_number
from thermoledger.cli.options.inputs import add_inputs, print_notes, read_inputs
from thermoledger.cli.options.ledger import add_ledger_options, add_threshold, open_chosen_ledger
from thermoledger.cli.render.output import add_formats, print_figures
from thermoledger.control.review.review import Span
from thermoledger.control.review.settings import ReviewSettings
from thermoledger.logs.options import LogNotes
from thermoledger.logs.times import chosen_span
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.settings import SettingsFile
from thermoledger.reporting import Inputs, make_report


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "With --since it reviews that period; with no FILE as well, from the ledger."
    add_inputs(parser, optional=True)
    add_threshold(parser)
    add_formats(parser)
    parser.add_argument(
        "--html", type=Path, metavar="FILE", help="also write one self-contained page with plots"
    )
    parser.add_argument(
        "--price", type=positive_number, metavar="MONEY", help="of a GPU-hour, for a review"
    )
    add_ledger_options(parser)


def run(args: argparse.Namespace) -> int:
    is_review = args.since is not None or args.until is not None
    if not (args.files or is_review):
        raise ThermoledgerError(
            "name a FILE, or review the ledger with --since, such as --since 30d"
        )
    if args.price and not is_review:
        raise ThermoledgerError("--price is for a period's review; add --since")
    if not args.files and (args.host or args.start or args.column or args.interval):
        raise ThermoledgerError("--host, --start, --column and --interval describe a FILE")
    settings, notes = SettingsFile(args.config), LogNotes()
    span, prices = None, ReviewSettings()
    if is_review:
        span = Span(*chosen_span(args.since, args.until, args.timezone))
        prices = settings.section("review", ReviewSettings, gpu_hour_price=args.price)
    inputs = Inputs(
        args.files,
        lambda period: read_inputs(args, notes, span=period),
        notes,
        lambda: open_chosen_ledger(args),
    )
    fleet = make_report(inputs, settings, dict(args.threshold), span, prices, args.html)
    print_figures(fleet, args)
    print_notes(notes)
    return 0
