"""Figures for people: the incidents, then one table, worst device first."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from operator import itemgetter

from thermoledger.cli.render.incidents import incident_count, incident_lines
from thermoledger.cli.render.lines import Heading, aligned, print_lines, screen_width
from thermoledger.cli.render.review import review_lines
from thermoledger.control.figures import DeviceFigures, FleetFigures
from thermoledger.control.triage import level_of, verdict_of, worst_first
from thermoledger.diagnosis.kinds import FINDING_KINDS
from thermoledger.diagnosis.peers.positions import Gradient
from thermoledger.model.text import printable
from thermoledger.model.words import device_label, duration

UNKNOWN = "–"
_NOW = "Now\n°C"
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
    print_lines(_lines(fleet))


def _lines(fleet: FleetFigures) -> Iterator[str]:
    if fleet.review:
        yield from review_lines(fleet.review)
    if incidents := fleet.incidents[:_INCIDENTS_SHOWN]:
        yield Heading(incident_count(fleet.incidents))
        yield from incident_lines(incidents, dated=bool(fleet.at_s or fleet.review))
        if more := len(fleet.incidents) - len(incidents):
            yield f"and {more:,} more, which --json lists"
        yield ""
    if fleet.at_s is not None and fleet.window_s:
        until = datetime.fromtimestamp(fleet.at_s).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")
        yield f"The {fleet.window_s / 3600:g} h up to {until}, worst first"
    # A whole fleet's table would bury a review's answer.
    shown = worst_first(fleet.devices)[: _DEVICES_IN_REVIEW if fleet.review else None]
    if shown:
        yield from _table(shown)
    if more := len(fleet.devices) - len(shown):
        yield f"and {more:,} more devices, which --json and --csv list"
    for figures in shown:
        yield from _remarks(figures)
    yield from _steepest_gradients(fleet.gradients)


def _table(devices: Sequence[DeviceFigures]) -> list[str]:
    names = ("Device", "Verdict", "Sensor")
    headers = [*names, _NOW, *(header for header, _, _ in _SENSOR_COLUMNS), "Energy\nWh", "Covered"]
    rows = [row for figures in devices for row in _rows(figures)]

    def without(dropped: Sequence[str]) -> list[str]:
        kept = itemgetter(*(place for place, name in enumerate(headers) if name not in dropped))
        return aligned(kept(headers), list(map(kept, rows)), left=names)

    absent = () if devices[0].present else (_NOW,)
    lines = without(absent)
    return lines if max(map(len, lines)) <= screen_width() else without((*absent, *_WIDE_ONLY))


def _rows(figures: DeviceFigures) -> Iterator[list[str]]:
    period, now = figures.period, figures.now
    device = printable(device_label(figures.device)), level_of(figures)
    whole = _number(period.energy_wh, 0), duration(period.covered_s)
    # A zone or a stack is summed up by its family's row; --json and --csv have each part.
    for place, name in enumerate([name for name in period.sensors if "/" not in name] or [UNKNOWN]):
        sensor = period.sensors.get(name)
        yield [
            *(("", "") if place else device),
            name,
            _number(now.get(name), 0),
            *[_number(getattr(sensor, key, None), places) for _, key, places in _SENSOR_COLUMNS],
            *(("", "") if place else whole),
        ]


def _remarks(figures: DeviceFigures) -> Iterator[str]:
    period, label, remarks = figures.period, printable(device_label(figures.device)), []
    is_in_incident = any(FINDING_KINDS[f.kind].severity == "critical" for f in figures.findings)
    if level_of(figures) in ("critical", "unknown") and not is_in_incident:
        verdict = verdict_of(figures)
        yield printable(f"{label}: {verdict.level}. {verdict.reason}")
    elif period.thermal_throttle_s:
        remarks.append(f"throttled for heat for {duration(period.thermal_throttle_s)}")
    errors = [f"{n} {name}" for name, n in period.errors.items() if n and "/" not in name]
    if errors:
        remarks.append(f"new errors: {', '.join(errors)}")
    if period.gap_s:
        remarks.append(f"{duration(period.gap_s)} of gaps, counted in no figure")
    if remarks:
        yield f"{label}: {'; '.join(remarks)}"


def _steepest_gradients(gradients: list[Gradient]) -> Iterator[str]:
    def span_k(gradient: Gradient) -> float:
        return gradient.k_per_step * (gradient.points[-1].step - gradient.points[0].step)

    for gradient in sorted(gradients, key=lambda each: -abs(span_k(each)))[:_GRADIENTS_SHOWN]:
        ends = "bottom to top" if gradient.along == "rack" else "first to last"
        name = printable(f"{gradient.along} {gradient.name}")
        yield f"{name}: {span_k(gradient):+.1f} K from {ends}, at matched power"


def _number(value: float | None, decimals: int | None) -> str:
    if value is None:
        return UNKNOWN
    return f"{value:g}" if decimals is None else f"{value:,.{decimals}f}"
