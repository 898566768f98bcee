"""`thermoledger report`"""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from thermoledger.cli.options.common import positive_number
from thermoledger.cli.options.inputs import add_inputs, print_notes, read_inputs
from thermoledger.cli.options.ledger import add_ledger_options, add_threshold, open_chosen_ledger
from thermoledger.cli.render.output import add_formats, print_figures
from thermoledger.control.figures import FleetFigures
from thermoledger.control.review.review import Span
from thermoledger.control.review.settings import ReviewSettings
from thermoledger.guard.state.postmortem import power_offs_in_report
from thermoledger.ledger.diagnosis.inputs import diagnosis_setup
from thermoledger.ledger.queries.file_report import Reporter, report_on
from thermoledger.ledger.queries.file_review import review_on
from thermoledger.logs.options import LogNotes
from thermoledger.logs.times import chosen_span
from thermoledger.model.errors import ThermoledgerError
from thermoledger.model.settings import SettingsFile

if TYPE_CHECKING:
    from thermoledger.pages.report import ReportPage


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
    settings, notes, page = SettingsFile(args.config), LogNotes(), None
    span = Span(*chosen_span(args.since, args.until, args.timezone)) if is_review else None
    if args.html:
        from thermoledger.pages.report import ReportPage

        page = ReportPage(args.html, args.files, span)
    if span:
        fleet = _review(args, settings, span, notes, page)
    else:
        pieces = read_inputs(args, notes)
        fleet = report_on(page.watching(pieces) if page else pieces, settings, dict(args.threshold))
    fleet.skipped_rows = notes.skipped_rows
    fleet.power_offs = power_offs_in_report(args.files, settings)
    if page:
        page.write(fleet, notes)
    print_figures(fleet, args)
    print_notes(notes)
    return 0


def _review(
    args: argparse.Namespace,
    settings: SettingsFile,
    span: Span,
    notes: LogNotes,
    page: "ReportPage | None",
) -> FleetFigures:
    prices = settings.section("review", ReviewSettings, gpu_hour_price=args.price)
    if args.files:
        reporter = Reporter(settings, dict(args.threshold))
        pieces = read_inputs(args, notes, span=(span.before.start_s, span.end_s))
        return review_on(
            page.watching(pieces) if page else pieces, notes.runs, span, reporter, prices
        )
    if args.host or args.start or args.column or args.interval:
        raise ThermoledgerError("--host, --start, --column and --interval describe a FILE")
    from thermoledger.ledger.queries.review import ledger_review

    with open_chosen_ledger(args) as ledger:
        ledger.load_journal()
        fleet = ledger_review(ledger, span, diagnosis_setup(settings), prices)
        if page:
            page.plot_stored(ledger, fleet)
    return fleet
