"""Figures for people: the answer, the incidents, then one table, worst device first."""

import sys
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from thermoledger.cli.render.answer import answer
from thermoledger.cli.render.incidents import incident_count, incident_lines
from thermoledger.cli.render.lines import Heading, aligned, heading, print_lines, wrapped
from thermoledger.cli.render.review import review_lines
from thermoledger.control.figures import DeviceFigures, FleetFigures
from thermoledger.control.triage import Level, level_of, verdict_of, worst_first
from thermoledger.diagnosis.kinds import FINDING_KINDS
from thermoledger.diagnosis.peers.positions import Gradient
from thermoledger.model.text import printable
from thermoledger.model.words import counted, device_label, duration

UNKNOWN = "–"
_GRADIENTS_SHOWN = 3
_INCIDENTS_SHOWN = 20
_REMARKS_SHOWN = 20
_DEVICES_IN_REVIEW = 16
_DEVICES_ON_SCREEN = 40


class _Column(NamedTuple):
    header: str
    figure: str
    decimals: int
    meaning: str = ""


_MEAN = _Column("Mean\n°C", "mean_c", 1)
_ABOVE = _Column("Minutes\nabove", "minutes_above", 1, "time over the threshold ({})")
_CROSSINGS = _Column("Cross-\nings", "crossings", 0, "rises through the threshold")
_CYCLES = _Column("Cycles", "cycles", 1, "swings of 3 K or more")
_PACKAGE = _Column(
    "Package\ncycles",
    "package_reference_cycles",
    2,
    "the swings that reach the package, as 40↔80 °C cycles",
)
_WEAR = _Column("Wear\nhours", "wear_hours", 2, "hours at 75 °C that would age it as much")
_COLUMNS = _Column("Peak\n°C", "peak_c", 0), _MEAN, _ABOVE, _CROSSINGS, _CYCLES, _PACKAGE, _WEAR
_NAMES, _NOW, _ENERGY, _COVERED = (
    ("Device", "Verdict", "Sensor"),
    "Now\n°C",
    "Energy\nWh",
    "Time\nread",
)
_DISPENSABLE = _ENERGY, _CROSSINGS.header, _CYCLES.header, _COVERED, _PACKAGE.header, _MEAN.header


def print_fleet(fleet: FleetFigures) -> None:
    print_lines(_lines(fleet))


def _lines(fleet: FleetFigures) -> Iterator[str]:
    ranked = worst_first(fleet.devices)
    levels = list(map(level_of, ranked))
    if fleet.review:
        yield from review_lines(fleet.review)
    elif ranked:
        yield from (*heading(answer(ranked, levels)), "")
    if incidents := fleet.incidents[:_INCIDENTS_SHOWN]:
        yield Heading(incident_count(fleet.incidents))
        yield from incident_lines(incidents, dated=bool(fleet.at_s or fleet.review))
        if more := len(fleet.incidents) - len(incidents):
            yield f"and {more:,} more, which --json lists"
        yield ""
    if fleet.at_s is not None and fleet.window_s:
        until = datetime.fromtimestamp(fleet.at_s).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")
        yield f"The {fleet.window_s / 3600:g} h up to {until}, worst first"
    # A whole fleet's table would bury the answer. A pipe gets it all, for grep.
    room = _DEVICES_ON_SCREEN if sys.stdout.isatty() else None
    shown = list(zip(ranked, levels, strict=True))[: _DEVICES_IN_REVIEW if fleet.review else room]
    if shown:
        yield from _table(shown, len(ranked) - len(shown))
    notes = [*_remarks(shown), *_steepest_gradients(fleet.gradients)]
    if notes:
        yield ""
    for note in notes:
        yield from wrapped(note, "- ")


def _table(shown: Sequence[tuple[DeviceFigures, Level]], more: int) -> Iterator[str]:
    now = [_NOW] if shown[0][0].present else []
    headers = [*_NAMES, *now, *(column.header for column in _COLUMNS), _ENERGY, _COVERED]
    rows = [row for figures, level in shown for row in _rows(figures, level, bool(now))]
    table = aligned(headers, rows, _NAMES, _DISPENSABLE)
    yield from table.lines
    if more:
        yield f"and {more:,} more devices, which --json and --csv list"
    thresholds = {
        f"{name} {sensor.threshold_c:g} °C": None
        for figures, _ in shown
        for name, sensor in figures.period.sensors.items()
        if "/" not in name
    }
    if thresholds:
        yield ""
        for column in _COLUMNS:
            if column.meaning and column.header in table.headers:
                name = column.header.replace("-\n", "").replace("\n", " ")
                yield from wrapped(column.meaning.format(", ".join(thresholds)), f"{name:<16}")


def _rows(figures: DeviceFigures, level: Level, with_now: bool) -> Iterator[list[str]]:
    period, now = figures.period, figures.now
    device = printable(device_label(figures.device)), level
    whole = _number(period.energy_wh, 0), duration(period.covered_s)
    # A zone or a stack is summed up by its family's row; --json and --csv have each part.
    for place, name in enumerate([name for name in period.sensors if "/" not in name] or [UNKNOWN]):
        sensor = period.sensors.get(name)
        yield [
            *(("", "") if place else device),
            name,
            *([_number(now.get(name), 0)] if with_now else ()),
            *[_number(getattr(sensor, key, None), places) for _, key, places, _ in _COLUMNS],
            *(("", "") if place else whole),
        ]


def _remarks(shown: Sequence[tuple[DeviceFigures, Level]]) -> Iterator[str]:
    """What the table cannot show. A host whose GPUs are all unknown is told of once."""
    unknown: dict[str, list[DeviceFigures]] = {}
    remarks = []
    for figures, level in shown:
        if level == "unknown":
            unknown.setdefault(figures.device.host or figures.device.id, []).append(figures)
        elif remark := _remark(figures, level):
            remarks.append(f"{device_label(figures.device)}: {remark}")
    for first, *others in unknown.values():
        alike = f" and {counted(len(others), 'other')} in its host" if others else ""
        remarks.append(f"{device_label(first.device)}{alike}: unknown. {verdict_of(first).reason}")
    yield from remarks[:_REMARKS_SHOWN]
    if more := len(remarks[_REMARKS_SHOWN:]):
        yield f"and {counted(more, 'more remark')}; --json has their figures"


def _remark(figures: DeviceFigures, level: Level) -> str:
    period, sentences = figures.period, []
    is_in_incident = any(FINDING_KINDS[f.kind].severity == "critical" for f in figures.findings)
    if level == "critical" and not is_in_incident:
        sentences.append(f"critical. {verdict_of(figures).reason}")
    elif period.thermal_throttle_s:
        sentences.append(f"It throttled for heat for {duration(period.thermal_throttle_s)}.")
    errors = [f"{n} {name}" for name, n in period.errors.items() if n and "/" not in name]
    if errors:
        sentences.append(f"It has new errors: {', '.join(errors)}.")
    if period.gap_s:
        sentences.append(f"It has {duration(period.gap_s)} of gaps, counted in no figure.")
    return " ".join(sentences)


def _steepest_gradients(gradients: list[Gradient]) -> Iterator[str]:
    for gradient in sorted(gradients, key=lambda each: -abs(each.span_k))[:_GRADIENTS_SHOWN]:
        name = f"{gradient.along.capitalize()} {gradient.name}"
        yield f"{name} changes by {gradient.span_k:+.1f} K from {gradient.ends}, at the same power."


def _number(value: float | None, decimals: int) -> str:
    return UNKNOWN if value is None else f"{value:,.{decimals}f}"
