"""Figures for people: one table, worst device first."""

from collections.abc import Iterator
from datetime import datetime

from rich import box
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from thermoledger.cli.render.output import printable
from thermoledger.history.figures import Figures

UNKNOWN = "–"
_PIPED_WIDTH = 160
_NARROW_WIDTH = 110
_GRADIENTS_SHOWN = 3
_SHORT_UUID_LENGTH = len("GPU-12345678")
# Dropped on a narrow terminal, so that the others stay on one line.
_WIDE_ONLY = ("Cross-\nings", "Ref.\ncycles", "Energy\nWh", "Limit\n°C")


def print_fleet(fleet: Figures) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = _PIPED_WIDTH
    console.print(fleet_view(fleet, console.width))


def fleet_view(fleet: Figures, width: int) -> RenderableType:
    everything = fleet["devices"] + fleet["hosts"]
    rows = [row for device in everything for row in _rows(device)]
    parts: list[RenderableType] = []
    if "at_s" in fleet:
        until = datetime.fromtimestamp(fleet["at_s"]).astimezone().strftime("%Y-%m-%d %H:%M:%S %Z")
        parts.append(Text(f"The {fleet['window_s'] / 3600:g} h up to {until}, worst first"))
    if rows:
        parts.append(_table(rows, width))
    parts += [line for device in everything for line in _remarks(device)]
    parts += _steepest_gradients(fleet.get("gradients", []))
    return Group(*parts)


def device_label(device: Figures) -> str:
    """The shortest name that commands accept, and that tells a person where to look."""
    if device["identity"] == "hardware" and device["host"] and device["index"] is not None:
        return printable(f"{device['host']}/gpu{device['index']}")
    if device["id"].startswith("GPU-") and device["identity"] == "hardware":
        return printable(device["id"][:_SHORT_UUID_LENGTH])
    return printable(device["id"].removesuffix(":"))


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    for unit, unit_s, from_s in (("d", 86400, 3 * 86400), ("h", 3600, 7200), ("min", 60, 120)):
        if seconds >= from_s:
            return f"{seconds / unit_s:.1f} {unit}"
    return f"{seconds:.0f} s"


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
        names = header in ("Device", "Sensor")
        table.add_column(
            header, justify="left" if names else "right", overflow="fold", no_wrap=not names
        )
    for row in rows:
        table.add_row(*(Text(row[header]) for header in headers))
    return table


def _rows(device: Figures) -> Iterator[dict[str, str]]:
    # A zone or a stack is summed up by its family's row; --json and --csv have each part.
    sensors = {name: sensor for name, sensor in device["sensors"].items() if "/" not in name}
    for place, (name, sensor) in enumerate((sensors or {UNKNOWN: {}}).items()):
        first = place == 0
        yield {
            "Device": device_label(device) if first else "",
            "Sensor": printable(name),
            **({"Now\n°C": _number(device["now"].get(name), 0)} if "now" in device else {}),
            "Peak\n°C": _number(sensor.get("peak_c"), 0),
            "Mean\n°C": _number(sensor.get("mean_c"), 1),
            "Limit\n°C": _number(sensor.get("threshold_c"), 1).removesuffix(".0"),
            "Minutes\nabove": _number(sensor.get("minutes_above"), 1),
            "Cross-\nings": _number(sensor.get("crossings"), 0),
            "Cycles": _number(sensor.get("cycles"), 1),
            "Ref.\ncycles": _number(sensor.get("reference_cycles"), 2),
            "Wear\nhours": _number(sensor.get("wear_hours"), 2),
            "Energy\nWh": _number(device["energy_wh"], 0) if first else "",
            "Covered": duration(device["covered_s"]) if first else "",
        }


def _remarks(device: Figures) -> Iterator[Text]:
    remarks = []
    if device["thermal_throttle_s"]:
        remarks.append(f"throttled for heat for {duration(device['thermal_throttle_s'])}")
    errors = [f"{n} {name}" for name, n in device["errors"].items() if n and "/" not in name]
    if errors:
        remarks.append(f"new errors: {', '.join(errors)}")
    if device["gap_s"]:
        remarks.append(f"{duration(device['gap_s'])} of gaps, counted in no figure")
    if device.get("now") == {} and device["age_s"] is not None:
        remarks.append(f"last read {duration(device['age_s'])} earlier")
    if remarks:
        yield Text(f"{device_label(device)}: {'; '.join(remarks)}")
    for finding in device["findings"]:
        if finding["kind"] != "maintenance_due":  # its cause has just been given, with the job
            heading = (
                f"{device_label(device)}: {finding['kind']}, {finding['confidence']} confidence."
            )
            yield Text.assemble(
                (heading, "bold"), printable(f" {finding['reason']} {finding['next_step']}")
            )


def _steepest_gradients(gradients: list[Figures]) -> Iterator[Text]:
    def span_k(gradient: Figures) -> float:
        points = gradient["points"]
        return float(gradient["k_per_step"] * (points[-1]["step"] - points[0]["step"]))

    for gradient in sorted(gradients, key=lambda each: -abs(span_k(each)))[:_GRADIENTS_SHOWN]:
        ends = "bottom to top" if gradient["along"] == "rack" else "first to last"
        name = printable(f"{gradient['along']} {gradient['name']}")
        yield Text(f"{name}: {span_k(gradient):+.1f} K from {ends}, at matched power")


def _number(value: float | None, decimals: int) -> str:
    return UNKNOWN if value is None else f"{value:,.{decimals}f}"
