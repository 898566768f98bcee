"""`thermoledger report`"""

import argparse
from pathlib import Path

from thermoledger.cli.options.common import add_config
from thermoledger.cli.options.inputs import add_inputs, print_notes, read_inputs
from thermoledger.cli.options.ledger import add_threshold
from thermoledger.cli.render.output import add_formats, print_figures
from thermoledger.control.guard.shutdown_cause import PowerOff
from thermoledger.ledger.queries.file_report import report_on
from thermoledger.logs.options import LogNotes
from thermoledger.model.settings import SettingsFile
from thermoledger.sources.files.black_box import is_black_box


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_inputs(parser)
    add_threshold(parser)
    add_formats(parser)
    parser.add_argument(
        "--html", type=Path, metavar="FILE", help="also write one self-contained page with plots"
    )
    add_config(parser)


def run(args: argparse.Namespace) -> int:
    notes = LogNotes()
    pieces, page = read_inputs(args, notes), None
    if args.html:
        from thermoledger.pages.report import ReportPage

        page = ReportPage(args.html, args.files)
        pieces = page.watching(pieces)
    fleet = report_on(pieces, SettingsFile(args.config), dict(args.threshold))
    fleet.skipped_rows = notes.skipped_rows
    fleet.power_offs = _power_offs(args)
    if page:
        page.write(fleet, notes)
    print_figures(fleet, args)
    print_notes(notes)
    return 0


def _power_offs(args: argparse.Namespace) -> list[PowerOff] | None:
    """None unless an input is a guard's black box."""
    boxes = [Path(name) for name in args.files if name != "-" and is_black_box(Path(name))]
    if not boxes:
        return None
    from thermoledger.guard.settings import GuardSettings
    from thermoledger.guard.state.postmortem import power_offs

    settings = SettingsFile(args.config).section("guard", GuardSettings)
    return power_offs(boxes, settings)
