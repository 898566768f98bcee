"""Figures for people: the incidents, then one table, worst device first."""

from collections.abc import Iterator
from datetime import datetime

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from thermoledger.cli.render.incidents import incident_count, incident_lines
from thermoledger.cli.render.review import review_parts
from thermoledger.control.figures import DeviceFigures, FleetFigures
from thermoledger.control.triage import level_of, verdict_of, worst_first
from thermoledger.diagnosis.kinds import FINDING_KINDS
from thermoledger.diagnosis.peers.positions import Gradient
from thermoledger.model.text import printable
from thermoledger.model.words import device_label, duration

UNKNOWN = "–"
_PIPED_WIDTH = 160
_NARROW_WIDTH = 120
_GRADIENTS_SHOWN = 3
_INCIDENTS_SHOWN = 20
_DEVICES_IN_REVIEW = 16
# A header, the sensor's figure under it, and its decimals.
_SENSOR_COLUMNS = (
    ("Peak\n°C", "peak_c", 0),
    ("Mean\n°C", "mean_c", 1),
    ("Thresh.\n°C", "threshold_c", None),
    ("Minutes\nabove", "minutes_above", 1),
    ("Cross-\nings", "crossings", 0),
    ("Cycles", "cycles", 1),
    ("Ref.\ncycles", "reference_cycles", 2),
    ("Wear\nhours", "wear_hours", 2),
)
# Dropped on a narrow terminal, so that the others stay on one line.
_WIDE_ONLY = ("Cross-\nings", "Ref.\ncycles", "Energy\nWh", "Thresh.\n°C", "Covered")


def print_fleet(fleet: FleetFigures) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    console.print(fleet_view(fleet, console.width))


def fleet_view(fleet: FleetFigures, width: int) -> RenderableType:
    everything = worst_first(fleet.devices)
    # A review is read by someone who wants the answer, and a fleet's table would bury it.
    unlisted = len(everything[_DEVICES_IN_REVIEW:]) if fleet.review else 0
    everything = everything[: len(everything) - unlisted]
    rows = [row for device in everything for row in _rows(device)]
    parts = review_parts(fleet.review) if fleet.review else []
    if fleet.at_s is not None and fleet.window_s:
        until = datetime.fromtimestamp(fleet.at_s).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")
        parts.append(Text(f"The {fleet.window_s / 3600:g} h up to {until}, worst first"))
    if shown := fleet.incidents[:_INCIDENTS_SHOWN]:
        parts.append(Text(incident_count(fleet.incidents), "bold"))
        for line in incident_lines(shown, dated=fleet.at_s is not None):
            parts.append(Text(line, "" if line.startswith(" ") else "bold"))
        more = len(fleet.incidents) - len(shown)
        parts.append(Text(f"and {more:,} more, which --json lists\n" if more else ""))
    if rows:
        parts.append(_table(rows, width))
    if unlisted:
        parts.append(Text(f"and {unlisted:,} more devices, which --json and --csv list"))
    parts += [line for device in everything for line in _remarks(device)]
    parts += _steepest_gradients(fleet.gradients)
    return Group(*parts)


def _table(rows: list[dict[str, str]], width: int) -> Table:
    headers = [name for name in rows[0] if width >= _NARROW_WIDTH or name not in _WIDE_ONLY]
    table = Table(
        box=box.SIMPLE_HEAD,
        show_edge=False,
        padding=0 if width < _NARROW_WIDTH else (0, 1),
        pad_edge=False,
        collapse_padding=True,
    )
    for header in headers:
        names = header in ("Device", "Verdict", "Sensor")
        table.add_column(
            header,
            justify="left" if names else "right",
            overflow="fold",
            no_wrap=header != "Device",
        )
    for row in rows:
        table.add_row(*(Text(row[header]) for header in headers))
    return table


def _rows(figures: DeviceFigures) -> Iterator[dict[str, str]]:
    period = figures.period
    # A zone or a stack is summed up by its family's row; --json and --csv have each part.
    names = [name for name in period.sensors if "/" not in name] or [UNKNOWN]
    for place, name in enumerate(names):
        first, sensor = place == 0, period.sensors.get(name)
        yield {
            "Device": printable(device_label(figures.device)) if first else "",
            "Verdict": level_of(figures) if first else "",
            "Sensor": printable(name),
            **({"Now\n°C": _number(figures.now.get(name), 0)} if figures.present else {}),
            **{
                header: _number(getattr(sensor, field, None), decimals)
                for header, field, decimals in _SENSOR_COLUMNS
            },
            "Energy\nWh": _number(period.energy_wh, 0) if first else "",
            "Covered": duration(period.covered_s) if first else "",
        }


def _remarks(figures: DeviceFigures) -> Iterator[Text]:
    period, label, remarks = figures.period, printable(device_label(figures.device)), []
    verdict = verdict_of(figures)
    is_in_incident = any(FINDING_KINDS[f.kind].severity == "critical" for f in figures.findings)
    if verdict.level in ("critical", "unknown") and not is_in_incident:
        yield Text.assemble((f"{label}: {verdict.level}. ", "bold"), printable(verdict.reason))
    elif period.thermal_throttle_s:
        remarks.append(f"throttled for heat for {duration(period.thermal_throttle_s)}")
    errors = [f"{n} {name}" for name, n in period.errors.items() if n and "/" not in name]
    if errors:
        remarks.append(f"new errors: {', '.join(errors)}")
    if period.gap_s:
        remarks.append(f"{duration(period.gap_s)} of gaps, counted in no figure")
    if remarks:
        yield Text(f"{label}: {'; '.join(remarks)}")


def _steepest_gradients(gradients: list[Gradient]) -> Iterator[Text]:
    def span_k(gradient: Gradient) -> float:
        return gradient.k_per_step * (gradient.points[-1].step - gradient.points[0].step)

    for gradient in sorted(gradients, key=lambda each: -abs(span_k(each)))[:_GRADIENTS_SHOWN]:
        ends = "bottom to top" if gradient.along == "rack" else "first to last"
        name = printable(f"{gradient.along} {gradient.name}")
        yield Text(f"{name}: {span_k(gradient):+.1f} K from {ends}, at matched power")


def _number(value: float | None, decimals: int | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:g}" if decimals is None else f"{value:,.{decimals}f}"
