"""From inputs to a report's figures and its page, for the command and the Python API alike."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from thermoledger.control.figures import FleetFigures
from thermoledger.control.review.review import Span
from thermoledger.control.review.settings import ReviewSettings
from thermoledger.guard.state.postmortem import power_offs_in_report
from thermoledger.ledger.diagnosis.inputs import diagnosis_setup
from thermoledger.ledger.queries.file_report import Reporter, report_on
from thermoledger.ledger.queries.file_review import review_on
from thermoledger.logs.options import LogNotes
from thermoledger.model.series import Series
from thermoledger.model.settings import SettingsFile

if TYPE_CHECKING:
    from thermoledger.ledger.ledger import Ledger


@dataclass(frozen=True, slots=True)
class Inputs:
    names: Sequence[str]  # with none, the ledger is reviewed
    read: Callable[[tuple[float, float] | None], Iterator[Series]]  # takes the period needed
    notes: LogNotes  # which reading fills
    open_ledger: Callable[[], "Ledger"]


def make_report(
    inputs: Inputs,
    settings: SettingsFile,
    thresholds_c: dict[str | None, float],
    span: Span | None,
    prices: ReviewSettings,
    html: Path | None,
) -> FleetFigures:
    """With a `span` it is a review. Pages and the ledger are imported only if they are needed."""
    page, notes = None, inputs.notes
    if html:
        from thermoledger.pages.report import ReportPage

        page = ReportPage(html, inputs.names, span)
    pieces = inputs.read(span and (span.before.start_s, span.end_s))
    pieces = page.watching(pieces) if page else pieces
    if span is None:
        fleet = report_on(pieces, settings, thresholds_c)
    elif inputs.names:
        fleet = review_on(pieces, notes.runs, span, Reporter(settings, thresholds_c), prices)
    else:
        from thermoledger.ledger.queries.review import ledger_review

        with inputs.open_ledger() as ledger:
            ledger.load_journal()
            fleet = ledger_review(ledger, span, diagnosis_setup(settings), prices)
            if page:
                page.plot_stored(ledger, fleet)
    fleet.skipped_rows = notes.skipped_rows
    fleet.power_offs = power_offs_in_report(inputs.names, settings)
    if page:
        page.write(fleet, notes)
    return fleet
