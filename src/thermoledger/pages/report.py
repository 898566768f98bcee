"""The page of `report --html`."""

import math
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from thermoledger.control.figures import DeviceFigures, FleetFigures
from thermoledger.control.figures_json import device_json
from thermoledger.control.incidents.incident import Incident
from thermoledger.control.review.review import Node, Review, Span
from thermoledger.control.review.words import change_sentence, cost_sentences, jobs_sentence
from thermoledger.control.triage import worst_first
from thermoledger.logs.options import LogNotes
from thermoledger.model.series import Series
from thermoledger.model.text import printable
from thermoledger.pages import attention
from thermoledger.pages.envelope import Envelope, Seams
from thermoledger.pages.standalone import check_destination, render

if TYPE_CHECKING:
    from thermoledger.ledger.ledger import Ledger

# These keep the page small enough for a ticket. The table still lists every device.
PLOTTED_DEVICES = 16
HEATMAP_DEVICES = 64
_COLUMNS = 800
_HEATMAP_COLUMNS = 96
# A large fleet gets coarser plots, which bounds memory while it is not known who is worst.
_MANY_DEVICES, _COLUMNS_OF_MANY = 500, 100
_FINEST_STEP_S = 0.125
_NAMED_INPUTS = 5
_INCIDENTS = 50
_JOBS = 10


@dataclass(slots=True)
class _Plot:
    envelope: Envelope
    first_s: float
    last_s: float
    seams: Seams = field(default_factory=Seams)


class ReportPage:
    """Collects each device's plot from readings on their way to the report."""

    def __init__(self, path: Path, inputs: Sequence[str], span: Span | None = None) -> None:
        check_destination(path, inputs)
        self._path, self._inputs = path, inputs
        self._span = span or Span(-math.inf, math.inf)
        self._plots: dict[str, _Plot] = {}

    def write(self, fleet: FleetFigures, notes: LogNotes) -> None:
        remarks = [*(each.in_words() for each in fleet.power_offs or ()), *notes.warnings]
        if notes.skipped_rows:
            remarks.append(f"rows that could not be read: {notes.skipped_rows:,}")
        if any(each.period.is_coarse for each in fleet.devices):
            remarks.append("readings are too far apart for short spikes, so peaks are lower bounds")
        # The page gets passed on, so it names no folder and no login.
        for folder in {str(Path(name).parent) for name in self._inputs} - {".", "/"}:
            remarks = [remark.replace(f"{folder}/", "") for remark in remarks]
        page = _page(
            fleet, self._plots, _input_names(self._inputs) or ["the ledger"], remarks, notes.dated
        )
        self._path.write_text(page, encoding="utf-8")

    def watching(self, pieces: Iterable[Series]) -> Iterator[Series]:
        for series in pieces:
            if (shown := series.between(*self._span)).tracks:
                self._add(shown)
            yield series

    def plot_stored(self, ledger: "Ledger", fleet: FleetFigures) -> None:
        """In place of `watching`, for the devices that the page draws."""
        from thermoledger.pages.stored import fill

        for figures in worst_first(fleet.devices)[:HEATMAP_DEVICES]:
            with ledger.history(figures.device.id) as history:
                first_s = max(self._span.start_s, history.first_s)
                last_s = min(self._span.end_s, history.last_s)
                if first_s < last_s:
                    columns = _COLUMNS if len(self._plots) < PLOTTED_DEVICES else _HEATMAP_COLUMNS
                    envelope = fill(
                        Envelope.over(first_s, last_s, columns), history, ledger.settings
                    )
                    self._plots[figures.device.id] = _Plot(envelope, first_s, last_s)

    def _add(self, series: Series) -> None:
        plot = self._plots.get(series.device.id)
        if plot is None:
            plot = _Plot(Envelope(0, _FINEST_STEP_S, 0), series.first_s, series.last_s)
            self._plots[series.device.id] = plot
        plot.first_s = min(plot.first_s, series.first_s)
        plot.last_s = max(plot.last_s, series.last_s)
        columns = _COLUMNS if len(self._plots) <= _MANY_DEVICES else _COLUMNS_OF_MANY
        # Steps only double, so that old columns fall whole into the new ones.
        step_s = plot.envelope.step_s
        while (plot.last_s - plot.first_s) / step_s > columns:
            step_s *= 2
        first, last = (math.floor(time_s / step_s) for time_s in (plot.first_s, plot.last_s))
        plot.envelope = plot.envelope.regridded(Envelope(first * step_s, step_s, last + 1 - first))
        plot.envelope.add_tracks(plot.seams.bridged(series.tracks))


def _input_names(inputs: Sequence[str]) -> list[str]:
    special = {"-": "standard input"}
    names = [
        "Prometheus" if "://" in name else special.get(name, Path(name).name) for name in inputs
    ]
    more = len(names) - _NAMED_INPUTS
    return [*map(printable, names[:_NAMED_INPUTS]), *([f"and {more:,} more"] if more > 0 else [])]


def _page(
    fleet: FleetFigures, plots: dict[str, _Plot], inputs: list[str], notes: list[str], dated: bool
) -> str:
    everything = worst_first(fleet.devices)
    rows = [attention.row(figures) for figures in everything]
    drawn = [(row, own) for row, own in zip(rows, everything, strict=True) if row["id"] in plots]
    every_plot = plots.values()
    first_s = min((plot.first_s for plot in every_plot), default=0.0)
    last_s = max((plot.last_s for plot in every_plot), default=0.0)

    def peaks(row: dict[str, Any]) -> dict[str, Any]:
        shared = Envelope.over(first_s, last_s, _HEATMAP_COLUMNS)
        return plots[row["id"]].envelope.regridded(shared).peaks(row["sensor"])

    data = {
        "made_s": time.time(),
        "inputs": inputs,
        "notes": notes,
        "dated": dated,
        "incidents": fleet.incidents[:_INCIDENTS],
        "incident_count": len(fleet.incidents),
        "review": fleet.review and review_data(fleet.review, fleet.incidents),
        "first_s": first_s,
        "last_s": last_s,
        "rows": [_table_row(row, figures) for row, figures in zip(rows, everything, strict=True)],
        "peaks": {row["id"]: peaks(row) for row, _ in drawn[:HEATMAP_DEVICES]},
        "plotted": [
            {
                "row": row,
                "figures": device_json(figures),
                "chart": plots[row["id"]].envelope.as_json(),
            }
            for row, figures in drawn[:PLOTTED_DEVICES]
        ],
    }
    plain = [*cost_sentences(fleet.review), change_sentence(fleet.review)] if fleet.review else []
    plain += [f"{each.title}. {each.reason}" for each in fleet.incidents[:_INCIDENTS]]
    plain += [f"{row['label']}: {row['reason']}" for row in rows[:HEATMAP_DEVICES]]
    return render("Thermal report", "report.js", data, plain)


def review_data(review: Review, incidents: Sequence[Incident]) -> dict[str, Any]:
    by_id = {incident.id: incident for incident in incidents}

    def faults(node: Node) -> list[dict[str, str]]:
        return [
            {"title": each.title, "reason": each.reason, "next_step": each.next_step}
            for each in map(by_id.__getitem__, node.incident_ids)
        ] or [{"reason": node.reason, "next_step": node.next_step}]

    return {
        "since_s": review.since_s,
        "until_s": review.until_s,
        "cost": list(cost_sentences(review)),
        "change": change_sentence(review),
        "nodes": [
            {"host": node.host, "lost_gpu_hours": node.lost_gpu_hours, "faults": faults(node)}
            for node in review.nodes
        ],
        "jobs_words": jobs_sentence(review),
        "jobs": review.jobs[:_JOBS],
    }


def _table_row(row: dict[str, Any], figures: DeviceFigures) -> dict[str, Any]:
    kept = ("id", "label", "level", "sensor", "peak_c", "threshold_c", "debt_minutes", "wear_hours")
    sensor = figures.period.main
    return {key: row[key] for key in (*kept, "kind", "kinds")} | {
        "mean_c": sensor.mean_c if sensor else None,
        "cycles": sensor.cycles if sensor else None,
        "covered_s": figures.period.covered_s,
    }
